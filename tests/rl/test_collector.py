import threading
from contextlib import closing

import numpy as np
import pytest
import torch
from torch import nn

from rulesight.rl.collector import Collector


def explorers():
    return [thread for thread in threading.enumerate() if thread.name.startswith("explorer")]


def test_without_threads_the_answer_is_to_this_call_and_repeats():
    collector = Collector(lambda policy, problem, rng: (problem, rng.random(), threading.current_thread()))
    answer = collector.collect(nn.Identity(), 7, np.random.default_rng(0))
    assert answer == (7, np.random.default_rng(0).random(), threading.current_thread())


def test_a_thread_reads_the_policy_as_it_was_when_asked():
    updated = threading.Event()

    def explore(policy, problem, rng):
        if problem == "late":
            assert updated.wait(10)
        return problem, policy.bias.item()

    policy, rng = nn.Linear(1, 1), np.random.default_rng(0)
    nn.init.zeros_(policy.bias)
    with closing(Collector(explore, threads=1)) as collector:
        collector.collect(policy, "first", rng)
        collector.collect(policy, "late", rng)
        with torch.no_grad():
            policy.bias += 1
        updated.set()
        assert [collector.collect(policy, "next", rng) for _ in range(2)] == [("late", 0), ("next", 1)]


def test_threads_draw_different_numbers():
    rng = np.random.default_rng(0)
    with closing(Collector(lambda policy, problem, rng: rng.random(), threads=3)) as collector:
        assert len({collector.collect(nn.Identity(), 0, rng) for _ in range(8)}) == 8
        assert explorers()
    assert not explorers()


def test_an_error_in_a_thread_reaches_the_caller_and_the_threads_end():
    with pytest.raises(ZeroDivisionError), closing(Collector(lambda policy, problem, rng: 1 / problem, 2)) as collector:
        collector.collect(nn.Identity(), 0, np.random.default_rng(0))
    assert not explorers()
