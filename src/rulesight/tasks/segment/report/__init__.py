"""The results of a batch enter, and report.html leaves."""
