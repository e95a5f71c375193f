"""The checksum of a weights file, whose format does not notice changed bytes, and reading such a file without torch."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from rulesight.errors import RunError


def checksum(weights: Iterable[tuple[str, str, Sequence[int], memoryview]]) -> str:
    """Take the name, torch's name of the type, the shape and the bytes of each array, in the order of the names."""
    digest = hashlib.sha256()
    for name, kind, shape, content in weights:
        digest.update(f"{name} {kind} {list(shape)}\n".encode())
        digest.update(content)
    return digest.hexdigest()


@contextmanager
def opened(path: Path, framework: str) -> Iterator[Any]:
    try:
        with safe_open(path, framework=framework) as file:
            yield file
    except OSError as error:
        raise RunError(f"Cannot read {path}: {error.strerror or error}.") from None
    except SafetensorError:
        raise _damaged(path) from None


def verify(file: Any, path: Path, found: str) -> None:
    if (file.metadata() or {}).get("sha256") != found:
        raise _damaged(path)


def _damaged(path: Path) -> RunError:
    return RunError(f"{path} is damaged. Copy it again, or repeat the training command with --resume to rewrite it.")


def read_arrays(path: Path) -> dict[str, NDArray[Any]]:
    with opened(path, "np") as file:
        arrays = {name: file.get_tensor(name) for name in sorted(file.offset_keys())}
        verify(file, path, checksum((name, f"torch.{a.dtype}", a.shape, a.ravel().data) for name, a in arrays.items()))
    return arrays
