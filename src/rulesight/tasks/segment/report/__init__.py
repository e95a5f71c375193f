"""The results of a batch enter, and report.html leaves, with its plots and further pictures.

`page` puts it together from `templates/`, where the page's scripts are. Its data are `parts`, in the page or beside it.
`image_list` lists the images, and `pictures` copies their pixels and outlines. `distributions`, `plate_view` and
`track_view` plot objects, wells and tracks, from the tables that `rows` reads. `methods` says how it was all made.
`preview` draws the stated diameters before any work.
"""
