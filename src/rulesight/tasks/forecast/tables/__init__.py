"""Tables of tracks, and the small model for them."""
