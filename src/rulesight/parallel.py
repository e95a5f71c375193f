"""One function over many items: in this process, in a pool of processes, or on a Dask cluster."""

import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from itertools import islice
from typing import Any, Self, TypeVar

from rulesight.errors import ConfigError, RunError
from rulesight.extras import require

Item = TypeVar("Item")
Result = TypeVar("Result")

_CLUSTER_BACKLOG = 512  # items sent ahead, enough to keep a large cluster busy
_LONGEST_WAIT = 60  # seconds in which a cluster has no worker
_MOST_ON_WINDOWS = 61  # ProcessPoolExecutor refuses more


class Died:
    """Stands for the result of an item that killed its worker, again and again."""


class Workers:
    """Works in this process. Functions, items and results for the subclasses must be picklable."""

    count = 1  # the items that are worked on at once

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result | Died]:
        """Give the results in the order of the items, and raise the function's errors."""
        return map(function, items)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        pass


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _start_process(prepare: Callable[[], None]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent hears Ctrl-C too, and lets running items finish.
    threading.Thread(target=_end_with_parent, daemon=True).start()
    prepare()


class ProcessPool(Workers):
    """A pool on this machine, in each process of which `prepare` runs first."""

    def __init__(self, count: int, prepare: Callable[[], None]) -> None:
        self.count = min(count, _MOST_ON_WINDOWS) if sys.platform == "win32" else count
        self._prepare = prepare
        self._pool = self._new_pool()

    def _new_pool(self) -> ProcessPoolExecutor:
        return ProcessPoolExecutor(self.count, initializer=_start_process, initargs=(self._prepare,))

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result | Died]:
        remaining, waiting, futures = iter(items), deque[Item](), deque[Any]()
        while True:
            waiting.extend(islice(remaining, 4 * self.count - len(waiting)))
            if not waiting:
                return
            try:
                futures.extend([self._pool.submit(function, item) for item in islice(waiting, len(futures), None)])
                result = futures.popleft().result()
            except BrokenProcessPool:
                futures.clear()
                result = self._alone(function, waiting[0])
            waiting.popleft()
            yield result

    def _alone(self, function: Callable[[Item], Result], item: Item) -> Result | Died:
        """A death fails all the pool's items. Only by running one alone can we tell whether it is to blame."""
        self._restart()
        try:
            return self._pool.submit(function, item).result()
        except BrokenProcessPool:
            self._restart()
            return Died()

    def _restart(self) -> None:
        self._pool.shutdown()
        self._pool = self._new_pool()

    def __exit__(self, *exception: object) -> None:
        self._pool.shutdown(cancel_futures=True)


class Cluster(Workers):
    """The workers of a Dask scheduler, which itself repeats the items of a worker that dies."""

    count = 64  # a guess, as a cluster grows and shrinks

    def __init__(self, address: str) -> None:
        require("--scheduler", "cluster", "distributed")
        import distributed

        try:
            self._client = distributed.Client(address, timeout=10, set_as_default=False)
        except (OSError, ValueError) as error:
            raise ConfigError(f"No Dask scheduler answers at {address} ({error}). Check the address.") from None
        self._address, self._killed = address, distributed.KilledWorker

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result | Died]:
        remaining, futures = iter(items), deque[Any]()
        while True:
            # Files change between calls, so no result may be reused.
            calls = [pickle.dumps((function, item)) for item in islice(remaining, _CLUSTER_BACKLOG - len(futures))]
            if not calls and not futures:
                return
            try:
                futures.extend(self._client.submit(_call, call, pure=False) for call in calls)
                yield self._result(futures.popleft())
            except self._killed:
                yield Died()
            except Exception as error:  # Dask tells of a lost scheduler by errors of several types.
                if self._client.status == "running" and not isinstance(error, CancelledError):
                    raise
                raise RunError(f"The Dask scheduler at {self._address} has stopped.") from None

    def _result(self, future: Any) -> Any:
        """Wait as long as the work takes, but not for workers that never come."""
        last_seen = time.monotonic()
        while not future.done():
            with suppress(TimeoutError):
                future.exception(timeout=1)
                break
            if self._client.status == "running" and self._client.nthreads():
                last_seen = time.monotonic()
            elif time.monotonic() - last_seen > _LONGEST_WAIT:
                raise RunError(f"The Dask scheduler at {self._address} has had no worker for {_LONGEST_WAIT} seconds.")
        return future.result()

    def __exit__(self, *exception: object) -> None:
        self._client.close()


def _call(pickled: bytes) -> Any:
    """Unpack a call only on its worker. Dask would otherwise unpack it on the scheduler too, and load the model."""
    function, item = pickle.loads(pickled)
    return function(item)
