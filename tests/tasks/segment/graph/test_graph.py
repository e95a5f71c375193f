import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from rulesight.tasks.segment.graph.objects import Objects
from rulesight.tasks.segment.graph.region_graph import RegionGraph
from rulesight.tasks.segment.graph.superpixels import majority_labels
from rulesight.tasks.segment.learn.rl.environment import true_cuts
from rulesight.tasks.segment.learn.rl.groups import cover_with_subgraphs
from rulesight.tasks.segment.rules.reward import partition


def without_gaps(labels):
    return np.unique(np.append(labels, 0), return_inverse=True)[1][:-1].reshape(labels.shape)


label_images = (
    arrays(np.int32, array_shapes(min_dims=2, max_dims=3, min_side=2, max_side=7), elements=st.integers(0, 9))
    .filter(np.any)
    .map(without_gaps)
)


@given(label_images, st.sampled_from([0.5, 1.0, 3.0]))
def test_sums_over_superpixels_equal_those_over_pixels(graph_of, superpixels, pixel):
    graph = graph_of(superpixels, pixel=pixel)
    objects = Objects.from_partition(graph, (np.arange(graph.n_nodes) + 1) // 2, (1, 2))
    for index in range(len(objects)):
        points = (np.argwhere((superpixels + 1) // 2 == index + 1) + 0.5) * pixel
        ndim = points.shape[1]
        assert objects.size[index] == pytest.approx(len(points) * pixel**ndim)
        assert objects.centre[index] == pytest.approx(points.mean(0))
        spread = np.cov(points.T, bias=True) + np.eye(ndim) * pixel**2 / 12
        assert objects.covariance[index] == pytest.approx(spread, abs=1e-9)


@given(label_images)
def test_edges_are_exactly_the_pairs_that_touch(graph_of, superpixels):
    touching = set()
    for axis in range(superpixels.ndim):
        along = np.moveaxis(superpixels, axis, 0)
        touching |= {(min(a, b), max(a, b)) for a, b in zip(along[:-1].flat, along[1:].flat, strict=True) if a != b}
    assert list(map(tuple, graph_of(superpixels).edges.ends)) == sorted(touching)


@pytest.mark.parametrize(("ndim", "surface"), [(2, 2 * np.pi * 15), (3, 4 * np.pi * 15**2)])
def test_a_ball_has_its_diameter_and_surface(graph_of, ndim, surface):
    ball = np.linalg.norm(np.indices((40,) * ndim) - 19.5, axis=0) < 15
    objects = Objects.from_partition(graph_of(ball), np.array([0, 1]), (1, 2))
    assert objects.diameter == pytest.approx([30], rel=0.01)
    assert objects.perimeter == pytest.approx([surface], rel=0.02)
    assert objects.fill == pytest.approx([1], abs=0.01)


def test_the_true_cuts_give_the_true_objects(graph_of, two_discs):
    superpixels, truth = two_discs
    graph = graph_of(superpixels)
    assert (partition(graph, true_cuts(graph, majority_labels(superpixels, truth)))[superpixels] == truth).all()


def test_constant_actions_keep_every_superpixel_or_none(graph_of, two_discs):
    graph = graph_of(two_discs[0])
    assert sorted(partition(graph, np.ones(graph.n_edges))) == list(range(7))
    assert not partition(graph, np.zeros(graph.n_edges)).any()


def test_joined_graphs_share_no_object(graph_of, two_discs):
    twice = RegionGraph.join([graph_of(two_discs[0])] * 2)
    objects = partition(twice, twice.to_background.astype(float))
    assert objects[[0, 7]].tolist() == [0, 0]
    assert {frozenset(objects[1:7]), frozenset(objects[8:])} == {frozenset([1]), frozenset([2])}


@given(label_images, st.integers(1, 12))
def test_subgraphs_have_their_size_and_cover_every_edge(graph_of, superpixels, size):
    graph = graph_of(superpixels)
    size = min(size, graph.n_edges)
    rows = cover_with_subgraphs(graph, size, np.random.default_rng(0))
    assert all(len(set(row)) == size for row in rows)
    assert set(rows.flat) == set(range(graph.n_edges))


def test_subgraphs_of_one_clump_are_connected(graph_of):
    graph = graph_of(np.arange(1, 65).reshape(8, 8))
    for row in cover_with_subgraphs(graph, 12, np.random.default_rng(0)):
        reached = set(graph.edges.ends[row[0]])
        for ends in map(set, graph.edges.ends[row]):
            assert ends & reached
            reached |= ends
