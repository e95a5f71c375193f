"""Several possible futures for moving agents."""
