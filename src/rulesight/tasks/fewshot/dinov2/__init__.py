"""A learned prompt for each class, on frozen DINOv2 features."""
