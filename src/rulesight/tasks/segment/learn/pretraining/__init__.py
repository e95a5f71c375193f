"""Building the ready model: a `run` teaches its `network`, and then its `decisions`."""
