"""A file enters. Its series leave, each a header and a function that loads a box of pixels, as `stored` defines them.

`choice` picks the reader: `tiff`, `bitmaps`, `ngff`, `nikon`, `leica` or `zeiss`.
`tiff` leaves boxes of pixels to `tiff_pixels`, their meaning to `tiff_colours`, their size to `tiff_calibration`,
and metadata in other files to `ome_companion`.
"""
