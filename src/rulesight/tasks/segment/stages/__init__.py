"""The user's images enter, and a trained model leaves. Each stage is one file, with its data and its learner.

`sequence` runs those of `train`: `evidence`, `embeddings`, `warm_start`, `rating`, `calibration` and `rewards` (with
its `pictures`). The ready model then gets `fine_tuning`, on `crops` of `lessons`, and the small network `adaptation`.
`starting` chooses the first weights, and `budgets` how much each stage does. `pretrain` runs `ready_network`,
`ready_policy` and `rating`.
"""
