"""Our quick routines against those of SciPy, which they spare us from importing."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes
from scipy import ndimage, sparse, spatial

from rulesight.tasks.segment.arrays import native


@given(array_shapes(min_dims=2, max_dims=3, max_side=9), st.integers(0, 7))
def test_an_opening_equals_scipys(shape, reach):
    image = np.random.default_rng(reach).random(shape, np.float32)
    assert np.array_equal(native.opening(image, 2 * reach + 1), ndimage.grey_opening(image, 2 * reach + 1))


@given(st.lists(st.tuples(st.integers(0, 7), st.integers(0, 7))))
def test_linked_nodes_equal_scipys(pairs):
    ends = np.array(pairs, np.int64).reshape(-1, 2)
    links = sparse.coo_array((np.ones(len(ends)), tuple(ends.T)), shape=(8, 8))
    assert native.linked(8, ends).tolist() == sparse.csgraph.connected_components(links, directed=False)[1].tolist()


@given(st.integers(1, 30), st.integers(1, 30))
def test_the_nearest_points_equal_scipys(n_points, count):
    points, count = np.random.default_rng(count).random((n_points, 2)), min(count, n_points)
    expected = spatial.KDTree(points).query(points, list(range(1, count + 1)))[1]
    assert np.array_equal(native.nearest_points(points, count), expected)
