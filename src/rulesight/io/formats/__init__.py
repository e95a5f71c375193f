"""A file enters. Its series leave, each a header and a function that loads a box of pixels, as `stored` defines them.

`choice` picks the reader: `tiff`, `bitmaps`, `ngff`, `nikon`, `leica`, `zeiss`, `gatan`, `mrc` or `movies`.
`tiff` leaves boxes of pixels to `tiff_pixels`, their meaning to `tiff_colours`, and their size to `tiff_calibration`.
`ome_companion` and `micromanager` read what other files say about a TIFF.
"""
