"""An image and anyone's labels enter, and numbers for each object leave. It needs no torch, and no room but `arrays`.

`measure` has position, size, shape and intensity, and `hulls` the convex hulls.
"""
