"""A Level 5 store: a Zarr 2 folder of record arrays, which the zarr library no longer opens. It is read lazily.

One scene of a store in memory: which of its rows are samples, and where their tracks run.
"""

import json
from collections.abc import Iterable
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rulesight.errors import InputError
from rulesight.extras import require
from rulesight.metrics.trajectories import Floats
from rulesight.tasks.forecast.cases import turned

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


Rows = NDArray[np.intp]

LEAST_PAST = LEAST_SCORED_FUTURE = 10
_AGENT_LABELS = slice(3, 16)  # from car to animal
_FARTHEST, _SHARPEST_TURN, _LEAST_AREA, _AREA_RATIO = 50, np.radians(30), 0.01, 1.1
_EGO_SIDES = 4.87, 1.85
_CORNERS = np.array([(-1, -1), (-1, 1), (1, 1), (1, -1)]) / 2


class Boxes(NamedTuple):
    """The outlines of the kept agents and of the ego car, in the order of their frames."""

    corners: Floats  # (N, 4, 2)
    frames: Rows
    tracks: Rows  # as in `Scene.tracks`, and -1 for the ego car
    starts: Rows  # of each frame, and the end


def wrapped(angles: Floats) -> Floats:
    return (angles + np.pi) % (2 * np.pi) - np.pi


class Scene:
    """Rows and frames count from the scene's start."""

    def __init__(self, store: Store, index: int) -> None:
        self.name, self.record = f"{store.path.name}/{index}", store.scenes.read(index, index + 1)
        self.frames = store.frames.read(*self.record["frame_index_interval"][0].tolist())
        self._damaged = f"Scene {index} of {store.path} {{}}. Copy the store again."
        self.first_row, self.row_starts, self.agents = self._part(store.agents, "agent_index_interval")
        self.face_starts, self.faces = np.zeros(len(self.frames) + 1, np.intp), None
        if store.faces is not None:
            _, self.face_starts, self.faces = self._part(store.faces, "traffic_light_faces_index_interval")
        self.centroids, self.yaws = np.array(self.agents["centroid"]), self.agents["yaw"].astype(np.float64)
        for values in self.centroids, self.yaws, self.agents["extent"], self.frames["ego_translation"]:
            if not np.isfinite(values).all():
                raise InputError(self._damaged.format("has a position, heading or size that is not finite"))
        self.frame_of = np.repeat(np.arange(len(self.frames)), np.diff(self.row_starts))
        self.tracks = np.unique(self.agents["track_id"], return_inverse=True)[1]
        self.kept = self.agents["label_probabilities"][:, _AGENT_LABELS].sum(1) > 0.5
        self._order = np.argsort(self.tracks, kind="stable")
        self._keys = (self.tracks * len(self.frames) + self.frame_of)[self._order]

    def _part(self, array: Array, field: str) -> tuple[int, Rows, Records]:
        starts, stops = self.frames[field].T
        if not len(starts) or (stops < starts).any() or (starts[1:] != stops[:-1]).any():
            raise InputError(self._damaged.format(f"has no frames, or gaps in its {field}"))
        return int(starts[0]), np.append(starts, stops[-1]) - starts[0], array.read(int(starts[0]), int(stops[-1]))

    @cached_property
    def runs(self) -> Rows:
        """Count (N, 2) the rows before and after each in its stretch of steady detections near the ego car."""
        is_near = np.hypot(*(self.centroids - self.frames["ego_translation"][self.frame_of, :2]).T) < _FARTHEST
        rows = self._order[(self.kept & is_near)[self._order]]
        areas = self.agents["extent"][rows, :2].prod(1)
        smaller, larger = np.minimum(areas[:-1], areas[1:]), np.maximum(areas[:-1], areas[1:])
        continues = (np.diff(self.tracks[rows]) == 0) & (np.diff(self.frame_of[rows]) == 1)
        continues &= abs(wrapped(np.diff(self.yaws[rows]))) < _SHARPEST_TURN
        continues &= (smaller >= _LEAST_AREA) & (larger / smaller.clip(_LEAST_AREA) < _AREA_RATIO)
        lengths = np.diff(np.flatnonzero(np.r_[True, ~continues, True])) * (len(rows) > 0)
        before = np.arange(len(rows)) - np.repeat(lengths.cumsum() - lengths, lengths)
        counts = np.zeros((len(self.agents), 2), np.intp)
        counts[rows] = np.stack([before, np.repeat(lengths, lengths) - 1 - before], 1)
        return counts

    @property
    def valid_rows(self) -> Rows:
        return np.flatnonzero((self.runs[:, 0] >= LEAST_PAST) & (self.runs[:, 1] >= 1))

    def scored_rows(self, frames: int) -> Rows:
        """Give the rows that are scored if the scene is chopped to so many frames."""
        if len(self.frames) <= frames:
            raise InputError(
                f"The scene {self.name} has {len(self.frames)} frames, too few to chop at {frames}. "
                "Chop earlier, or in training leave out --val."
            )
        return np.flatnonzero((self.frame_of == frames - 1) & (self.runs[:, 1] >= LEAST_SCORED_FUTURE))

    def follow(self, rows: Rows, offsets: Rows) -> tuple[Floats, Floats]:
        """Give the world positions (N, T, 2) and yaws (N, T) of the rows' tracks, so many frames on, or NaN."""
        frames = self.frame_of[rows, None] + offsets
        keys = self.tracks[rows, None] * len(self.frames) + frames
        places = np.searchsorted(self._keys, keys).clip(max=len(self._keys) - 1)
        found, is_known = (
            self._order[places],
            (self._keys[places] == keys) & (frames >= 0) & (frames < len(self.frames)),
        )
        return np.where(is_known[..., None], self.centroids[found], np.nan), np.where(
            is_known, self.yaws[found], np.nan
        )

    def in_agent_frame(self, rows: Rows, offsets: Rows) -> tuple[Floats, Floats]:
        """Like `follow`, with x forward and y to the left of each row's agent."""
        (positions, yaws), own = self.follow(rows, offsets), self.yaws[rows]
        return turned(positions - self.centroids[rows, None], -own), wrapped(yaws - own[:, None])

    @cached_property
    def boxes(self) -> Boxes:
        kept, count, rotations = self.kept, len(self.frames), self.frames["ego_rotation"]
        centres = np.vstack([self.centroids[kept], self.frames["ego_translation"][:, :2]])
        sides = np.vstack([self.agents["extent"][kept, :2], np.tile(_EGO_SIDES, (count, 1))])
        yaws = np.append(self.yaws[kept], np.arctan2(rotations[:, 1, 0], rotations[:, 0, 0]))
        frames, tracks = np.append(self.frame_of[kept], np.arange(count)), np.append(self.tracks[kept], [-1] * count)
        corners = turned(_CORNERS * sides[:, None], yaws) + centres[:, None]
        order = np.argsort(frames, kind="stable")
        return Boxes(corners[order], frames[order], tracks[order], np.searchsorted(frames[order], np.arange(count + 1)))

    def active_faces(self, frame: int) -> list[str]:
        if self.faces is None:
            return []
        faces = self.faces[self.face_starts[frame] : self.face_starts[frame + 1]]
        return faces["face_id"][faces["traffic_light_face_status"][:, 0] > 0].tolist()
