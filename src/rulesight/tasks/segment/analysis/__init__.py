"""An image and anyone's labels enter, and numbers leave. It needs no model and no torch.

`measure` gives the named columns. They come from `shapes` with their `hulls`, from `intensities` less the `background`,
and from `neighbours`, `compartments`, `spots` and `stains`.
"""
