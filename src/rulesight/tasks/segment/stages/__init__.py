"""The user's images enter, and a trained model leaves. Each stage is one file, with its data and its learner.

`sequence` runs those of `train`: `evidence`, `embeddings`, `warm_start`, `rating`, `adaptation` (with `calibration`)
and `rewards` (with its `pictures`). `starting` chooses the first weights, and `budgets` how much each stage does.
`pretrain` runs `ready_network`, `ready_policy` and `rating`.
"""
