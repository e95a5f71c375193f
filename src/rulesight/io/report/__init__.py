"""Pictures and numbers enter, and one offline page leaves.

`html` fills `templates/`, `plots` draws SVG and sets up matplotlib's figures, and `overlay` draws outlines.
"""
