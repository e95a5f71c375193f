"""The ready model: one network and one policy for every description, learned from synthetic images alone."""
