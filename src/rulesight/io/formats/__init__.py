"""A file enters. Its series leave, each a header and a function that loads a box of pixels, as `stored` defines them.

`choice` picks the reader: `tiff` (with `tiff_pixels`), `bitmaps`, `ngff`, `nikon`, `leica` or `zeiss`. `raw` reads
uncompressed arrays for them.
"""
