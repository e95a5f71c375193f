"""One writer for each folder. The system frees the lock of a killed process."""

import errno
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rulesight.errors import RunError

_HELD = errno.EAGAIN, errno.EWOULDBLOCK, errno.EACCES


@contextmanager
def lock(path: Path, busy: str) -> Iterator[None]:
    """Hold the file `path` within a `with` block. Raise a RunError that says `busy` if another has it.

    Some network shares grant no locks. Work goes on there without one, since it could not be done at all otherwise.
    """
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        try:
            _set(descriptor, held=True)
        except OSError as error:
            if error.errno in _HELD:
                raise RunError(busy) from None
        yield
    finally:
        with suppress(OSError):  # Closing is not enough while a forked process has the file open too.
            _set(descriptor, held=False)
        os.close(descriptor)


def _set(descriptor: int, *, held: bool) -> None:
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(descriptor, msvcrt.LK_NBLCK if held else msvcrt.LK_UNLCK, 1)
    else:
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB if held else fcntl.LOCK_UN)
