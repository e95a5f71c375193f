import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rulesight.rules import (
    Alike,
    Aspect,
    Circle,
    Convexity,
    Count,
    Ellipse,
    Intensity,
    Length,
    Objects,
    Rectangle,
    Ring,
    Rod,
    Roundness,
    Size,
    Spacing,
    Support,
    Template,
    within,
)
from rulesight.tasks.segment.graph.evidence import Evidence, Grid
from rulesight.tasks.segment.graph.region_graph import RegionGraph, build_graph
from rulesight.tasks.segment.rules.base import combine

ELL = Template(outlines=[[(0, 0), (0, 36), (12, 36), (12, 12), (24, 12), (24, 0)]])
LIBRARY = [
    Size(),
    Alike(),
    Support(),
    Ellipse(),
    Roundness(),
    Aspect(range=(2, 3)),
    Convexity(),
    Rod(),
    Rectangle(),
    Circle(),
    ELL,
    Ring(radius=(0, 5), orientation="radial"),
    Count(range=(0, 0)),
    Length(range=(5, 10)),
    Spacing(distance=30),
    Intensity(range=(0, 0.5)),
]


def ball(p, radius, along=0):
    return (p[:-1] ** 2).sum(0) + (p[-1] - along) ** 2 < radius**2


def box(p, top, bottom, left, right):
    return (top < p[0]) & (p[0] < bottom) & (left < p[1]) & (p[1] < right)


def ell(p):
    return box(p, -12, 0, -18, 18) | box(p, -12, 12, -18, -6)


def capsule(p, width, length, bend):
    """A rod whose middle line is straight, or an arc of radius `bend`."""
    reach, (*z, y, x) = (length - width) / 2, p
    if bend is None:
        nearest_y, nearest_x = 0, np.clip(x, -reach, reach)
    else:
        angle = np.clip(np.arctan2(x, y + bend), -reach / bend, reach / bend)
        nearest_y, nearest_x = bend * (np.cos(angle) - 1), bend * np.sin(angle)
    return sum(np.square(z)) + (y - nearest_y) ** 2 + (x - nearest_x) ** 2 < width**2 / 4


def test_within_halves_at_its_tolerance_and_keeps_a_long_tail():
    assert within(np.array([10, 20, 30, 10 / 1.5, 20 * 1.5**3]), 10, 20, 0.5) == pytest.approx([1, 1, 0.5, 0.5, 0.1])


@pytest.mark.parametrize("ndim", [2, 3])
@pytest.mark.parametrize(
    "rule", [Size(whole=0.4), Ellipse(), Roundness(), Aspect(range=(1, 1.2)), Circle()], ids=lambda r: r.kind
)
def test_a_ball_beats_its_half_and_a_merged_pair(grid, scores, rule, ndim):
    p = grid(64, ndim)
    whole, half, pair = scores(rule, ball(p, 13), ball(p, 13) & (p[-1] > 0), ball(p, 13, -12) | ball(p, 13, 12))
    assert whole == pytest.approx(1, abs=0.01)
    assert max(half, pair) < 0.95


