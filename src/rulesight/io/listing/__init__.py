"""Paths enter, and a list of lazy images leaves.

`discovery` finds the files, `patterns` reads wells, channels and times from their names, and `catalogue` reads their
headers. `frames` joins the files of a time-lapse. `companions` gives images their labels, masks and maps, whose files
`pairing` finds by name.
"""
