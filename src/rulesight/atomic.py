"""Writes that leave either the old file or the new one, never a part of one."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rulesight.errors import RunError

PARTIAL_PREFIX = ".partial-"


@contextmanager
def atomic_path(target: Path, durable: bool = True) -> Iterator[Path]:
    """Yield a temporary path to write to, and move it onto `target` when the block ends without an error.

    Args:
        target: The file to create or replace. Missing folders are made.
        durable: Wait for the disk, so that the file also survives a power cut. This takes milliseconds.

    Raises:
        RunError: The file cannot be written. The old one is then untouched.
    """
    # The suffix stays, because many writers choose their format by it.
    temporary = target.with_name(f"{PARTIAL_PREFIX}{secrets.token_hex(6)}{target.suffix}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        yield temporary
        if durable:
            _sync(temporary, os.O_RDWR)
        temporary.replace(target)
        if durable:
            with suppress(OSError):  # Windows cannot open a folder, and some network shares cannot sync one.
                _sync(target.parent, os.O_RDONLY)
    except OSError as error:
        raise RunError(f"Cannot write {target}: {error.strerror or error}.") from error
    finally:
        with suppress(OSError):
            temporary.unlink()


def write_atomically(target: Path, content: bytes) -> None:
    """Replace `target` by `content`, durably."""
    with atomic_path(target) as temporary:
        temporary.write_bytes(content)


def _sync(path: Path, mode: int) -> None:
    descriptor = os.open(path, mode)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
