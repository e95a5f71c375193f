"""The solver and the geometry, against answers that can be had by trying everything."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from skimage.draw import ellipse
from skimage.measure import regionprops

from rulesight.tasks.segment.tracks import solver
from rulesight.tasks.segment.tracks.detections import Detections

EVENTS = st.lists(
    st.tuples(st.sets(st.integers(0, 6), min_size=2, max_size=3), st.integers(-3, 20)), min_size=1, max_size=8
)


def arrays(events):
    slots = np.array([[*own, solver.NO_SLOT][:3] for own, _ in events]).T
    return slots, np.array([gain for _, gain in events], float)


def is_allowed(slots, is_chosen):
    used = slots[:, is_chosen][slots[:, is_chosen] != solver.NO_SLOT]
    return len(set(used)) == len(used)


def all_choices(slots):
    return np.array([each for each in product([False, True], repeat=slots.shape[1]) if is_allowed(slots, list(each))])


@settings(max_examples=60, derandomize=True, deadline=None)
@given(EVENTS)
def test_the_choice_is_the_best_of_all(events):
    slots, gains = arrays(events)
    is_chosen = solver.choose(slots, gains)
    assert is_allowed(slots, is_chosen)
    assert gains @ is_chosen == (all_choices(slots) @ gains).max()


def test_bundles_of_one_long_chain_share_no_slot(monkeypatch):
    gains = np.random.default_rng(0).uniform(1, 2, 200)
    slots = arrays([((row, row + 1), 0) for row in range(200)])[0]
    best = gains @ solver.choose(slots, gains)
    monkeypatch.setattr(solver, "_BUNDLE", 25)
    assert is_allowed(slots, is_chosen := solver.choose(slots, gains))
    assert gains @ is_chosen == pytest.approx(best, rel=0.005)


def test_chances_are_exact_without_loops():
    slots, gains = arrays([((0, 1), 2), ((1, 2, 3), 4), ((3, 4), 1), ((2, 5), 1), ((6, 7), -1)])
    odds = np.exp((choices := all_choices(slots)) @ gains)
    assert solver.chances(slots, gains, 40) == pytest.approx(odds @ choices / odds.sum(), abs=1e-3)


def test_two_cells_that_may_have_swapped_have_the_odds_of_the_swap_against_them():
    slots, gains = arrays([((0, 2), 20), ((1, 3), 20), ((0, 3), 20), ((1, 2), 19)])
    assert solver.odds_against(slots, gains, solver.choose(slots, gains))[:2] == pytest.approx(np.exp(-1), rel=1e-3)


def test_two_joined_ellipses_have_the_moments_of_their_pixels():
    labels = np.zeros((200, 200), int)
    labels[ellipse(60, 70, 30, 12, rotation=0.4)], labels[ellipse(110, 120, 14, 25, rotation=1.0)] = 1, 2
    regions = *regionprops(labels), *regionprops(1 * (labels > 0))
    stretch = np.array(
        [np.log(each.axis_major_length / each.axis_minor_length) * np.exp(2j * each.orientation) for each in regions]
    )
    places, diameters = (
        np.array([each[name] for each in regions]) for name in ("centroid", "equivalent_diameter_area")
    )
    objects = Detections(np.zeros(3, int), places, diameters, stretch, np.zeros((3, 0)), np.ones(3), np.zeros(3, bool))
    both = objects.joined(np.array([0]), np.array([1]))
    assert [*both.places[0], *both.diameters, *both.stretch] == pytest.approx(
        [*places[2], diameters[2], stretch[2]], abs=0.01
    )
    along = np.array([[np.cos(regions[0].orientation), np.sin(regions[0].orientation)]])
    assert objects.widths(np.array([0]), along) == pytest.approx(60, abs=0.5)
