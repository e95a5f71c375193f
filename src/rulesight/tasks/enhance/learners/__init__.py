"""How the networks learn: the `segmenter`, those for `enhancing`, and the policies by `reinforce`."""
