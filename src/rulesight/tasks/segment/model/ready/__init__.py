"""The ready model: one for every description, learned from synthetic images alone. Only `network` imports torch.

`weights` reads it and folds a description in. `model` applies it: the U-Net in ONNX `runtime`, plane by plane through
`views`, and the `policy` in NumPy. `inference` fills in what the user left out. `network` is the U-Net that learns.
"""
