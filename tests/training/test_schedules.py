import pytest
from hypothesis import given
from hypothesis import strategies as st

from rulesight.training.optimisers import LOWEST_RATE, PLATEAU_WINDOW, Plateau, cosine_restarts, one_cycle


def test_the_rate_peaks_after_a_tenth_and_is_halved_midway_down() -> None:
    assert [one_cycle(step, 99) for step in (0, 4, 9, 54, 99)] == pytest.approx([0.1, 0.5, 1, 0.5, 0])


@given(st.integers(1, 500))
def test_every_step_of_a_stage_of_any_length_learns(steps: int) -> None:
    rates = [one_cycle(step, steps) for step in range(steps)]
    assert min(rates) > 0
    assert max(rates) == 1


@pytest.mark.parametrize("loss", [1.0, -1.0])
def test_a_flat_loss_lowers_the_rate_once_per_patience_down_to_the_floor(loss: float) -> None:
    plateau = Plateau(1.0, patience=3, factor=0.5)
    rates = [plateau.step(loss) for _ in range(200)]
    assert rates[PLATEAU_WINDOW - 1 :][:7] == [1, 1, 1, 0.5, 0.5, 0.5, 0.25]
    assert rates[-1] == LOWEST_RATE


def test_a_falling_loss_keeps_the_rate_despite_noise_and_gaps() -> None:
    plateau = Plateau(1.0, patience=5, factor=0.5)
    losses = [0.98**step * (1.5 if step % 2 else 0.5) if step % 31 else float("nan") for step in range(200)]
    assert {plateau.step(loss) for loss in losses} == {1}


def test_a_restored_plateau_goes_on_as_the_original_does() -> None:
    original, restored = Plateau(1.0, 7, 0.5), Plateau(1.0, 7, 0.5)
    for step in range(70):
        original.step(step)
    restored.load_state_dict(original.state_dict())
    assert [restored.step(70) for _ in range(20)] == [original.step(70) for _ in range(20)]


def test_restarts_grow_longer_and_lower():
    rates = [cosine_restarts(step, length=6, warm_up=2, growth=1.5, decay=0.5) for step in range(17)]
    assert [rates[step] for step in (0, 1, 2, 4, 6, 8, 11, 14, 16)] == pytest.approx(
        [0, 0.5, 1, 0.5, 0, 0.5, 0.25, 0, 0.25]
    )
