import pytest
import torch

from rulesight.nn.unet import UNet


@pytest.mark.parametrize("sides", [(1, 1), (7, 33), (32, 32), (1, 9, 4), (8, 8, 8)])
def test_the_output_has_the_sides_of_the_input(sides):
    assert UNet(len(sides), 2, 3, (4, 4, 4)).eval()(torch.rand(1, 2, *sides)).shape == (1, 3, *sides)


@pytest.mark.parametrize("ndim", [2, 3])
def test_folding_the_norms_changes_no_prediction(ndim):
    torch.manual_seed(0)
    network, images = UNet(ndim, 2, 3, (4, 8, 8)), torch.randn(2, 2, *[19] * ndim)
    network(3 * images + 1)  # moves the running statistics
    folded = network.eval()(images)
    for block in network.modules():
        block.training = isinstance(block, torch.nn.Sequential)
    assert torch.allclose(network(images), folded, atol=1e-5)
