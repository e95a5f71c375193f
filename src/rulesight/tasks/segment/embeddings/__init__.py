"""Pixel embeddings: vectors that lie close together within an object."""
