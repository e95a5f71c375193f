"""A `working_image` and its `evidence` enter. Superpixels, their graph and candidate objects leave.

`superpixels` cuts the foreground, `region_graph` sums over the pieces, and `regions` holds both. `objects` derives
shapes from the sums, and `surroundings` the usual size nearby. `hierarchy` nests the candidates, and `projection`
turns the chosen ones back into labels on the input's pixels.
"""
