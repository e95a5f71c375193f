import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial import ConvexHull
from skimage.measure import regionprops

from rulesight import InputError
from rulesight.rules import Objects
from rulesight.tasks.segment.arrays.outlines import Outlines, box_sides, hull_sizes
from rulesight.tasks.segment.rules.template import moments

seeds = st.integers(0, 10_000)


def clouds(seed, ndim):
    rng = np.random.default_rng(seed)
    counts = rng.integers(20, 300, 6)
    turns = [np.linalg.qr(rng.normal(size=(ndim, ndim)))[0] for _ in counts]
    sets = [
        rng.random((n, ndim)) * rng.uniform(10, 30, ndim) @ turn + 500 for n, turn in zip(counts, turns, strict=True)
    ]
    return sets, Outlines(np.concatenate(sets, dtype=np.float32), np.cumsum(counts) - counts, counts)


@pytest.mark.parametrize(("ndim", "error"), [(2, 0.03), (3, 0.1)])
@given(seed=seeds)
def test_hull_sizes_agree_with_scipy(ndim, error, seed):
    sets, outlines = clouds(seed, ndim)
    assert hull_sizes(outlines.corners()) == pytest.approx([ConvexHull(points).volume for points in sets], rel=error)


@given(seed=seeds)
def test_the_box_is_as_small_as_a_search_over_all_angles_finds(seed):
    sets, outlines = clouds(seed, 2)
    turned = [(points @ [1j, 1])[:, None] * np.exp(1j * np.linspace(0, np.pi / 2, 900)) for points in sets]
    least = [(np.ptp(points.real, axis=0) * np.ptp(points.imag, axis=0)).min() for points in turned]
    assert box_sides(outlines.corners()).prod(1) == pytest.approx(least, rel=0.04)


@given(seed=seeds)
def test_blobs_measure_as_in_scikit_image(seed):
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(120, 120)), 7)
    labels = 3 * ndimage.label(np.pad(field > np.median(field), 1))[0]
    objects, regions = Objects.from_labels(labels), regionprops(labels)
    large = objects.size > 400
    assert objects.size.tolist() == [region.area for region in regions]
    assert objects.centre - 0.5 == pytest.approx(np.array([region.centroid for region in regions]))
    assert objects.solidity[large] == pytest.approx(np.array([r.solidity for r in regions])[large], abs=0.05)
    roundness = np.array([4 * r.area / (np.pi * max(r.axis_major_length, 1) ** 2) for r in regions])
    assert objects.roundness[large] == pytest.approx(roundness[large], rel=0.01)


def test_outline_points_go_all_round_and_skip_inner_contacts(graph_of, two_discs):
    objects = Objects.from_partition(graph_of(*two_discs), np.array([0, 1, 1, 1, 2, 2, 2]), (14, 30))
    for n in 16, 40, 200:
        spokes = objects.outline(n) - objects.centre[:, None]
        assert np.linalg.norm(spokes, axis=2) == pytest.approx(10, abs=1.1)
        assert np.abs(spokes.mean(1)).max() < 3.5


@pytest.mark.parametrize("order", [1, -1])
def test_a_polygon_has_the_moments_of_its_area(order):
    area, centre, covariance = moments(((1, 1), (1, 2), (1, 7), (4, 7), (4, 1))[::order])
    assert (area, *centre, *covariance.ravel()) == pytest.approx((18, 2.5, 4, 9 / 12, 0, 0, 36 / 12))


def test_arrays_that_are_no_labels_are_refused():
    with pytest.raises(InputError, match="integers"):
        Objects.from_labels(np.full((4, 4), 0.5))
    with pytest.raises(InputError, match=r"\(4, 5\).*\(4, 4\)"):
        Objects.from_labels(np.ones((4, 4), int), np.ones((4, 5)))
