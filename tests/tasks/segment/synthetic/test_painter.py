from itertools import islice

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rulesight.tasks.segment.synthetic.brush import Brush
from rulesight.tasks.segment.synthetic.layouts import draw_layout
from rulesight.tasks.segment.synthetic.looks import LOOKS
from rulesight.tasks.segment.synthetic.painter import paint, paintings


@pytest.mark.parametrize("look", LOOKS, ids=lambda look: look.paint.__name__)
def test_every_look_is_finite_and_its_truth_agrees_with_its_labels(look):
    rng = np.random.default_rng(0)
    layouts = [draw_layout(rng, placement) for placement in look.placements] * 3
    brush = Brush(torch.from_numpy(np.stack([each.maps for each in layouts])), torch.full((len(layouts), 2), 20), 0)
    assert look.paint(brush).isfinite().all()
    for painting in paint(rng, look, layouts):
        assert painting.colours.float().std() > 0
        assert ((painting.targets[0] > 0) == (painting.labels > 0)).all()
        assert (painting.description.objects == "tiled") == ("tiled" in look.placements)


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
