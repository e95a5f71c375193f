import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from rulesight.tasks.fewshot.dinov2.pixels import Likeness, blurred

quick = settings(max_examples=20, deadline=None, derandomize=True)
sides = st.integers(1, 20)


@quick
@given(sides, sides, st.integers(1, 9))
def test_the_blur_is_a_box_filter(height, width, radius):
    maps = np.random.default_rng(0).random((2, height, width))
    expected = ndimage.uniform_filter(maps, (1, 2 * radius + 1, 2 * radius + 1), mode="nearest")
    assert np.allclose(blurred(torch.from_numpy(maps), radius, rounds=1), expected)


@quick
@given(sides, sides, st.permutations(range(3)))
def test_votes_give_chances_and_favour_no_class_by_its_number(height, width, order):
    torch.manual_seed(0)
    likeness = Likeness(torch.rand(3, height, width), torch.randn(height // 7 + 1, width // 7 + 1, 4))
    chances = torch.randn(3, (height + 1) // 2, (width + 1) // 2).softmax(0)
    agreed = likeness.agreed(chances)
    assert torch.allclose(agreed.sum(0), torch.ones(height, width))
    assert torch.allclose(likeness.agreed(chances[order]), agreed[order], atol=1e-6)


def test_a_doubtful_patch_goes_with_its_colour_but_a_sure_one_stays():
    image, right = torch.zeros(3, 56, 112), torch.full((56, 112), 0.1)
    image[0, :, 56:], right[:, 56:] = 0.5, 0.9
    right[4:10, 10:16], right[40:46, 10:16] = 0.7, 0.99
    labels = Likeness(image, torch.ones(4, 8, 2)).agreed(torch.stack([1 - right, right])).argmax(0)
    expected = right > 0.8
    assert torch.equal(labels == 1, expected)
