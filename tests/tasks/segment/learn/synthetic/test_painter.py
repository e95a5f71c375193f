from itertools import islice

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rulesight.tasks.segment.arrays.native import components
from rulesight.tasks.segment.learn.synthetic.brush import Brush
from rulesight.tasks.segment.learn.synthetic.camera import relit
from rulesight.tasks.segment.learn.synthetic.layouts import draw_layout
from rulesight.tasks.segment.learn.synthetic.looks import LOOKS, TWO_STAINS
from rulesight.tasks.segment.learn.synthetic.painter import paint, paintings
from rulesight.tasks.segment.settings import Description, Recipe


@pytest.mark.parametrize("look", LOOKS, ids=lambda look: look.paint.__name__)
def test_every_look_is_finite_and_its_truth_agrees_with_its_labels(look):
    rng = np.random.default_rng(0)
    layouts = [draw_layout(rng, placement) for placement in look.placements] * 3
    brush = Brush(torch.from_numpy(np.stack([each.maps for each in layouts])), torch.full((len(layouts), 2), 20), 0)
    assert look.paint(brush).isfinite().all()
    for painting in paint(rng, look, layouts):
        assert painting.colours.float().std() > 0
        assert ((painting.targets[0] > 0) == (painting.labels > 0)).all()
        assert look is TWO_STAINS or not painting.description.nuclei


@pytest.mark.parametrize("objects", ["bright", "tiled"])
def test_cells_with_nuclei_have_their_stain_in_two_planes_and_their_nuclei_deep_inside(objects):
    contrasts = []
    for painting in islice(paintings(np.random.default_rng(0), Recipe(2, (18, 30), "any", objects, nuclei=True)), 24):
        (red, green, blue), (inside, _, depth) = painting.channels(), painting.targets.numpy()
        assert painting.description.nuclei
        assert np.array_equal(red, green)
        if inside.any():
            contrasts.append(blue[depth > 200].mean() - blue[(inside > 0) & (depth < 50)].mean())
    assert np.median(contrasts) > 0.3


def test_an_inverted_crop_is_described_by_the_other_polarity_and_two_stains_are_never_inverted():
    rng, seen = np.random.default_rng(0), set()
    for nuclei in [False, True] * 60:
        colours = torch.eye(8).repeat(3, 1, 1)
        said = torch.from_numpy(Description("bright", "any", (10, 20), nuclei).for_network())
        relit(colours, said, rng)
        seen.add((nuclei, bool(colours[:, 3, 3].mean() > colours[:, 0, 5].mean()), *said[:2].tolist()))
    assert seen == {(False, True, 1, 0), (False, False, 0, 1), (True, True, 1, 0)}


def test_the_seed_alone_decides_what_is_painted():
    def painted(seed):
        return torch.stack([each.colours for each in islice(paintings(np.random.default_rng(seed)), 4)])

    before = torch.get_rng_state()
    assert painted(1).equal(painted(1))
    assert not painted(1).equal(painted(2))
    assert torch.get_rng_state().equal(before)


def test_objects_that_are_said_to_be_bright_or_dark_are_so():
    right = []
    for painting in islice(paintings(np.random.default_rng(0)), 60):
        inside, grey = painting.labels.numpy() > 0, painting.channels().mean(0)
        if painting.description.objects in ("bright", "dark") and 0.02 < inside.mean() < 0.9:
            right.append(grey[inside].mean() > grey[~inside].mean())
    assert len(right) > 15
    assert np.mean(right) > 0.85


@given(st.floats(0.6, 3), st.integers(0, 2**32))
def test_a_texture_has_a_spread_of_1(radius, seed):
    texture = Brush(torch.zeros(1, 5, 180, 180), torch.ones(1, 2), seed).texture(radius, radius)
    assert (texture.mean().item(), texture.std().item()) == pytest.approx((0, 1), abs=0.1)


def test_sparse_fields_are_empty_or_hold_a_handful_of_objects():
    rng = np.random.default_rng(0)
    layouts = [draw_layout(rng, "sparse", Recipe(2, (12, 18)), side=100).maps for _ in range(16)]
    counts = [len(np.unique(nearest[inwards > 0])) for nearest, inwards, *_ in layouts]
    assert 3 < counts.count(0) < 13
    assert max(counts) < 12


def test_a_repeated_layout_keeps_its_description_and_gets_other_light():
    rng = np.random.default_rng(0)
    layouts = [draw_layout(rng, "piled", side=100) for _ in range(2)]
    painted = paint(rng, LOOKS[0], layouts, repeats=2)
    assert [each.description.diameters for each in painted] == [each.diameters for each in layouts] * 2
    assert painted[0].colours.shape == (3, 80, 80)
    assert not painted[0].colours.equal(painted[2].colours)


@pytest.mark.parametrize(("shape", "may_cross"), [("rod", True), ("round", False)])
def test_only_a_rod_keeps_one_label_for_parts_that_lie_apart(shape, may_cross):
    rng, parted = np.random.default_rng(0), 0
    for _ in range(10):
        nearest, inwards, *_ = draw_layout(rng, "scattered", Recipe(2, (20, 30), shape)).maps
        labels = (nearest * (inwards > 0)).astype(np.int32)
        parted += components(labels).max() - np.count_nonzero(np.unique(labels))
    assert (parted > 0) == may_cross


def test_discs_have_about_the_stated_size_and_number():
    brush = Brush(torch.zeros(40, 5, 180, 180), torch.ones(40, 2), 0)
    assert brush.discs(1e-4, 1e-4, torch.tensor(6.0)).mean().item() == pytest.approx(1e-4 * np.pi * 6**2, rel=0.3)
