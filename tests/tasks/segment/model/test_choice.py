"""What the shipped model makes of images whose answer is known: rods that cross, rules on knowledge, and trust."""

import numpy as np
import pytest
from scipy import ndimage
from skimage import data

import rulesight
from rulesight.rules import Count, Length, Spacing
from rulesight.tasks.segment.model.trust import LOWEST_TRUST

Y, X = np.indices((160, 200))


def photographed(*bodies):
    light = ndimage.gaussian_filter(np.max(bodies, axis=0).astype(float), 1)
    return 20 + 150 * light + np.random.default_rng(0).normal(0, 3, light.shape)


def rod(y, x, length, degrees=0, width=8):
    turned = ((X - x) + 1j * (Y - y)) * np.exp(-1j * np.radians(degrees))
    return np.hypot(np.maximum(abs(turned.real) - (length - width) / 2, 0), turned.imag) < width / 2


def disc(y, x, radius=11):
    return np.hypot(Y - y, X - x) < radius


def test_two_rods_that_cross_are_two_objects():
    image = photographed(0.7 * rod(80, 100, 110), rod(80, 100, 110, 70))
    found = rulesight.find(image, (26, 42), shape="rod", objects="bright")
    assert found.count == 2
    assert found.labels[80, 60] == found.labels[80, 140] != found.labels[118, 114] == found.labels[42, 86]


def test_only_the_long_rods_are_kept():
    image = photographed(rod(30, 100, 40), rod(80, 100, 90), rod(130, 100, 50))
    found = rulesight.find(image, (16, 34), shape="rod", objects="bright", rules=[Length(range=(70, 200))])
    assert (found.count, found.labels[80, 100]) == (1, 1)


@pytest.mark.parametrize(("rules", "count"), [([], 5), ([Count(range=(4, 4))], 4), ([Spacing(distance=50)], 4)])
def test_a_count_or_a_spacing_removes_the_least_likely_object(rules, count):
    cells = [(40, 40), (40, 150), (120, 40), (120, 150)]
    image = photographed(*(disc(*each) for each in cells), 0.6 * disc(45, 68, 6.5))
    found = rulesight.find(image, (16, 28), objects="bright", rules=rules)
    assert found.count == count
    assert found.labels[*np.transpose(cells)].all()


def test_trust_is_high_at_the_right_size_and_low_at_a_wrong_one():
    right, wrong = (rulesight.find(data.coins(), sizes, objects="bright") for sizes in ((35, 70), (6, 14)))
    assert wrong.trust < LOWEST_TRUST < 0.8 < right.trust <= 1
    assert right.confidence.shape == (24,)
    assert np.median(right.confidence) > 0.8
    assert np.isnan(rulesight.find(np.zeros((64, 64)), (10, 20)).trust)


def test_objects_that_a_rule_leaves_out_do_not_lower_the_trust():
    image = photographed(rod(30, 100, 50), rod(80, 100, 90), rod(130, 100, 50))
    every, long = (
        rulesight.find(image, (16, 34), shape="rod", objects="bright", rules=rules)
        for rules in ([], [Length(range=(70, 200))])
    )
    assert (every.count, long.count) == (3, 1)
    assert long.trust == pytest.approx(every.trust, abs=0.02)


def test_a_count_that_tiled_cells_cannot_meet_does_not_join_them_all():
    image = photographed((Y % 25 < 3) | (X % 25 < 3))
    found = rulesight.find(image, (15, 35), shape="any", objects="tiled", walls="bright", rules=[Count(range=(5, 15))])
    assert np.bincount(found.labels.ravel()).max() < 4 * 25**2
