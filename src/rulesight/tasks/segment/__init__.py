"""Outlines and measurements of objects, from a description of them. docs/architecture.md shows the rooms.

Beside the rooms lie the commands `find`, `measure`, `train`, `evaluate`, `export` and `demo`, the `inspection` of
`--dry-run`, and the `predictor` that `load` gives. Programs get a `result` for the `frames` of an array or a file. Each
of the user's questions, such as that of `sizes`, has an `answer`.
"""
