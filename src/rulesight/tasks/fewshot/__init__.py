"""Class maps from a handful of labelled images."""
