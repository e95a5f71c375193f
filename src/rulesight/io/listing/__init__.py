"""Paths enter, and a list of lazy images leaves.

`discovery` finds the files, `patterns` joins them by the wells, channels and times in their names, and `catalogue`
reads their headers. `companions` gives images their labels, masks and maps, whose files `pairing` finds by name.
`marks` gives them their dots and counts.
"""
