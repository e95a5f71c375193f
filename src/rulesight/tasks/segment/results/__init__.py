"""A predictor and files enter. Label files, tables, scores and the report leave.

`batch` shares `pieces` of images among workers. `writing` joins them on a `canvas`, into the files that `outputs`
names: `rows` has the columns of objects.csv, and `summary` those of images.csv. The `report` shows the `tally` with
its `doubts`, a `gallery` and `plates`. `evaluate` scores against labels, and `compare` against `baselines`.
`inspection` and `preview` look first.
"""
