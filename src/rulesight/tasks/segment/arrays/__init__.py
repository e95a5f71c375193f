"""Arrays in, arrays out. Nothing here knows of objects, settings or files.

`native` holds every call into bioimage-cpp. `resampling` moves between grids, `numbering` closes gaps in labels,
`label_maps` turns labels into the network's targets, and `spans` into stretches along x. `outlines` gives hulls and
boxes round points, and `saturation` marks the camera's maximum.
"""
