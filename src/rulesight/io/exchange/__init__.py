"""Labels and measurements enter, and files for other programs leave.

`tables` writes CSV, and `rows` reads tables as people save them.
`outlines` traces objects and writes them as GeoJSON, and `rois` writes them for ImageJ.
"""
