"""A predictor or label files enter, with the images. Label files, tables, scores and the report leave.

`batch` checks the `request`, and shares `jobs` among workers. There one of the `labellers` makes `pieces` of images,
which are measured into `rows`. `writing` joins them on a `canvas`, into the files that `outputs` names, and `summary`
has the columns of images.csv. The `report` shows the `tally` with its `doubts`, and a `gallery`. `evaluate`
scores against labels, and `compare` against `baselines`. `inspection` and `preview` look first. `model_zoo`
exports a run's network.
"""
