"""Paths enter, and a list of lazy images leaves.

`discovery` finds the files, `patterns` reads wells and channels from their names, and `catalogue` reads their headers.
`companions` gives them their labels, masks and maps, whose files `pairing` finds by name.
"""
