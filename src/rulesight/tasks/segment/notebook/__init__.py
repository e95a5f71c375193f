"""Arrays or one file enter, and a result in memory leaves, as Python programs and notebooks want it.

`frames` reads the time points one by one. A `segmentation` holds their objects, and gives their table and picture.
`examples` writes arrays to files, from which `train` can learn.
"""
