"""Labels and measurements enter, and files for other programs leave.

`tables` writes CSV. `outlines` traces objects for `geojson` and for `rois`, which writes through `zipstream`.
"""
