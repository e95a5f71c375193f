"""An image enters, and its objects leave. It imports no torch.

`segmenter` takes the steps in their order. `evidence` runs the ready network from its `weights`, and `filters` stand in
for it. `edges` is the edge policy, `rater` judges candidate objects, and `decide` chooses among them. `describe` infers
what the user left out.
"""
