"""Files enter, and working images leave.

`listed` holds the images with their masks and maps, and `tiles` divides large ones. `exposure` finds the scale of
intensity within the `specimen`, and `working` applies it and resamples. `survey` infers settings from simple
statistics, and `sizing` the objects' size. `dataset` draws the sample that training reads.
"""
