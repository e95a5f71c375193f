import copy

import torch
from hypothesis import given
from hypothesis import strategies as st

from rulesight.training.optimisers import Muon, orthogonalised


@given(st.integers(1, 12), st.integers(1, 12), st.floats(1e-3, 1e3), st.integers(0, 99))
def test_singular_values_come_near_1_and_singular_vectors_stay(rows, columns, scale, seed):
    left, _, right = torch.linalg.svd(torch.randn(rows, columns, generator=torch.Generator().manual_seed(seed)), False)
    values = scale * torch.logspace(0, -1.5, min(rows, columns))
    inner = left.T @ orthogonalised(left * values @ right) @ right.T
    assert (inner - torch.eye(len(values))).abs().max() < 0.35
    assert (inner - inner.diag().diag()).abs().max() < 1e-3


def test_a_convolution_is_fitted_and_a_restored_optimiser_takes_the_same_step():
    def optimiser_of(network):
        return Muon([network.weight], [network.bias], 0.05, 0, bf16=False)

    def step(network, optimiser):
        optimiser.zero_grad()
        (loss := (network(images) - wanted).square().mean()).backward()
        optimiser.step()
        return loss.item()

    torch.manual_seed(0)
    teacher, pupil, images = torch.nn.Conv2d(3, 4, 3), torch.nn.Conv2d(3, 4, 3), torch.randn(8, 3, 9, 9)
    wanted, optimiser = teacher(images).detach(), optimiser_of(pupil)
    losses = [step(pupil, optimiser) for _ in range(60)]
    assert losses[-1] < 0.02 * losses[0]
    restored = optimiser_of(twin := copy.deepcopy(pupil))
    restored.load_state_dict(copy.deepcopy(optimiser.state_dict()))
    step(pupil, optimiser), step(twin, restored)
    assert twin.weight.equal(pupil.weight)
