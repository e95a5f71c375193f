import numpy as np
import pytest
import torch

from rulesight.tasks.segment.graph.evidence import Evidence, Grid, WorkingImage
from rulesight.tasks.segment.graph.region_graph import RegionGraph
from rulesight.tasks.segment.graph.superpixels import Regions
from rulesight.tasks.segment.learn.networks.embedder import Embedder, embedding_features, pool
from rulesight.tasks.segment.settings.learner import EmbeddingSettings


def regions_of(superpixels):
    superpixels = np.asarray(superpixels, np.int32)
    inside = np.float32(superpixels > 0)
    image = WorkingImage(inside * superpixels / 6, Grid(1, superpixels.shape), superpixels=superpixels)
    return Regions.of(image, Evidence(inside, 0 * inside, inside))


@pytest.mark.parametrize("shape", [(1, 4), (4, 1), (4, 1, 1)])
def test_nodes_get_mean_vectors_and_edges_the_affinity_of_their_own_pairs(shape):
    regions = regions_of(np.reshape([1, 1, 2, 3], shape))
    vectors = torch.tensor([0.0, 0.4, 0.4, 0.6]).reshape(*shape, 1)
    features = pool(vectors, regions.superpixels, regions.graph, "l2")
    assert features.nodes[:, 0].tolist() == pytest.approx([0, 0.2, 0.4, 0.6])
    # Edge 1-2 has the distances 0 and, at offset 2, 0.4. The pair from superpixel 1 to 3 belongs to no edge.
    assert regions.graph.edges.ends.tolist() == [[1, 2], [2, 3]]
    assert features.edges[:, 0].tolist() == pytest.approx([1 - (1 + 0.5**2) / 2, 1 - 0.75**2])


def test_features_line_up_with_a_joined_graph_and_pass_gradients_to_the_network(two_discs):
    torch.manual_seed(0)
    embedder = Embedder(2, EmbeddingSettings(size=5)).eval()
    images = [regions_of(two_discs[0]), regions_of(np.zeros((3, 3))), regions_of(two_discs[1])]
    joined, features = RegionGraph.join([image.graph for image in images]), embedding_features(embedder, images)
    assert (features.nodes.shape, features.edges.shape) == ((joined.n_nodes, 5), (joined.n_edges, 1))
    for together, alone in zip(features, embedding_features(embedder, images[-1]), strict=True):
        assert together[-3:].equal(alone)
        assert torch.autograd.grad(together.sum(), embedder.unet.stem[0].weight, retain_graph=True)[0].any()
