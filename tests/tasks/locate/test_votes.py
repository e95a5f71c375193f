import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rulesight.metrics.boxes import box_iou
from rulesight.tasks.locate.features import CHANNELS, GRID, cropped
from rulesight.tasks.locate.votes import Guesses, Voter, likeness, merged, poll, pooled, scored, small_ones

LEFT, RIGHT = torch.tensor([0.1, 0.1, 0.4, 0.5]), torch.tensor([0.6, 0.2, 0.9, 0.6])
VOTES = Guesses(torch.stack([LEFT - 0.005, LEFT + 0.005, RIGHT])[None], torch.tensor([[0.9, 0.9, 0.5]]))


@given(st.integers(0, 10**6))
def test_a_box_stays_on_its_object_in_any_crop_or_mirror_image(seed):
    torch.manual_seed(seed)
    maps = torch.zeros(1, 1, 40, 40)
    maps[..., 12:22, 10:20] = 1
    seen, boxes = cropped(maps, torch.tensor([[[10, 12, 20, 22], [0, 0, 0, 0]]]) / 40)
    rows, columns = (seen[0, 0] > 0.5).nonzero().T
    if boxes[0, 0].any():
        outline = torch.stack([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]).tolist()
        assert (40 * boxes[0, 0]).tolist() == pytest.approx(outline, abs=1)
    assert not boxes[0, 1].any()


def test_likeness_shows_an_outline_whatever_the_features_are():
    maps = torch.ones(1, CHANNELS, 8, 8)
    maps[..., 4:] = -1
    assert likeness(maps)[0, 0, 0, 1:].tolist() == pytest.approx([2, 2, 2, -6, 2, 2, 2])
    assert torch.allclose(likeness(maps), likeness(3 * maps * torch.randn(CHANNELS, 1, 1)), atol=1e-5)


def test_a_mirror_image_gets_the_mirrored_votes():
    voter, maps = Voter().eval(), torch.randn(1, CHANNELS, GRID, GRID)
    own, mirrored = (poll(voter, each).boxes.view(GRID, GRID, 4) for each in (maps, maps.flip(3)))
    assert torch.allclose(own[..., ::2], 1 - mirrored.flip(1)[..., [2, 0]], atol=1e-5)


def test_votes_for_one_object_merge_into_one_guess():
    guesses = merged(VOTES, 3)
    assert (box_iou(guesses.boxes[0, :2], torch.stack([LEFT, RIGHT])) > 0.97).all()
    assert guesses.trust[0].tolist() == pytest.approx([0.9, 0.5, 0])


def test_votes_from_a_window_return_to_the_image_unless_the_window_cuts_them():
    inside, at_the_border, cut = [0.2, 0.2, 0.6, 0.4], [0.8, 0, 1, 0.2], [0, 0.2, 0.3, 0.4]
    closer = Guesses(torch.tensor([[inside, at_the_border, cut]]), torch.ones(1, 3))
    boxes, trust = pooled(VOTES, closer, torch.tensor([0.5, 0, 1, 0.5]))
    assert boxes[0, -3].tolist() == pytest.approx([0.6, 0.1, 0.8, 0.2])
    assert (trust[0, -3:] > 0).tolist() == [True, True, False]
    assert torch.equal(trust[:, :-3], VOTES.trust)


def test_the_agent_is_sent_after_small_objects_however_doubtful():
    guesses = Guesses(torch.tensor([[[0, 0, 0.9, 0.9], [0.1, 0.1, 0.2, 0.2]]]), torch.tensor([[0.9, 0.1]]))
    assert small_ones(guesses).trust[0].tolist() == pytest.approx([0, 0.8])


def test_a_repeat_ranks_below_a_less_trusted_object():
    assert scored(torch.stack([LEFT + 0.02, RIGHT, LEFT]), VOTES).argsort(descending=True).tolist() == [2, 1, 0]
