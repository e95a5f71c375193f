"""The networks in torch: the `ready` U-Net and others for `evidence`, the `policies` and the `embedder`."""