@pytest.mark.parametrize("radius", [6, 18])
def test_among_equal_discs_one_beats_its_half_and_a_pair_whatever_their_size(radius):
    y, x = np.mgrid[:200, :400] + 0.5
    labels = np.zeros(y.shape, int)
    for index in range(12):
        labels[np.hypot(y - 40 - 60 * (index // 4), x - 50 - 100 * (index % 4)) < radius] = index + 1
    labels[np.hypot(y - 40, x - 50 - 2 * radius) < radius] = 1
    labels[(labels == 2) & (x > 150)] = 0
    pair, half, *wholes = Alike()(Objects.from_labels(labels))
    assert min(wholes) > 0.97
    assert pair < half < 0.6


def test_support_prefers_true_outlines_to_split_and_merged_ones(graph_of, two_discs):
    graph = graph_of(*two_discs)
    truth, split, merged = (
        Support()(Objects.from_partition(graph, np.array(objects), (14, 30))).max()
        for objects in ([0, 1, 1, 1, 2, 2, 2], [0, 1, 2, 2, 3, 3, 4], [0, 1, 1, 1, 1, 1, 1])
    )
    assert truth > max(split, merged) + 0.1


def test_an_ellipse_has_the_aspect_and_roundness_of_its_axes(grid, scores):
    y, x = grid()
    ellipse = np.hypot(y / 15, x / 45) < 1
    assert scores(Aspect(range=(1, 2), tolerance=0.5), ellipse) == pytest.approx([0.5], abs=0.01)
    assert scores(Roundness(minimum=0.5, tolerance=0.5), ellipse) == pytest.approx([0.5], abs=0.01)


@pytest.mark.parametrize(("ndim", "solidity"), [(2, 2 * np.pi / (np.pi + 4)), (3, 0.8)])
def test_convexity_refuses_a_merged_pair_and_with_size_a_half(grid, scores, ndim, solidity):
    p = grid(64, ndim)
    masks = ball(p, 13), ball(p, 13) & (p[-1] > 0), ball(p, 13, -13) | ball(p, 13, 13)
    assert Objects.from_labels(masks[2]).solidity == pytest.approx([solidity], abs=0.04)
    whole, half, pair = scores(Convexity(), *masks)
    assert min(whole, half) > 0.95 > 0.55 > pair
    whole, half, _ = scores(lambda objects: combine([Convexity(), Size()], objects), *masks)
    assert whole > half + 0.03


@pytest.mark.parametrize("bend", [None, 25])
@pytest.mark.parametrize("ndim", [2, 3])
def test_a_rod_beats_its_half_and_two_side_by_side(grid, scores, ndim, bend):
    p = grid(72, ndim)
    rod, beside = capsule(p, 8, 56, bend), p.copy()
    beside[-2] -= 7
    rule = Rod(width=(6.5, 9.5), length=(48, 66))
    whole, half, pair = scores(rule, rod, rod & (p[-1] > 0), rod | capsule(beside, 8, 56, bend))
    assert whole > 0.95
    assert half < 0.5
    assert pair < whole


def test_a_rectangle_beats_its_half_a_merged_pair_and_an_ellipse_of_its_sides(grid, scores):
    p = grid()
    bar = box(p, -10, 10, -30, 30)
    others = bar & (p[1] > 0), bar | box(p, 10, 30, -10, 30), np.hypot(p[0] / 10, p[1] / 30) < 1
    whole, half, pair, ellipse = scores(Rectangle(width=(18, 22), length=(55, 65)), bar, *others)
    assert whole > 0.98
    assert half == pytest.approx(within(30.0, 55, 65, 0.25), abs=0.02)
    assert max(pair, ellipse) < 0.4


def test_a_partly_hidden_circle_is_found_with_its_own_radius(grid, scores):
    p = grid()
    bitten = ball(p, 30) & ~ball(p, 30, 42)  # three quarters of the circle are left
    assert scores(Circle(votes=0.7, radius=(29, 31)), bitten)[0] > 0.98
    assert scores(Circle(votes=0.7, radius=(10, 15)), bitten)[0] < 0.2
    assert scores(Circle(votes=1), bitten)[0] < 0.7


def test_a_template_beats_its_half_a_merged_pair_and_a_disc(grid, scores):
    p = grid()
    pair = ell(p) | ell(p + np.array([24, 0])[:, None, None])
    whole, mirrored, *others = scores(ELL, ell(p), ell(p)[::-1], ell(p) & (p[1] > 0), pair, ball(p, 14))
    assert min(whole, mirrored) > 0.9
    assert max(others) < 0.4


def test_one_matching_example_is_enough(grid, scores):
    square = [(0, 0), (0, 1), (1, 1), (1, 0)]
    p = grid()
    assert min(scores(Template(outlines=[*ELL.outlines, square]), ell(p), box(p, -15, 15, -15, 15))) > 0.85


@pytest.mark.parametrize(
    "rule",
    [Ellipse(), Roundness(), Aspect(range=(3, 4)), Convexity(), Rectangle(), Circle(), ELL],
    ids=lambda r: r.kind,
)
@given(turn=st.floats(0, 7), shift=st.floats(-8, 8), scale=st.floats(1.5, 2.5))
def test_shape_scores_ignore_angle_place_and_size(grid, scores, rule, turn, shift, scale):
    moved, plain = scores(rule, ell(grid(140, 2, turn, shift) / scale), ell(grid(140) / 2))
    assert moved == pytest.approx(plain, abs=0.1)


def test_a_spoke_on_the_ring_beats_its_half_a_longer_one_and_one_across(grid, scores):
    p = grid(140)
    masks = box(p, -4, 4, 25, 55), box(p, -4, 4, 40, 55), box(p, -4, 4, -5, 55), box(p, -15, 15, 36, 44)
    tolerance = 5 / np.sqrt(20 * 30)  # five pixels
    radial = scores(Ring(radius=(38, 42), orientation="radial", tolerance=tolerance), *masks)
    assert radial == pytest.approx([1, 1 / (1 + (5.5 / 5) ** 2), 1 / (1 + (13 / 5) ** 2), 0.1], abs=0.03)
    tangential = scores(Ring(radius=(38, 42), orientation="tangential"), masks[0], masks[3], ball(p, 9, 40))
    assert tangential == pytest.approx([0.1, 1, 1], abs=0.02)


def test_a_ring_in_a_stack_is_a_shell_round_its_own_centre(grid, scores):
    middle = ball(grid(20, 3), 5)
    assert scores(Ring(radius=(5, 5), centre=(7, 6, 10)), middle) == pytest.approx([1])
    assert scores(Ring(radius=(25, 30), centre=(7, 6, 10)), middle)[0] < 0.3


def test_each_image_is_counted_alone_and_rival_candidates_not_at_all(graph_of, two_discs):
    graph, rule = graph_of(*two_discs), Count(range=(2, 2), tolerance=1)
    truth_split_merged = np.array([0, 1, 1, 1, 2, 2, 2, 0, 3, 4, 4, 5, 5, 6, 0, 7, 7, 7, 7, 7, 7])
    objects = Objects.from_partition(RegionGraph.join([graph] * 3), truth_split_merged, (14, 30))
    assert rule(objects) == pytest.approx([1, 1, 0.5, 0.5, 0.5, 0.5, 0.5])
    assert rule(Objects(graph, np.array([0, 1, 2, 2]), np.array([1, 2, 1, 2]), (14, 30))).tolist() == [1, 1, 1]


def test_a_tile_holds_its_share_of_the_count():
    labels = np.arange(1, 26, dtype=np.int32).reshape(5, 5).repeat(4, 0).repeat(4, 1)
    ones = np.ones(labels.shape, np.float32)
    quarter = build_graph(labels, ones, Evidence(ones, ones, ones), Grid(1, (40, 40)))
    objects = Objects.from_partition(quarter, np.arange(26), (3, 5))
    few, right, many = (Count(range=(count, count))(objects)[0] for count in (25, 110, 400))
    assert right == 1
    assert max(few, many) < 0.5


def test_the_right_intensity_beats_a_bright_core_and_a_merger_with_a_dim_neighbour():
    image, rule = np.array([[0.9, 0.5, 0.1]]), Intensity(range=(0.65, 0.75))
    found = [rule(Objects.from_labels([mask], image)).item() for mask in ([1, 1, 0], [1, 0, 0], [1, 1, 1])]
    assert found == pytest.approx([1, 1 / (1 + 1.5**2), 1 / (1 + 1.5**2)], abs=1e-5)


def test_scores_multiply_by_weight_and_shape_is_relaxed_at_the_edge():
    labels = np.zeros((40, 40), int)
    labels[:10, 5:35], labels[20:30, 5:35] = 1, 2
    rules = [Aspect(range=(1, 2), tolerance=0.5, weight=2), Intensity(range=(0, 0.9)), Circle(weight=0)]
    assert combine(rules, Objects.from_labels(labels)) == pytest.approx([0.8**2 * 0.5, 0.5**2 * 0.5])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("rule", LIBRARY, ids=lambda r: r.kind)
def test_single_pixels_lines_and_full_or_empty_images_get_scores(rule):
    for ndim in rule.ndims:
        specks = np.zeros((7,) * ndim, int)
        specks[(3,) * ndim], specks[0] = 5, 9
        for labels, count in (specks, 2), (np.ones_like(specks), 1), (np.zeros_like(specks), 0):
            found = rule(Objects.from_labels(labels))
            assert found.shape == (count,)
            assert ((found >= 0) & (found <= 1 + 1e-9)).all()


@pytest.mark.parametrize("rule", [Convexity(), Rectangle(), Circle(), ELL], ids=lambda r: r.kind)
def test_overlapping_candidates_score_as_they_do_alone(graph_of, two_discs, rule):
    graph, groups = graph_of(*two_discs), [[1, 2, 3], [3], [2, 3, 4, 5]]
    together = Objects(graph, np.repeat([0, 1, 2], [3, 1, 4]), np.concatenate(groups), (14, 30))
    alone = [rule(Objects(graph, np.zeros(len(nodes), int), np.array(nodes), (14, 30))).item() for nodes in groups]
    assert rule(together) == pytest.approx(alone, abs=1e-4)


@pytest.mark.parametrize("is_bent", [False, True])
def test_length_is_measured_along_the_bend(is_bent):
    y, x = np.mgrid[-60:60, -60:60] + 0.5
    rod = (abs(np.hypot(y, x) - 100 / np.pi) < 3) & (y > 0) if is_bent else (abs(y) < 3) & (abs(x) < 50)
    fits = [Length(range=bounds)(Objects.from_labels(rod))[0] > 0.5 for bounds in ((0, 85), (88, 112), (115, 500))]
    assert fits == [False, True, False]


@given(seed=st.integers(0, 2**32), distance=st.floats(1, 20))
def test_thinning_keeps_the_best_and_removes_only_what_lies_too_close_to_a_better_one(seed, distance):
    rng, labels = np.random.default_rng(seed), np.zeros((30, 30), int)
    labels.flat[rng.choice(900, 25, replace=False)] = np.arange(1, 26)
    objects, merits = Objects.from_labels(labels), rng.random(25)
    kept = Spacing(distance=distance).thinned(objects, merits)
    is_close = np.linalg.norm(objects.centre[:, None] - objects.centre, axis=2) < distance
    assert np.array_equal(kept, ~(is_close & kept & (merits > merits[:, None])).any(1))
