"""A working image enters, and each superpixel's object leaves.

`run_model` holds the networks of a run, in torch. Evidence comes from `evidence_networks` or `filters`. The edge
`policy` reads `features` of the graph as an `observation`, optionally with `embeddings/`. The `judge` weighs whole
objects by their `rating` and the rules, the object policy joins them in `rounds`, `choice` settles the result, and
`trust` says how good it is likely to be. `ready/` has the shipped weights, and does the same without torch.
An `outliner` applies either to an image, and `portable` is the evidence network for other programs.
"""
