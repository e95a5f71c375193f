"""An image enters, and a vector for each pixel leaves.

The `network` learns by one of the `losses`, on `pairs` of pixels and their `distances`. `pooling` averages over a
graph.
"""
