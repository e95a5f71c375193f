"""Scores of predictions against reference labels."""
