"""Labels and measurements enter, and files for other programs leave.

`tables` writes CSV, and `rows` reads it as people save it. `outlines` traces objects for `geojson` and for `rois`.
"""
