"""Pictures and numbers enter, and one offline page leaves.

`html` fills `templates/`, `plots` draws SVG, `charts` sets up matplotlib's figures, and `overlay` draws outlines.
"""
