"""Colonies with known lineages, as points."""

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from rulesight.tasks.segment.tracks import linking as assignment
from rulesight.tasks.segment.tracks.lineage import Growth
from rulesight.tasks.segment.tracks.linking import Detections, Motion, link, number_tracks

CYCLE = 25  # frames


def colony(seed, count=100, cover=0.1, speed=2.0, ndim=2, n_frames=50, missed=0.02, cycle=CYCLE, noise=0.05):
    """Cells of 14 to 20 pixels wander, push each other and divide, until they cover that share of the field.

    Each has its own speed. Give the detections, and each one's true last sighting or mother.
    """
    rng = np.random.default_rng(seed)
    ball = (np.pi / 4, np.pi / 6)[ndim - 2] * 17**ndim
    side = (count * 2 ** (n_frames / cycle) * ball / cover) ** (1 / ndim)
    places, last = rng.uniform(0, side, (count, ndim)), np.full(count, -1)
    ages = -np.log2(1 - rng.permutation(count) / count / 2)  # as in steady growth, which has more young cells
    rates, speeds = np.full(count, 1 / cycle), speed * rng.lognormal(0, 0.3, count)
    rows, total = [], 0
    for t in range(n_frames):
        diameters = 20 * 2 ** ((ages - 1) / ndim)
        for _ in range(3 if t else 30):
            i, j = KDTree(places).query_pairs(20, output_type="ndarray").T
            apart = np.linalg.norm(away := places[i] - places[j], axis=1)
            push = away * (np.maximum((diameters[i] + diameters[j]) / 2 - apart, 0) / apart / 2)[:, None]
            np.add.at(places, i, push)
            np.add.at(places, j, -push)
        seen = np.flatnonzero(rng.random(len(ages)) >= missed)
        measured = diameters[seen] * rng.lognormal(0, noise / ndim, len(seen))
        rows.append((np.full(len(seen), t), places[seen], measured, last[seen]))
        last[seen], total = total + np.arange(len(seen)), total + len(seen)
        places, ages = places + speeds[:, None] * rng.normal(size=places.shape), ages + rates
        mothers = np.flatnonzero(ages >= 1)
        axes = rng.normal(size=(len(mothers), ndim))
        axes *= 8 / np.linalg.norm(axes, axis=1, keepdims=True)
        ages[mothers] -= 1
        places, ages, last, speeds, rates = (np.r_[each, each[mothers]] for each in (places, ages, last, speeds, rates))
        for daughters, sign in (mothers, 1), (np.arange(len(ages) - len(mothers), len(ages)), -1):
            places[daughters] += sign * axes
            rates[daughters] = 1 / (cycle * rng.normal(1, 0.1, len(mothers)))
    frames, places, diameters, truth = map(np.concatenate, zip(*rows, strict=True))
    return Detections(frames, places, diameters, np.zeros(total, bool)), truth


def divisions(previous):
    daughters = np.flatnonzero((previous >= 0) & (np.bincount(previous + 1)[previous + 1] == 2))
    return set(map(tuple, daughters[np.argsort(previous[daughters], kind="stable")].reshape(-1, 2).tolist()))


def scores(found, truth):
    """Give the shares of true links found and of found links true, and the same for divisions."""
    right, both = np.sum((found == truth) & (truth >= 0)), len(divisions(found) & divisions(truth))
    links = right / np.sum(truth >= 0), right / np.sum(found >= 0)
    return *links, both / len(divisions(truth)), both / len(divisions(found))


def linked(*rows, reach=None):
    """Take the frame, x, y and diameter of each object, and a fifth value if an edge cuts it."""
    rows = sorted(rows, key=lambda row: row[0])
    table = np.array([row[:4] for row in rows], float)
    objects = Detections(table[:, 0].astype(int), table[:, 1:3], table[:, 3], np.array([len(row) > 4 for row in rows]))
    return [each.tolist() for each in number_tracks(link(objects, Motion.of(objects, reach)))]


def stays(frames, *row):
    return [(t, *row) for t in frames]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("cover", "ndim"), [(0.1, 2), (0.4, 2), (0.2, 3)])
