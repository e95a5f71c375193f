"""What the shipped model makes of images whose answer is known: rods that cross, rules on knowledge, and trust."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage
from skimage import data

import rulesight
from rulesight.io.images.image import image_from_array
from rulesight.rules import Count, Length, Spacing
from rulesight.tasks.segment.images.listed import LoadedImage
from rulesight.tasks.segment.model.decide import Search, choose_objects
from rulesight.tasks.segment.model.describe import Trials
from rulesight.tasks.segment.model.segmenter import Segmenter
from rulesight.tasks.segment.model.trust import LOWEST_TRUST
from rulesight.tasks.segment.model.weights import read_ready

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


@pytest.mark.parametrize("blur", [1, 2, 4, 7])
def test_smoothed_noise_is_blank_but_one_faint_object_in_it_is_found(blur):
    noise = ndimage.gaussian_filter(np.random.default_rng(blur).normal(size=Y.shape), blur)
    assert rulesight.find(noise, (12, 30), objects="bright").blank
    assert rulesight.find(noise / noise.std() + 6 * disc(80, 100), (12, 30), objects="bright").labels[80, 100]


def test_rods_need_no_flag():
    notes, places = [], [(25, 60, 10), (60, 130, -15), (100, 65, 5), (135, 135, 12)]
    with rulesight.watch(on_note=notes.append):
        found = rulesight.find(photographed(*(rod(y, x, 90, degrees) for y, x, degrees in places)))
    assert sorted(found.labels[y, x] for y, x, _ in places) == [1, 2, 3, 4]
    assert "like rods" in " ".join(notes)


def test_the_description_is_blamed_only_where_another_does_better():
    trials = Trials([image_from_array(data.coins(), "YX")], read_ready())
    right, wrong = (
        trials.advice(rulesight.SegmentConfig(images="a", out="b", diameter=sizes, objects="bright").completed())
        for sizes in ((35, 70), (6, 14))
    )
    low, high = map(float, wrong.split()[-2:])
    assert right is None
    assert 20 < low < 45 < high < 90


def test_a_rater_that_doubts_all_tiled_cells_still_parts_them():
    config = rulesight.SegmentConfig(images="a", out="b", diameter=(15, 35), objects="tiled", walls="bright", ndim=2)
    model = Segmenter.ready(config.completed())
    walls = photographed((Y % 40 < 3) & (Y > 9) | (X % 25 < 3) & (X > 9) | (Y % 40 // 3 == 7))
    judge = model.judge(model.regions(model.working(LoadedImage(image_from_array(walls, "YX")))))
    doubting = replace(judge, rater=judge.rater | {"4.bias": judge.rater["4.bias"] - 4})
    assert Search(doubting).priced.price < Search(judge).priced.price
    assert choose_objects(doubting, {}).count == choose_objects(judge, {}).count == 64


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
