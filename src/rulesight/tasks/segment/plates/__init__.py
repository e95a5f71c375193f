"""The tables of a batch and a plate map enter, and the figures of wells and conditions leave."""