def test_98_percent_of_links_and_the_doubling_time_are_right(seed, cover, ndim):
    objects, truth = colony(seed, cover=cover, ndim=ndim)
    found = scores(link(objects, Motion.of(objects)), truth)
    assert min(found[:2]) >= 0.98
    assert min(found[2:]) >= 0.85
    assert Growth.of(np.bincount(objects.frames)).doubling == pytest.approx(CYCLE, rel=0.05)


def test_cells_that_outrun_their_spacing_cannot_be_linked_and_that_is_noticed():
    objects, truth = colony(0, cover=0.4, speed=20, n_frames=10)
    assert Motion.of(objects).is_ambiguous
    assert np.mean(link(objects, Motion.of(objects)) == truth) < 0.6
    assert not Motion.of(colony(0, cover=0.4)[0]).is_ambiguous


@pytest.mark.parametrize(
    ("mother", "first", "second"),
    [(range(4), range(4, 9), range(4, 9)), (range(3), range(4, 9), range(4, 9)), (range(4), range(4, 9), range(5, 9))],
)
def test_a_division_is_found_even_if_the_mother_or_a_daughter_is_missed(mother, first, second):
    rows = *stays(mother, 50, 50, 20), *stays(first, 42, 50, 14), *stays(second, 58, 50, 14)
    assert linked(*rows, reach=3)[1] == [-1, 0, 0]


@pytest.mark.parametrize(
    "others",
    [
        stays(range(4, 9), 50, 50, 20) + stays(range(4, 9), 67, 50, 14),
        stays(range(4, 9), 50, 50, 20) + stays([0, 1, 4, 5, 6], 67, 50, 14),
        stays(range(4, 9), 46, 50, 15, "cut") + stays(range(4, 9), 58, 50, 13, "cut"),
        [(4, 45, 50, 14), (4, 55, 50, 14), *stays(range(5, 9), 50, 50, 20)],
    ],
    ids=["a neighbour appears", "a neighbour was missed", "one leaves and one enters", "cut in two for a frame"],
)
def test_what_only_resembles_a_division_is_none(others):
    assert set(linked(*stays(range(4), 50, 50, 20), *others)[1]) == {-1}


def test_two_missed_frames_are_bridged_and_three_are_not():
    assert linked(*stays([0, 1, 4, 5, 9], 50, 50, 20))[0] == [0, 0, 0, 0, 1]


def test_no_link_is_longer_than_the_given_distance():
    rows = [(t, 30 * t, 0, 10) for t in range(4)]
    assert [linked(*rows, reach=reach)[0] for reach in (None, 31, 29)] == [[0] * 4, [0] * 4, [0, 1, 2, 3]]


def test_neighbourhoods_give_the_links_of_one_dense_assignment():
    rng = np.random.default_rng(0)
    earlier = rng.uniform(0, 300, (1000, 2))
    later = earlier + rng.normal(0, 1.5, earlier.shape)
    costs = np.minimum(cdist(earlier, later, "sqeuclidean") - 20, 0)
    assert costs[assignment.assign(earlier, later, 20)].sum() == pytest.approx(
        costs[linear_sum_assignment(costs)].sum()
    )


def test_laptrack_never_gets_a_whole_crowd(monkeypatch):
    sizes, predict = [], assignment.LapTrack.predict

    def counting(self, points, **options):
        sizes.append(sum(map(len, points)))
        return predict(self, points, **options)

    monkeypatch.setattr(assignment.LapTrack, "predict", counting)
    earlier = 3.0 * np.indices((100, 100)).reshape(2, -1).T
    starts, ends = assignment.assign(earlier, earlier + np.random.default_rng(0).normal(0, 0.4, earlier.shape), 20)
    assert np.sum(starts == ends) > 9950
    assert 0 < max(sizes) <= 2400


@pytest.mark.parametrize("counts", [[50] * 9, [50, 49, 51, 50, 52, 50], [80, 40, 20], [0, 0, 0], [4, 8]])
def test_counts_that_do_not_grow_steadily_have_no_doubling_time(counts):
    assert Growth.of(np.array(counts)).doubling is None
