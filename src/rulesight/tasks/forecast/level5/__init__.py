"""Lyft Level 5 stores, and the models that read rasters of them."""
