"""A Level 5 store: a Zarr 2 folder of record arrays, which the zarr library no longer opens. It is read lazily."""

import json
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rulesight.errors import InputError
from rulesight.extras import require

Records = NDArray[Any]

FIELDS = {
    "scenes": ("frame_index_interval",),
    "frames": ("timestamp", "agent_index_interval", "ego_translation", "ego_rotation"),
    "agents": ("centroid", "extent", "yaw", "track_id", "label_probabilities"),
    "traffic_light_faces": ("face_id", "traffic_light_face_status"),
}
_CODECS = "blosc", "zstd", "lz4", "zlib", "gzip"  # numcodecs has others, and one of them unpickles
_MAX_BYTES = 2**29  # of one chunk, or of one scene's rows
_CACHED_CHUNKS = 4


def is_store(path: Path) -> bool:
    return path.is_dir() and (path.suffix.lower() == ".zarr" or (path / "scenes" / ".zarray").exists())


def require_level5() -> None:
    require("A Level 5 store", "level5", "numcodecs", "cv2", "google.protobuf")


class Array:
    """One array of records. Only the last few chunks that were read stay in memory."""

    def __init__(self, folder: Path) -> None:
        import numcodecs

        self.folder, self._chunk = folder, lru_cache(_CACHED_CHUNKS)(self._read_chunk)
        try:
            self.header = header = json.loads((folder / ".zarray").read_bytes())
            self.dtype = np.dtype([(name, kind, *map(tuple, shape)) for name, kind, *shape in header["dtype"]])
            (self._length,), (self._rows,) = map(int, header["shape"]), map(int, header["chunks"])
            compressor = header["compressor"]
            if header.get("filters") or self.dtype.hasobject or (compressor and compressor["id"] not in _CODECS):
                raise ValueError("it has filters, objects or an unknown compressor")
            if not 0 < self._rows * self.dtype.itemsize <= _MAX_BYTES or self._length < 0:
                raise ValueError("a chunk must hold from 1 row to 512 MiB")
            if missing := [name for name in FIELDS[folder.name] if name not in (self.dtype.names or ())]:
                raise ValueError(f"it lacks the field {missing[0]}")
            self.codec = compressor and numcodecs.get_codec(compressor)
        except OSError as error:
            raise InputError(f"Cannot read {folder / '.zarray'}: {error.strerror}. Give a Level 5 store.") from None
        except (ValueError, TypeError, KeyError, RecursionError) as error:
            raise InputError(f"{folder / '.zarray'} is no array of a Level 5 store ({error}). Copy it again.") from None

    def __len__(self) -> int:
        return self._length

    def read(self, start: int, stop: int) -> Records:
        if not 0 <= start <= stop <= len(self):
            raise InputError(
                f"{self.folder} has {len(self):,} rows, not rows {start:,} to {stop:,}. Copy the store again."
            )
        if (stop - start) * self.dtype.itemsize > _MAX_BYTES:
            raise InputError(f"{self.folder} has a scene of over 512 MiB, the limit. Split it into shorter scenes.")
        records = np.empty(stop - start, self.dtype)
        for index in range(start // self._rows, -(-stop // self._rows)):
            first = index * self._rows
            low, high = max(start, first), min(stop, first + self._rows)
            # Copied as records, each field would be copied alone.
            records[low - start : high - start].view(np.uint8)[:] = self._chunk(index)[low - first : high - first].view(
                np.uint8
            )
        return records

    def _read_chunk(self, index: int) -> Records:
        path, records = self.folder / str(index), np.zeros(self._rows, self.dtype)
        try:
            content = path.read_bytes()
            # Blosc trusts the sizes in its header, and would read past the end of a truncated file.
            is_blosc = self.codec and self.codec.codec_id == "blosc"
            if is_blosc and np.frombuffer(content[:16], "<u4")[1::2].tolist() != [records.nbytes, len(content)]:
                raise ValueError
            return np.frombuffer(self.codec.decode(content) if self.codec else content, self.dtype).reshape(self._rows)
        except FileNotFoundError:
            return records  # Zarr writes no file for a chunk of zeros
        except Exception as error:  # the decoders raise errors of many types
            raise InputError(f"The chunk {path} is damaged or cannot be read. Copy it again.") from error

    def write_like(self, folder: Path, parts: Iterable[Records]) -> None:
        """Write other rows as an array in this one's format."""
        folder.mkdir(parents=True)
        chunk, length = np.zeros(self._rows, self.dtype), 0

        def flush() -> None:
            content = chunk.tobytes()
            (folder / str((length - 1) // self._rows)).write_bytes(
                self.codec.encode(content) if self.codec else content
            )
            chunk[:] = 0

        for part in parts:
            while len(part):
                taken, part = np.split(part, [self._rows - (filled := length % self._rows)])
                chunk[filled : filled + len(taken)], length = taken, length + len(taken)
                if length % self._rows == 0:
                    flush()
        if length % self._rows:
            flush()
        (folder / ".zarray").write_text(json.dumps(self.header | {"shape": [length]}, indent=1))


class Store:
    """Format 1 has no traffic lights, and `faces` is then None."""

    def __init__(self, path: Path) -> None:
        require_level5()
        self.path = path
        self.scenes, self.frames, self.agents = (Array(path / name) for name in ("scenes", "frames", "agents"))
        has_lights = "traffic_light_faces_index_interval" in (self.frames.dtype.names or ())
        self.faces = Array(path / "traffic_light_faces") if has_lights else None

    def __len__(self) -> int:
        return len(self.scenes)
