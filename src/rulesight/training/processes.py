"""The device to compute on, and the processes that torchrun started. Without torchrun there is one."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Self, TypeVar

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor, distributed

from rulesight.errors import ConfigError, RulesightError


def pick_device(name: str) -> torch.device:
    """Return the device of this name. For "auto", that is the first of cuda, mps and cpu that this machine has."""
    if name == "cpu":
        return torch.device("cpu")
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if name == "auto":
        return torch.device(next(kind for kind in present if present[kind]))
    if name not in present:
        raise ConfigError(f"Unknown device {name!r}. Choose auto, cpu, cuda or mps.")
    if not present[name]:
        raise ConfigError(f"The device {name!r} is not available to this installation of torch. Use --device cpu.")
    return torch.device(name)


_LONGEST_WAIT = timedelta(hours=6)  # one process may read a large data set for much longer than another

T = TypeVar("T")


@dataclass(frozen=True)
class Processes:
    """This process's place among them. All must call each method that exchanges something, in the same order."""

    rank: int = 0
    count: int = 1
    local_rank: int = 0

    @classmethod
    def current(cls) -> Self:
        if not distributed.is_available() or not distributed.is_torchelastic_launched():
            return cls()
        return cls(*(int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK")))

    @property
    def is_main(self) -> bool:
        """Whether this is the one process that prints and writes."""
        return self.rank == 0

    @contextmanager
    def joined(self, device: torch.device) -> Iterator[None]:
        if self.count == 1 or distributed.is_initialized():
            yield
            return
        if device.type == "mps":
            raise ConfigError("Several processes cannot share the device 'mps'. Start one, or use --device cpu.")
        if device.type == "cuda":
            torch.cuda.set_device(self.local_rank)
        distributed.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo", timeout=_LONGEST_WAIT)
        try:
            yield
        finally:
            distributed.destroy_process_group()

    def share(self, items: Sequence[T]) -> Sequence[T]:
        """Give this process's items. None is repeated to even out the shares, so totals stay exact."""
        return items[self.rank :: self.count]

    def total(self, values: ArrayLike) -> NDArray[np.float64]:
        """Add up over the processes. Counts are exact up to 2^53."""
        summed = np.array(values, np.float64)
        if self.count > 1:
            distributed.all_reduce(torch.from_numpy(summed))
        return summed

    def mean(self, value: float) -> float:
        return value if self.count == 1 else float(self.total(value)) / self.count

    def any(self, flag: bool) -> bool:
        return flag if self.count == 1 else bool(self.total(flag))

    def gather(self, items: list[T]) -> list[T]:
        """Join the lists of all processes, in the order of their ranks."""
        if self.count == 1:
            return items
        lists: list[Any] = [None] * self.count
        distributed.all_gather_object(lists, items)
        return [item for each in lists for item in each]

    def average(self, tensors: Iterable[Tensor]) -> None:
        """Replace each tensor by its mean over the processes."""
        if self.count > 1:
            for tensor in tensors:
                packed = tensor.detach().contiguous()
                distributed.all_reduce(packed)
                tensor.detach().copy_(packed / self.count)

    def copy_from_main(self, tensors: Iterable[Tensor]) -> None:
        if self.count > 1:
            for tensor in tensors:
                packed = tensor.detach().contiguous()
                distributed.broadcast(packed, 0)
                tensor.detach().copy_(packed)

    def on_main(self, action: Callable[[], T]) -> T:
        """Act in the main process alone. All get its result or its error, so no other needs the run folder."""
        if self.count == 1:
            return action()
        outcome: list[Any] = [None]
        if self.is_main:
            try:
                outcome = [action()]
            except RulesightError as error:
                outcome = [error]
        distributed.broadcast_object_list(outcome, device=torch.device("cpu"))
        if isinstance(outcome[0], RulesightError):
            raise outcome[0]
        return outcome[0]
