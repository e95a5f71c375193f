"""Labels and measurements enter, and files for other programs leave.

`tables` writes CSV, and `rows` reads tables as people save them.
`outlines` traces objects for `geojson` and for `rois`.
"""
