"""Named arrays in a safetensors file, read and written without torch. The format has no checksum, so we add one."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from rulesight.atomic import write_atomically
from rulesight.errors import RunError

Arrays = dict[str, NDArray[Any]]


def read_arrays(path: Path) -> Arrays:
    with _opened(path) as file:
        arrays = {name: file.get_tensor(name) for name in sorted(file.offset_keys())}
        if (file.metadata() or {}).get("sha256") != _checksum(arrays):
            raise _damaged(path)
    return arrays


def read_metadata(path: Path) -> dict[str, str]:
    with _opened(path) as file:
        return file.metadata() or {}


def write_arrays(path: Path, arrays: Arrays, metadata: Mapping[str, str] | None = None) -> None:
    arrays = {name: np.asarray(values, order="C") for name, values in arrays.items()}  # Others would be scrambled.
    # `save_file` would make the file private, and report a full disk as an error of its own.
    write_atomically(path, safetensors.numpy.save(arrays, metadata={**(metadata or {}), "sha256": _checksum(arrays)}))


def _checksum(arrays: Arrays) -> str:
    digest = hashlib.sha256()
    for name, values in sorted(arrays.items()):
        digest.update(f"{name} torch.{values.dtype} {list(values.shape)}\n".encode())
        digest.update(values.ravel().data)
    return digest.hexdigest()


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with safe_open(path, framework="np") as file:
            yield file
    except OSError as error:
        raise RunError(f"Cannot read {path}: {error.strerror or error}.") from None
    except (SafetensorError, TypeError):  # the second for a type that NumPy lacks, which we never write
        raise _damaged(path) from None


def _damaged(path: Path) -> RunError:
    return RunError(f"{path} is damaged. Copy it again, or repeat the training command with --resume to rewrite it.")
