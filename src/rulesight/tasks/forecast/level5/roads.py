"""The semantic map: lanes, crosswalks and the colours of traffic lights, in the store's world coordinates."""

import json
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from rulesight.errors import InputError
from rulesight.metrics.trajectories import Floats

LANE_POINTS = 20  # on each boundary
RED, YELLOW, GREEN, UNLIT = range(4)  # of several lights on one lane, the first in this order wins
_FACE_FIELDS = {RED: (11, 30, 32, 38, 41), YELLOW: (12, 36, 37, 39, 42), GREEN: (13, 31, 33, 40, 43)}
_EARTH_RADIUS, _ECCENTRICITY_SQUARED = 6378137, 0.00669437999014  # WGS 84
_MAX_BYTES = 2**30

# The fields that we read, as name: (number, type). A type in brackets repeats.
_SCHEMA: dict[str, dict[str, tuple[int, str]]] = {
    "Map": {"elements": (2, "[Element]")},
    "Element": {"id": (1, "Id"), "body": (2, "Body")},
    "Id": {"text": (1, "bytes")},
    "Body": {"lane": (3, "Lane"), "control": (4, "Control")},
    "Lane": {"frame": (2, "Frame"), "left": (3, "Line"), "right": (4, "Line"), "controls": (8, "[Id]")},
    "Line": {"x": (1, "[sint32]"), "y": (2, "[sint32]"), "z": (3, "[sint32]")},
    "Control": {
        **{"frame": (2, "Frame"), "x": (3, "[sint32]"), "y": (4, "[sint32]"), "z": (5, "[sint32]")},
        **{f"face_{number}": (number, "bytes") for numbers in _FACE_FIELDS.values() for number in numbers},
        "crosswalk": (16, "bytes"),
    },
    "Frame": {"origin": (1, "Place")},
    "Place": {"latitude": (1, "sfixed32"), "longitude": (2, "sfixed32")},
}


@cache
def map_message() -> Any:
    """Build the protobuf class of a map. In proto2, even an empty field is known to be present."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    file, kinds = (
        descriptor_pb2.FileDescriptorProto(name="map.proto", syntax="proto2"),
        descriptor_pb2.FieldDescriptorProto,
    )
    for message, fields in _SCHEMA.items():
        described = file.message_type.add(name=message)
        for name, (number, written) in fields.items():
            kind, label = written.strip("[]"), "LABEL_REPEATED" if "[" in written else "LABEL_OPTIONAL"
            typed = {"type_name": f".{kind}"} if kind in _SCHEMA else {"type": getattr(kinds, f"TYPE_{kind.upper()}")}
            described.field.add(name=name, number=number, label=label, **typed)
    (pool := descriptor_pool.DescriptorPool()).Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Map"))


@dataclass(frozen=True)
class Roads:
    """Bounds are (N, 4): the least x and y, and the greatest."""

    lanes: Floats = field(default_factory=lambda: np.zeros((0, 2 * LANE_POINTS, 2)))  # left, then right reversed
    lane_bounds: Floats = field(default_factory=lambda: np.zeros((0, 4)))
    crosswalks: list[Floats] = field(default_factory=list)
    crosswalk_bounds: Floats = field(default_factory=lambda: np.zeros((0, 4)))
    lights: dict[str, tuple[int, list[int]]] = field(default_factory=dict)  # by face: its colour and its lanes


def read_roads(path: Path | None, meta: Path | None = None) -> Roads:
    if path is None:
        return Roads()
    from google.protobuf.message import DecodeError

    lanes: list[Any] = []
    outlines, crosswalks, colours, controlled = [], [], {}, defaultdict(list)
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise InputError(f"{path} is larger than 1 GiB, the limit for a map. Give a part of it.")
        elements, world_from_ecef = map_message().FromString(path.read_bytes()).elements, _world_from_ecef(path, meta)
        if not elements:
            raise ValueError
        for element in elements:
            lane, control = element.body.lane, element.body.control
            if lane.left.x and lane.right.x:
                left, right = (in_world(line, lane.frame, world_from_ecef) for line in (lane.left, lane.right))
                for face in lane.controls:
                    controlled[face.text.decode()].append(len(lanes))
                lanes.append(np.vstack([_resampled(left), _resampled(right)[::-1]]))
                outlines.append(np.vstack([left, right])[:, :2])
            if control.HasField("crosswalk") and control.x:
                crosswalks.append(in_world(control, control.frame, world_from_ecef)[:, :2])
            for colour, numbers in _FACE_FIELDS.items():
                if any(control.HasField(f"face_{number}") for number in numbers):
                    colours[element.id.text.decode()] = colour
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (DecodeError, ValueError):
        raise InputError(f"{path} is damaged, or is no Level 5 map. Give --map the semantic map's .pb file.") from None
    lights = {face: (colour, controlled[face]) for face, colour in colours.items()}
    return Roads(
        np.reshape(lanes, (-1, 2 * LANE_POINTS, 2)), _bounds(outlines), crosswalks, _bounds(crosswalks), lights
    )


def in_world(line: Any, frame: Any, world_from_ecef: Floats) -> Floats:
    """Turn steps in centimetres east, north and up from a frame's origin into world points (N, 3)."""
    angles = np.radians([frame.origin.latitude, frame.origin.longitude]) / 1e7
    (sin_f, sin_l), (cos_f, cos_l) = np.sin(angles), np.cos(angles)
    axes = np.array(
        [(-sin_l, cos_l, 0), (-sin_f * cos_l, -sin_f * sin_l, cos_f), (cos_f * cos_l, cos_f * sin_l, sin_f)]
    )
    origin = axes[2] * (1, 1, 1 - _ECCENTRICITY_SQUARED) * _EARTH_RADIUS / np.sqrt(1 - _ECCENTRICITY_SQUARED * sin_f**2)
    ecef = origin + np.array([line.x, line.y, line.z]).T.cumsum(0) / 100 @ axes
    return ecef @ world_from_ecef[:3, :3].T + world_from_ecef[:3, 3]


def _world_from_ecef(map_path: Path, meta: Path | None) -> Floats:
    beside = [folder / "meta.json" for folder in map_path.absolute().parents[:2]]
    path = meta or next(filter(Path.exists, beside), beside[0])
    try:
        return np.linalg.inv(np.reshape(json.loads(path.read_bytes())["world_to_ecef"], (4, 4))).astype(np.float64)
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        raise InputError(
            f"{path} is missing, or has no 4 x 4 world_to_ecef. Give --meta the map's meta.json."
        ) from None


def _resampled(points: Floats) -> Floats:
    along = np.append(0, np.linalg.norm(np.diff(points, axis=0), axis=1).cumsum())
    return np.stack([np.interp(np.linspace(0, along[-1], LANE_POINTS), along, axis) for axis in points.T[:2]], 1)


def _bounds(shapes: list[Floats]) -> Floats:
    return np.reshape([(points.min(0), points.max(0)) for points in shapes], (-1, 4))
