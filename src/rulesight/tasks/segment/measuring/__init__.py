"""An image and anyone's labels enter, and numbers leave. It needs no model and no torch.

`measure` gives the named columns. They come from `shapes`, from `intensities` under a `flat_field` and less the
`background`, and from `compartments`, `spots` and `stains`. `padding` tells where a picture ends. A profile's
`features` include its `morphometry`.
"""
