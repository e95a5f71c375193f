"""A working image and its `evidence` enter. Superpixels, their graph and candidate objects leave.

`superpixels` cuts the foreground, and turns the chosen objects back into labels. `region_graph` sums over the pieces,
`objects` derives shapes from the sums, and `hierarchy` nests the candidates.
"""

from rulesight.tasks.segment.graph.evidence import Evidence, Grid, WorkingImage
from rulesight.tasks.segment.graph.hierarchy import Hierarchy, Joins
from rulesight.tasks.segment.graph.objects import UNIT_BALL, Objects
from rulesight.tasks.segment.graph.region_graph import Floats, Indices, RegionGraph, build_graph, find_faces
from rulesight.tasks.segment.graph.superpixels import Regions, majority_labels, project_labels, project_onto_superpixels
