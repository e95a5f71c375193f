"""The objects of a time-lapse enter, and their lineages leave."""
