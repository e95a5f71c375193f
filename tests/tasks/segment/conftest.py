import numpy as np
import pytest

from rulesight.tasks.segment.arrays.label_maps import LabelMaps
from rulesight.tasks.segment.graph.evidence import Evidence, Grid, WorkingImage
from rulesight.tasks.segment.graph.region_graph import build_graph
from rulesight.tasks.segment.graph.superpixels import Regions


@pytest.fixture(scope="session")
def regions_of():
    """Take superpixels, and add the perfect evidence of `truth` (by default, the superpixels) and their graph."""

    def build(superpixels, truth=None, pixel=1.0):
        superpixels = np.asarray(superpixels, np.int32)
        maps = LabelMaps.from_labels(superpixels if truth is None else np.asarray(truth, np.int32))
        foreground = (maps.labels > 0).astype(np.float32)
        evidence = Evidence(foreground, maps.contacts.astype(np.float32), maps.depth)
        grid = Grid(pixel, tuple(side * pixel for side in superpixels.shape))
        image = WorkingImage(foreground, grid, labels=maps.labels)
        return Regions(image, evidence, superpixels, build_graph(superpixels, foreground, evidence, grid))

    return build


@pytest.fixture(scope="session")
def graph_of(regions_of):
    return lambda *arguments, **settings: regions_of(*arguments, **settings).graph


@pytest.fixture(scope="session")
def crossing_rods():
    """Three superpixels, and the two rods that they make up. The second lies over the middle of the first."""
    superpixels = np.zeros((70, 70), int)
    superpixels[31:39, 5:35], superpixels[31:39, 35:65], superpixels[5:65, 31:39] = 1, 2, 3
    return superpixels, np.array([0, 1, 1, 2])[superpixels]


@pytest.fixture(scope="session")
def two_discs():
    """Six superpixels, and the two touching discs of diameter 20 that they make up."""
    y, x = np.mgrid[-14:14, -14:32] + 0.5
    inside = np.minimum(np.hypot(y, x), np.hypot(y, x - 18)) < 10
    truth = inside * (1 + (x > 9))
    return inside * (1 + np.digitize(x, [-3, 3, 9, 15, 21])), truth
