"""Synthetic stacks. The `painter` gives a layout one of the `looks`, or `walls`, and then one of the `cameras`."""
