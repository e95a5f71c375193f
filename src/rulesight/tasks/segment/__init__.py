"""Instance segmentation from rules."""
