"""Images enter, with a segmenter or with label files. Label files and tables leave.

`run` reads from top to bottom. It lists the images, with their `channels` in one order, and shares them out as `jobs`.
Their `sources` give `pieces`, which are measured into `rows` as the `request` says, and `stored`. Then comes the
`writing` of the objects that are `selected`, on a `canvas` if the image is large, with a `summary` of each time point
and its `accuracy`. The `finished` batch has whole tables, a `tally` and its `doubts`. `folder` knows where all this
lies, and saves the user's `edits`.
"""
