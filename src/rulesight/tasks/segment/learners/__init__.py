"""One file per way of training a network of this task."""
