"""Outlines and points that were drawn in other programs enter, and labels or places leave.

`imagej` and `qupath` read a file as a list of `shapes`. `placing` gives each its plane, its label and its pixels.
"""
