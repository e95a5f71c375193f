"""Pictures and numbers enter, and one offline page leaves.

`html` fills `templates/`, `charts` draws figures, `overlay` draws outlines on pixels, and `paths` as SVG.
"""
