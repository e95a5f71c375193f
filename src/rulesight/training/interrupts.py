"""Putting off Ctrl-C until the learner is between two steps, where its state is whole."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


@contextmanager
def deferred_interrupt() -> Iterator[threading.Event]:
    """Yield an event that the first Ctrl-C sets; the block's end then raises it. A second Ctrl-C acts at once."""
    requested = threading.Event()
    previous = signal.getsignal(signal.SIGINT)
    # Only the main thread may set a handler, and a handler of the caller's is theirs to keep.
    if threading.current_thread() is not threading.main_thread() or previous is not signal.default_int_handler:
        yield requested
        return

    def defer(number: int, frame: FrameType | None) -> None:
        signal.signal(signal.SIGINT, previous)
        requested.set()

    signal.signal(signal.SIGINT, defer)
    try:
        yield requested
    finally:
        signal.signal(signal.SIGINT, previous)
    if requested.is_set():
        raise KeyboardInterrupt
