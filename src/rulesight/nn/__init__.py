"""Network parts that know nothing of any task."""
