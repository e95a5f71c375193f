"""Arrays in, arrays out. Nothing here knows of objects, settings or files.

`native` holds every call into bioimage-cpp. `resampling` moves between grids, `labels` numbers label images and cuts
them into spans, and `label_maps` turns them into the network's targets. `outlines` gives hulls and boxes round points,
and `saturation` marks the camera's maximum.
"""
