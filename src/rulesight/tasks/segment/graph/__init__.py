"""A `working_image` and its `evidence` enter. Superpixels, their graph and candidate objects leave.

`superpixels` cuts the foreground, `region_graph` sums over the pieces, and `regions` holds both. `objects` derives
shapes from the sums, and `surroundings` the usual size nearby. `hierarchy` nests the candidates, `joins` lists
those that could be one, and `projection` turns the chosen ones back into labels on the input's pixels.
"""

from rulesight.tasks.segment.graph.evidence import Evidence
from rulesight.tasks.segment.graph.hierarchy import Hierarchy
from rulesight.tasks.segment.graph.joins import Joins
from rulesight.tasks.segment.graph.objects import UNIT_BALL, Objects
from rulesight.tasks.segment.graph.projection import project_labels, project_onto_superpixels
from rulesight.tasks.segment.graph.region_graph import Floats, Indices, RegionGraph, build_graph, find_faces
from rulesight.tasks.segment.graph.regions import Regions
from rulesight.tasks.segment.graph.superpixels import majority_labels
from rulesight.tasks.segment.graph.working_image import Grid, WorkingImage
