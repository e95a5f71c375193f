"""The plugin for napari. Nothing else imports it or Qt, except the command `rulesight view`.

The `widget` calls the public API and the command line, and has no method of its own. Its `form` takes the description,
`checking` shows the objects, `teaching` takes clicks, and `jobs` do long work aside; they share some `controls`.
`layers` lays results over their image, `fields` remembers what belongs to an image, and `corrections` what the user
has said of it. The `reader` opens files and results folders, and `window` starts napari with them.
"""
