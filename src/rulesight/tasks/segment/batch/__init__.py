"""Images enter, with a segmenter or with label files. Label files and tables leave.

`run` reads from top to bottom. It lists the images, with their `channels` in one order, and shares them out as `jobs`.
Their `sources` give `pieces`, which are measured into `rows` as the `request` and the `lighting` say, and `stored`.
Then comes the `writing` of the objects that are kept, with a `summary` of each time point and its `accuracy`. The
`finished` batch has whole tables, `profiles` and `doubts`. `folder` knows where all this lies, and saves the user's
`edits`.
"""
