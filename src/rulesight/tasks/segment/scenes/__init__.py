"""Drawn images with known truth, made from the rules that the user gave."""
