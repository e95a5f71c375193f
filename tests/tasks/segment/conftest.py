import numpy as np
import pytest

from rulesight.tasks.segment.arrays.label_maps import LabelMaps
from rulesight.tasks.segment.graph.evidence import Evidence
from rulesight.tasks.segment.graph.region_graph import build_graph
from rulesight.tasks.segment.graph.working_image import Grid


@pytest.fixture(scope="session")
def graph_of():
    """Build the graph of superpixels, with the perfect evidence of `truth` (by default, the superpixels)."""

    def build(superpixels, truth=None, pixel=1.0):
        superpixels = np.asarray(superpixels, np.int32)
        maps = LabelMaps.from_labels(superpixels if truth is None else np.asarray(truth, np.int32))
        foreground = (maps.labels > 0).astype(np.float32)
        evidence = Evidence(foreground, maps.contacts.astype(np.float32), maps.depth)
        grid = Grid(pixel, tuple(side * pixel for side in superpixels.shape))
        return build_graph(superpixels, foreground, evidence, grid)

    return build


@pytest.fixture(scope="session")
def two_discs():
    """Six superpixels, and the two touching discs of diameter 20 that they make up."""
    y, x = np.mgrid[-14:14, -14:32] + 0.5
    inside = np.minimum(np.hypot(y, x), np.hypot(y, x - 18)) < 10
    truth = inside * (1 + (x > 9))
    return inside * (1 + np.digitize(x, [-3, 3, 9, 15, 21])), truth
