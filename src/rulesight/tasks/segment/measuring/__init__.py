"""An image and anyone's labels enter, and numbers leave. It needs no model and no torch.

`measure` gives the named columns. They come from `shapes`, from `intensities` less the `background`, and from
`compartments`, `spots` and `stains`.
"""
