"""The tables of a finished batch enter, and the answers to the user's questions leave, each as an `answer`.

`sizes` gives the size distribution. For an `experiment`, `sheets` and `plate_map` read what the wells of the `plates`
hold, and its `design` names conditions, controls and `doses`. `wells` and `conditions` sum up, and `plate_view` shows
them. For a `time_lapse`, `linking` joins objects by `assignment` within their `motion`, `divisions` completes the
`lineage`, `growth` fits the doubling time, and `track_charts` draws them.
"""
