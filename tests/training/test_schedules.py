import pytest
from hypothesis import given
from hypothesis import strategies as st

from rulesight.training.schedules import one_cycle


def test_the_rate_peaks_after_a_tenth_and_is_halved_midway_down() -> None:
    assert [one_cycle(step, 99) for step in (0, 4, 9, 54, 99)] == pytest.approx([0.1, 0.5, 1, 0.5, 0])


@given(st.integers(1, 500))
def test_every_step_of_a_stage_of_any_length_learns(steps: int) -> None:
    rates = [one_cycle(step, steps) for step in range(steps)]
    assert min(rates) > 0
    assert max(rates) == 1
