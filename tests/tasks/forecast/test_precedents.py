from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rulesight
from rulesight.tasks.forecast.tables.reader import tracks_from_array
from rulesight.tasks.forecast.tables.windows import Timeline

CORNER = [(0, 0), (1, 0), (2, 0), (3, 0), (3, 1), (3, 2)]


def after_a_corner(follower, start):
    rows = [(frame, 1, *point) for frame, point in enumerate(CORNER)]
    return tracks_from_array(np.array(rows + [(start + frame, 2, *each) for frame, each in enumerate(follower)]), 1)


def precedents_of_the_last_row(table):
    return Timeline(table).precedents(np.array([len(table.tracks) - 1]), future=4, count=2)[0]


def test_a_precedent_tells_where_an_earlier_track_went_in_either_direction():
    nearest, second = precedents_of_the_last_row(after_a_corner([(0, 0.25), (1, 0.25)], start=4))
    assert nearest.tolist() == [[0, -0.25], [1, 0], [1, 0], [0.5, 0.5]]
    assert np.isnan(second).all()  # as each track serves once
    backwards, _ = precedents_of_the_last_row(after_a_corner([(3, 2), (3, 1)], start=4))
    assert backwards.tolist() == [[0, 0], [0, -1], [-0.5, -0.5], [-0.75, -0.25]]


def test_a_stretch_that_has_not_ended_or_is_of_another_recording_is_no_precedent():
    assert np.isnan(precedents_of_the_last_row(after_a_corner(CORNER[:2], start=3))).all()
    table = after_a_corner(CORNER[:2], start=9)
    assert np.isnan(precedents_of_the_last_row(replace(table, images=table.tracks))).all()


@settings(max_examples=20, deadline=None)
@given(st.integers(0, 999), st.integers(5, 39), st.integers(1, 6))
def test_nothing_that_the_model_sees_depends_on_later_rows(seed, now, future):
    rng = np.random.default_rng(seed)
    tracks, frames = np.indices((8, 40)).reshape(2, -1)
    rows = np.c_[frames, tracks, rng.normal(size=(8, 40, 2)).cumsum(1).reshape(-1, 2)]
    rows = rows[(rng.random(len(rows)) < 0.8) | (frames == now)]

    def seen(rows):
        timeline = Timeline(tracks_from_array(rows, 1))
        return timeline.windows(np.flatnonzero(timeline.table.frames == now), 4, future, 3, 1.0, 3)[:3]

    for whole, cut in zip(seen(rows), seen(rows[rows[:, 0] <= now]), strict=True):
        np.testing.assert_allclose(whole, cut, atol=1e-5)


def corridor(side):
    """Walkers go straight for five steps, one at a time, and then all turn to one side."""
    path = np.r_[np.arange(6), 5 + 1j * side * np.arange(1, 5)]
    noise = np.random.default_rng(side + 1).normal(0, 0.02, (30, 10, 2))
    tracks, steps = np.indices((30, 10)).reshape(2, -1)
    return np.c_[10 * tracks + steps, tracks, (np.c_[path.real, path.imag] + noise).reshape(-1, 2)]


@pytest.mark.parametrize("precedents", [3, 0])
def test_only_precedents_tell_the_model_which_way_a_corridor_turns(precedents, tmp_path):
    for side in 1, -1:
        np.savetxt(tmp_path / f"{side}.txt", corridor(side))
    tracks = {"steps": 300, "batch": 64, "width": 32, "precedents": precedents}
    sizes = {"history": 3, "future": 4, "modes": 1, "tracks": tracks, "tensorboard": False}
    run = rulesight.train(rulesight.ForecastConfig(data=[tmp_path], out=tmp_path / "run", **sizes))
    ends = [rulesight.load(run.path).predict(corridor(side)[:-4]).futures[-1, 0, -1] for side in (1, -1)]
    assert (abs(np.subtract(ends, [(5, 4), (5, -4)])).max() < 1) == (precedents > 0)
