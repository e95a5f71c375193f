"""How many threads compute, and how they wait for each other."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from rulesight.errors import ConfigError

_MOST_BY_DEFAULT = 8  # our networks are too small to keep more busy
_chosen: int | None = None


def wait_passively() -> None:
    """Have torch's threads sleep while they wait. It takes effect only before torch is imported.

    They would otherwise spin, and on a busy machine take the core from the very thread that they wait for.
    """
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")


def usable_cores() -> int:
    """Give the number that the user chose, or else that of the physical cores that this process may use."""
    import psutil

    if _chosen:
        return _chosen
    if (stated := os.environ.get("OMP_NUM_THREADS", "")).isdecimal() and int(stated):
        return int(stated)
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(psutil.cpu_count(logical=False) or allowed, allowed)


def thread_count() -> int:
    """Give the number of threads for one network."""
    torch = sys.modules.get("torch")  # A program may have lowered its threads itself.
    return _chosen or min(usable_cores(), torch.get_num_threads() if torch else _MOST_BY_DEFAULT, _MOST_BY_DEFAULT)


@contextmanager
def using_threads(count: int | None) -> Iterator[None]:
    """Compute on `count` threads, or on the default number, within a `with` block. Import torch first, if at all."""
    from threadpoolctl import threadpool_limits

    global _chosen
    if count is not None and count < 1:
        raise ConfigError(f"Give at least 1 thread, not {count}.")
    torch = sys.modules.get("torch")
    before = _chosen, torch and torch.get_num_threads()
    _chosen = count or _chosen
    try:
        if torch:
            torch.set_num_threads(thread_count())
        # NumPy's matrices are small here, and its threads spin too.
        with threadpool_limits(1, "blas"):
            yield
    finally:
        _chosen = before[0]
        if torch:
            torch.set_num_threads(before[1])


def keep_to_one_thread() -> None:
    """Prepare one of a pool's processes, which share the cores among themselves."""
    global _chosen
    _chosen = 1
    os.environ["OMP_NUM_THREADS"] = "1"  # for a torch that is still to be imported
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)
