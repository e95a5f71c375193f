"""Colonies with known lineages, as points."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial import KDTree

from rulesight.tasks.segment.tracks import linking
from rulesight.tasks.segment.tracks.detections import Detections, stage_jumps
from rulesight.tasks.segment.tracks.lineage import Growth, Turnover
from rulesight.tasks.segment.tracks.linking import link, number_tracks

CYCLE = 25  # frames


def discs(frames, places, diameters, is_cut=False):
    count, is_cut = len(frames), np.broadcast_to(is_cut, len(frames))
    margins = np.where(is_cut, 3.0, 1000)
    return Detections(frames, places, diameters, np.zeros(count, complex), np.zeros((count, 0)), margins, is_cut)


def colony(seed, count=40, cover=0.1, speed=2.0, ndim=2, n_frames=30, missed=0.02, cycle=CYCLE, noise=0.05):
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
    return discs(frames, places, diameters), truth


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
    objects = discs(table[:, 0].astype(int), table[:, 1:3], table[:, 3], [len(row) > 4 for row in rows])
    return [each.tolist() for each in number_tracks(link(objects, reach).previous)]


def stays(frames, *row):
    return [(t, *row) for t in frames]


@pytest.mark.parametrize(("cover", "ndim"), [(0.1, 2), (0.4, 2), (0.2, 3)])
def test_99_percent_of_links_are_right(cover, ndim):
    objects, truth = colony(0, cover=cover, ndim=ndim)
    found = scores(link(objects).previous, truth)
    assert min(found[:2]) >= 0.99
    assert min(found[2:]) >= 0.9


def test_small_dots_on_the_centres_are_enough_to_find_divisions():
    objects, truth = colony(0, cover=0.3, n_frames=20)
    found = scores(link(replace(objects, diameters=np.full(len(truth), 4.0))).previous, truth)
    assert min(found[:2]) >= 0.98
    assert min(found[2:]) >= 0.8


def test_windows_give_the_links_of_the_whole(monkeypatch):
    objects, _ = colony(1)
    whole = link(objects).previous
    monkeypatch.setattr(linking, "_WINDOW", 100)
    assert len(list(linking._windows(objects))) > 2
    assert np.mean(link(objects).previous == whole) > 0.997


def test_wrong_links_are_the_doubtful_ones():
    objects, truth = colony(0, count=100, cover=0.4, speed=7, n_frames=10)
    links = link(objects)
    is_wrong, confidence = (links.previous != truth)[links.previous >= 0], links.confidence[links.previous >= 0]
    assert is_wrong[confidence < 0.8].mean() > 3 * is_wrong[confidence >= 0.8].mean() > 0
    assert (1 - confidence).sum() == pytest.approx(is_wrong.sum(), rel=0.5)


@pytest.mark.parametrize("ndim", [2, 3])
def test_a_stage_that_jumps_and_drifts_breaks_no_link(ndim):
    objects, truth = colony(0, cover=0.3, ndim=ndim, n_frames=12)
    moved = objects.places + np.outer(objects.frames >= 5, [0, -70, 45][-ndim:]) + 15 * objects.frames[:, None]
    previous = link(objects := replace(objects, places=moved)).previous
    assert np.mean(previous == truth) > 0.99
    jumps, drift = stage_jumps(objects, previous)
    assert np.flatnonzero(jumps.any(1)).tolist() == [5]
    assert (jumps[5, -2:], drift) == (pytest.approx([-70, 45], abs=2), pytest.approx(15 * ndim**0.5, abs=1))


def test_specks_join_no_track():
    objects, truth = colony(0, cover=0.2, n_frames=20)
    rng, count = np.random.default_rng(0), 100
    frames = np.append(objects.frames, rng.integers(0, 20, count))
    places = np.vstack([objects.places, rng.uniform(0, objects.places.max(), (count, 2))])
    order = np.argsort(frames, kind="stable")
    found = link(discs(frames, places, np.append(objects.diameters, rng.uniform(4, 12, count)))[order]).previous
    previous = np.where(found >= 0, order[found], -1)[np.argsort(order)]
    assert np.mean(previous[: len(truth)] == truth) > 0.99
    assert np.mean(previous[len(truth) :] >= 0) < 0.1


def test_brightness_tells_apart_what_place_and_size_cannot():
    objects, truth = colony(0, count=80, cover=0.4, speed=7, n_frames=10, cycle=1000)
    rng, tracks = np.random.default_rng(0), number_tracks(truth)[0]
    noise = rng.normal(0, 0.5, len(tracks))
    own = rng.normal(0, 0.5, tracks.max() + 1)[tracks] + rng.normal(0, 0.03, len(tracks))
    blind, misled, seeing = (
        np.sum(link(replace(objects, brightness=np.array(channels).reshape(-1, len(tracks)).T)).previous != truth)
        for channels in ([], [noise], [noise, own])
    )
    assert misled == blind > 3 * seeing


@pytest.mark.parametrize(
    ("mother", "first", "second"),
    [(range(4), range(4, 9), range(4, 9)), (range(3), range(4, 9), range(4, 9)), (range(4), range(4, 9), range(5, 9))],
)
def test_a_division_is_found_even_if_the_mother_or_a_daughter_is_missed(mother, first, second):
    rows = *stays(mother, 50, 50, 20), *stays(first, 42, 50, 14), *stays(second, 58, 50, 14)
    assert linked(*rows, reach=3)[1] == [-1, 0, 0]


def test_a_mother_that_condenses_keeps_her_track():
    rows = (
        *stays(range(3), 50, 50, 20),
        (3, 50, 50, 12),
        *stays(range(4, 8), 42, 50, 12),
        *stays(range(4, 8), 58, 50, 12),
    )
    assert linked(*rows) == [[0] * 4 + [1, 2] * 4, [-1, 0, 0]]


@pytest.mark.parametrize(
    "others",
    [
        stays(range(4, 9), 50, 50, 20) + stays(range(4, 9), 67, 50, 14),
        stays(range(4, 9), 50, 50, 20) + stays([0, 1, 4, 5, 6], 67, 50, 14),
        stays(range(4, 9), 50, 50, 18, "cut") + stays(range(4, 9), 66, 50, 11, "cut"),
        [(4, 45, 50, 14), (4, 55, 50, 14), *stays(range(5, 9), 50, 50, 20)],
        [*stays([4, 5], 45, 50, 14), *stays([4, 5], 55, 50, 14), *stays(range(6, 12), 50, 50, 20)],
    ],
    ids=["a neighbour appears", "a neighbour was missed", "one enters", "cut in two", "cut for longer"],
)
def test_what_only_resembles_a_division_is_none(others):
    assert set(linked(*stays(range(4), 50, 50, 20), *others)[1]) == {-1}


def test_cells_that_share_an_outline_come_out_of_it_as_themselves():
    apart = [*range(4), *range(10, 14)]
    tracks, parents = linked(*stays(apart, 42, 50, 16), *stays(apart, 57, 50, 14), *stays(range(4, 10), 48.5, 50, 21.3))
    assert (tracks, parents) == ([0, 1] * 4 + [0] * 6 + [0, 1] * 4, [-1, -1])


def test_two_missed_frames_are_bridged_and_three_are_not():
    assert linked(*stays([0, 1, 4, 5, 9], 50, 50, 20))[0] == [0, 0, 0, 0, 1]


def test_a_full_field_is_followed_through_any_number_of_dark_frames():
    rows = [row for x in range(6) for row in stays([0, 1, 2, 9, 10], 40 * x, 50, 20)]
    assert linked(*rows)[0] == [*range(6)] * 5


def test_no_link_is_longer_than_the_given_distance():
    rows = [(t, 30 * t, 0, 10) for t in range(4)]
    assert [linked(*rows, reach=reach)[0] for reach in (None, 31, 29)] == [[0] * 4, [0] * 4, [0, 1, 2, 3]]


def test_one_frame_of_objects_has_no_links():
    assert linked((3, 0, 0, 1), (3, 5, 5, 1)) == [[0, 1], [-1, -1]]


def test_cells_that_leave_a_full_field_count_towards_its_growth():
    counts = np.full(20, 100)
    spilling = Growth.of(counts, Turnover(n_entered=0, n_left=100, n_watched=1000, n_gained=100, n_lost=0))
    assert (spilling.doubling, spilling.is_open) == (pytest.approx(1 / np.log2(1.1)), True)
    assert Growth.of(counts, Turnover(n_entered=0, n_left=100, n_watched=1000, n_gained=100, n_lost=100)) == Growth()


@pytest.mark.parametrize("counts", [[50] * 9, [50, 49, 51, 50, 52, 50], [80, 40, 20], [0, 0, 0], [4, 8]])
def test_counts_that_do_not_grow_steadily_have_no_doubling_time(counts):
    assert Growth.of(np.array(counts)).doubling is None
