import pytest
import torch

from rulesight.nn.unet import UNet


@pytest.mark.parametrize("sides", [(1, 1), (7, 33), (32, 32), (1, 9, 4), (8, 8, 8)])
def test_the_output_has_the_sides_of_the_input(sides):
    assert UNet(len(sides), 2, 3, (4, 4, 4)).eval()(torch.rand(1, 2, *sides)).shape == (1, 3, *sides)
