"""Copies of a network that lag behind it: targets that steady learning, and explorers that fill the replay."""

import copy
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Generic, TypeVar

import numpy as np
import torch
from torch import nn

from rulesight.rl.replay import Experience

M = TypeVar("M", bound=nn.Module)


def frozen_copy(network: M) -> M:
    """Start a target as a copy that takes no gradient of its own."""
    return copy.deepcopy(network).requires_grad_(False)


@torch.no_grad()
def follow(target: nn.Module, network: nn.Module, rate: float) -> None:
    """Move the target's weights a share `rate` of the way to the network's."""
    for old, new in zip(target.parameters(), network.parameters(), strict=True):
        old.lerp_(new, rate)


Policy = TypeVar("Policy", bound=nn.Module)
Problem = TypeVar("Problem")


class Collector(Generic[Policy, Problem]):
    """Gives one experience per call. `explore` must draw only from the generator that it is given.

    With threads, an experience answers the call made `threads` calls before, by the policy as it was then.
    Work under way enters no checkpoint, so only a run without threads resumes exactly.
    """

    def __init__(self, explore: Callable[[Policy, Problem, np.random.Generator], Experience], threads: int = 0) -> None:
        self._explore, self._threads = explore, threads
        self._pool = ThreadPoolExecutor(threads, thread_name_prefix="explorer") if threads else None
        self._pending: deque[Future[Experience]] = deque()

    def collect(self, policy: Policy, problem: Problem, rng: np.random.Generator) -> Experience:
        """Explore a problem. An error in a thread is raised here."""
        if self._pool is None:
            return self._explore(policy, problem, rng)
        # The next update changes the weights in place, while the threads still read them.
        snapshot = frozen_copy(policy)
        for own_rng in rng.spawn(self._threads + 1 - len(self._pending)):
            self._pending.append(self._pool.submit(self._explore, snapshot, problem, own_rng))
        return self._pending.popleft().result()

    def close(self) -> None:
        """Drop the work that has not begun, and wait for the threads to end."""
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)
        self._pending.clear()
