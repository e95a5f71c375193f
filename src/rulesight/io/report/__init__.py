"""Pictures and numbers enter, and one offline page leaves.

`html` fills `templates/`, `charts` draws figures, and `overlay` draws outlines.
"""
