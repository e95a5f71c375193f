"""Work that is kept for `--resume`: measured pieces, and what was inferred for a whole batch.

A file is a line of JSON and compressed arrays. Unlike a pickle, it runs no code when a stranger's folder is resumed.
"""

import hashlib
import json
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

import imagecodecs
import numpy as np

from rulesight.atomic import atomic_path
from rulesight.runs.results import PARTS, WAITING
from rulesight.tasks.segment.settings import PredictOptions

T = TypeVar("T")

_OUR_MODULES = "rulesight.tasks.segment."


def _field_names(record: Any) -> list[str]:
    """Take a dataclass or a named tuple. Anything else has none."""
    return [each.name for each in fields(record)] if is_dataclass(record) else list(getattr(record, "_fields", ()))


def _encoded(value: Any, arrays: dict[int, tuple[int, Any]]) -> Any:
    """Give `value` as JSON holds it. Its arrays are collected, each once."""
    if isinstance(value, np.ndarray):
        if value.dtype == object:
            return {"objects": _encoded(value.tolist(), arrays)}
        return {"array": arrays.setdefault(id(value), (len(arrays), value))[0]}
    if names := _field_names(value):
        parts = {name: _encoded(getattr(value, name), arrays) for name in names}
        return {"class": [type(value).__module__, type(value).__name__, parts]}
    if isinstance(value, dict):
        return {"dict": [[key, _encoded(each, arrays)] for key, each in value.items()]}
    if isinstance(value, slice):
        return {"slice": _encoded([value.start, value.stop], arrays)}
    if isinstance(value, list | tuple):
        items = [_encoded(each, arrays) for each in value]
        return items if isinstance(value, list) else {"tuple": items}
    return value.item() if isinstance(value, np.generic) else value


def _decoded(value: Any, arrays: list[Any]) -> Any:
    match value:
        case list():
            return [_decoded(each, arrays) for each in value]
        case {"array": index}:
            return arrays[index]
        case {"objects": items}:
            return np.array(items, object)
        case {"dict": pairs}:
            return {key: _decoded(each, arrays) for key, each in pairs}
        case {"slice": ends}:
            return slice(*ends)
        case {"tuple": items}:
            return tuple(_decoded(items, arrays))
        case {"class": [module, name, parts]}:
            kind: Any = getattr(import_module(module), name) if module.startswith(_OUR_MODULES) else None
            if not (isinstance(kind, type) and kind.__module__ == module and _field_names(kind)):
                raise TypeError(name)
            return kind(**{key: _decoded(each, arrays) for key, each in parts.items()})
    return value


def _serialised(value: Any) -> list[bytes]:
    found: dict[int, tuple[int, Any]] = {}
    tree, arrays = _encoded(value, found), [array for _, array in found.values()]
    blocks = [bytes(imagecodecs.zstd_encode(each.ravel().view(np.uint8), level=1)) for each in arrays]
    layout = [(each.dtype.str, each.shape, len(block)) for each, block in zip(arrays, blocks, strict=True)]
    return [json.dumps([tree, layout]).encode() + b"\n", *blocks]


def write_stored(path: Path, value: Any) -> None:
    """Take arrays, our dataclasses and named tuples, and plain values, nested in any way."""
    # Nothing waits for the disk: what a power cut damages cannot be read, and is done again.
    with atomic_path(path, durable=False) as temporary, temporary.open("wb") as file:
        file.writelines(_serialised(value))


def read_stored(path: Path) -> Any:
    """Give what `write_stored` took, or None if the file is missing or damaged."""
    try:
        with path.open("rb") as file:
            tree, layout = json.loads(file.readline())
            arrays = [
                np.frombuffer(imagecodecs.zstd_decode(file.read(size)), dtype).reshape(shape).copy()
                for dtype, shape, size in layout
            ]
        return _decoded(tree, arrays)
    except (OSError, ValueError, LookupError, TypeError, AttributeError, ImportError, RuntimeError):
        return None


def digest(*causes: Any) -> str:
    """Give a short name to values whose `repr` says all about them."""
    return hashlib.sha256(ascii(causes).encode()).hexdigest()[:24]


def digest_of_stored(value: Any) -> str:
    return hashlib.sha256(b"".join(_serialised(value))).hexdigest()[:24]


class Inferences:
    """What is inferred from a whole batch. A resumed batch keeps it, so that new images change no earlier result."""

    def __init__(self, out: Path | None = None, options: PredictOptions | None = None) -> None:
        self._earlier = None
        if out is not None and options is not None and options.resume:
            self._earlier = out / WAITING if (out / WAITING).exists() else out
        self._new: dict[Path, Any] = {}

    def get(self, name: str, causes: Any, infer: Callable[[], T], is_final: Callable[[T], Any] = lambda _: True) -> T:
        """Give the stored value for these `causes`, which are settings, or else infer it. None is not stored."""
        path = Path(PARTS, f"{name}-{digest(causes)}.inferred")
        if self._earlier and (stored := read_stored(self._earlier / path)) is not None:
            return stored
        if (value := infer()) is not None and not (isinstance(value, dict) and not value) and is_final(value):
            self._new[path] = value
        return value

    def store(self, place: Path) -> None:
        for path, value in self._new.items():
            write_stored(place / path, value)
