"""The objects of a time-lapse enter, and their lineages leave.

`time_lapse` is what the batch calls. `lineage` turns one movie's rows into tracks, their figures and its doubling time,
and `motility` pools movies by well and condition. `handoff` gives tracks to other programs, and `recovery` looks again
for the cells that a track skips.

The linker starts in `linking`, which lists what may have happened to the `detections`, once the field's own motion
is removed. `costs` says how likely each event is, from each object's `context` and by the regressions of
`fitting`. The `solver` chooses among the events.
"""
