"""Outlines and measurements of objects, from a description of them. docs/architecture.md shows the rooms.

Beside the rooms lie the entry points `find`, `measure`, `train` and `demo`, and the `predictor` that `load` gives.
"""
