"""A policy that learns how often to brighten each image, so that a segmenter works on it."""
