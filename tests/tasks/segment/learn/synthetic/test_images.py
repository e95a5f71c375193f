from itertools import islice

import numpy as np
import pytest
from skimage.measure import regionprops

from rulesight import SegmentConfig
from rulesight.rules import Rectangle, Rod, Template
from rulesight.tasks.segment.learn.synthetic.images import synthetic_images
from rulesight.tasks.segment.learn.synthetic.shapes import choose_family
from rulesight.tasks.segment.settings.description import Recipe


def drawn_objects(recipe, diameter=30):
    rng = np.random.default_rng(0)
    return [regionprops((choose_family(rng, recipe)(rng, diameter) < 1).astype(int))[0] for _ in range(30)]


def recipe_of(*rules):
    return Recipe.of(SegmentConfig(images="a", out="b", diameter=(16, 32), rules=rules))


@pytest.mark.parametrize("ndim", [2, 3])
@pytest.mark.parametrize("shape", ["round", "rod", "convex", "any"])
def test_drawn_objects_have_the_diameter_asked_for(shape, ndim):
    diameters = [each.equivalent_diameter_area for each in drawn_objects(Recipe(ndim, (1, 2), shape), 20)]
    assert np.median(diameters) == pytest.approx(20, rel=0.12)


@pytest.mark.parametrize("ndim", [2, 3])
@pytest.mark.parametrize("objects", ["bright", "dark", "tiled"])
def test_objects_or_walls_stand_out_from_the_rest(objects, ndim):
    contrasts, covers = [], []
    for scene in islice(synthetic_images(np.random.default_rng(0), Recipe(ndim, (10, 20), "any", objects)), 16):
        image = scene.channels.mean(0)
        assert np.isfinite(image).all()
        covers.append(scene.labels.all())
        marked = scene.targets[1 if objects == "tiled" else 0] > 0
        if marked.any():
            contrasts.append(image[marked].mean() - image[~marked].mean())
    assert (np.mean(covers) > 0.5) == (objects == "tiled")  # a vessel may hide part of an image
    assert np.median(contrasts) > 0.05


def test_a_rod_rule_sets_how_long_drawn_objects_are():
    rods = drawn_objects(recipe_of(Rod(width=(6, 7), length=(60, 70))))
    assert np.median([each.perimeter**2 / (4 * each.area) - 2 for each in rods]) == pytest.approx(10, rel=0.3)


def test_a_rectangle_rule_draws_boxes():
    boxes = drawn_objects(recipe_of(Rectangle()))
    # A box fills 3 / pi of the ellipse with its moments.
    fills = [4 * each.area / (np.pi * each.axis_major_length * each.axis_minor_length) for each in boxes]
    assert np.median(fills) == pytest.approx(3 / np.pi, abs=0.02)


def test_a_template_is_copied():
    ell = [(0, 0), (0, 10), (20, 10), (20, 30), (30, 30), (30, 0)]
    copies = drawn_objects(recipe_of(Template(outlines=[ell])))
    assert np.median([each.solidity for each in copies]) == pytest.approx(5 / 7, abs=0.05)
