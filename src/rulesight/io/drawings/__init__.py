"""Outlines and points that were drawn in other programs enter, and labels or places leave.

`shapes` reads a file of ImageJ or QuPath. `placing` gives each shape its plane, its label and its pixels.
"""
