"""Building the ready model: a `run` teaches its `network`, and then its `decisions`.

Both learn from synthetic images and from labelled `kinds` of real image, which `crops` varies.
"""
