"""A series enters, and pixels in one order of axes leave.

`layout` settles the axes and the pixel size, and `image` arranges the pixels. A `lazy` image knows only its header, and
gets time points and windows through `reading`. `labels` reads and writes label images, and `components` splits masks.
"""
