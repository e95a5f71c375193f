"""A working image enters, and each superpixel's object leaves.

`run_model` holds the networks of a run, in torch. Evidence comes from `evidence_networks` or `filters`. The `policy`
reads `features` of the graph as an `observation`, optionally with `embeddings/`, and `rating` chooses among its
candidates. `ready/` has the shipped weights, and does the same without torch.
"""
