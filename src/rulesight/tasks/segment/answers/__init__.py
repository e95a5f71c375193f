"""The tables of a finished batch enter, and the answers to the user's questions leave, each as an `answer`.

`sizes` gives the size distribution. `experiment` sums up wells and conditions, and `time_lapse` links tracks.
"""
