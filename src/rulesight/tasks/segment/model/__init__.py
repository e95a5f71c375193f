"""A working image enters, and its objects leave. The `segmenter` does it all, with the shipped `weights` or a run's."""
