"""The plugin for napari. Nothing else imports it or Qt, except the command `rulesight view`.

The `widget` calls the public API and the command line, and has no method of its own. Its `form` takes the description,
`checking` shows the objects, `jobs` do long work aside, and they share some `controls`. `layers` turns results into
napari's layers and back, and keeps an image's settings and corrections with it.
The `reader` opens files and results folders, and `window` starts napari with them.
"""
