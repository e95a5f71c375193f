"""The view from above that a raster model reads, with the agent a quarter in from the left and heading right."""

import math
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from rulesight.metrics.trajectories import Floats
from rulesight.tasks.forecast.cases import Backdrop
from rulesight.tasks.forecast.level5.roads import GREEN, LANE_POINTS, RED, UNLIT, YELLOW, Roads
from rulesight.tasks.forecast.level5.store import Scene

Raster = NDArray[np.uint8]

_SHIFT = 9  # bits of a coordinate that lie below the pixel
_MARGIN = 3  # pixels, more than antialiasing reaches
_LANE, _CROSSWALK = (17, 17, 31), (255, 117, 69)
_LINES = {RED: (255, 0, 0), YELLOW: (255, 255, 0), GREEN: (0, 255, 0), UNLIT: (255, 217, 82)}


@dataclass(frozen=True)
class Rasteriser:
    """The channels are the other agents now and in each past frame, the agent itself likewise, and the map's RGB."""

    size: int
    pixel: float
    history: int
    roads: Roads

    @property
    def shape(self) -> tuple[int, int, int]:
        return 2 * (self.history + 1) + 3, self.size, self.size

    def from_world(self, scene: Scene, row: int) -> Floats:
        """Give the matrix (3, 3) from world points to columns and rows."""
        # l5kit's rotation has single precision. With the same rounding, every pixel equals its own.
        (x, y), yaw = scene.centroids[row].tolist(), np.float32(scene.yaws[row])
        cos, sin = float(np.cos(yaw)), float(np.sin(yaw))
        cos, sin = (each / ((cos**2 + sin**2) * self.pixel) for each in (cos, sin))
        left, top = self.size / 4 - cos * x - sin * y, self.size / 2 - sin * x + cos * y
        return np.array([(cos, sin, left), (sin, -cos, top), (0, 0, 1)])

    def draw(self, scene: Scene, row: int, out: Raster | None = None) -> Raster:
        """Draw a row's raster, into `out` if that is given. It must be all zero."""
        raster, matrix = np.zeros(self.shape, np.uint8) if out is None else out, self.from_world(scene, row)
        self._draw_boxes(raster, scene, row, matrix)
        picture = self._map(scene.active_faces(scene.frame_of[row]), matrix)
        cv2.mixChannels([picture], list(raster[-3:]), [0, 0, 1, 1, 2, 2])
        return raster

    def backdrop(self, scene: Scene, row: int) -> Backdrop:
        raster = self.draw(scene, row)
        picture = 150 + 0.4 * raster[-3:].transpose(1, 2, 0)  # pale, so that paths show on it
        for channel, colour in (0, (90, 103, 115)), (self.history + 1, (20, 20, 20)):
            picture += raster[channel, ..., None] / 255 * (colour - picture)
        return Backdrop(picture.astype(np.uint8), self.from_world(scene, row))

    def read_past(self, rasters: Raster) -> Floats:
        """Give the centres (N, history + 1, 2) of the agent's own boxes in its frame. Cut or missing ones are NaN."""
        boxes, places = rasters[:, self.history + 1 : -3][:, ::-1], np.arange(self.size)
        profiles = np.stack([boxes.sum(2, float), boxes.sum(3, float)], 2)
        is_whole = np.asarray(profiles.any((2, 3)) & ~profiles[..., [0, -1]].any((2, 3)))
        centres = profiles @ places / np.where(is_whole[..., None], profiles.sum(3), np.nan)
        past = (centres - (self.size / 4, self.size / 2)) * (self.pixel, -self.pixel)
        # The present box has the same bias from drawing as the others.
        past -= np.nan_to_num(past[:, -1:])
        past[:, -1] = 0
        return past

    def _draw_boxes(self, raster: Raster, scene: Scene, row: int, matrix: Floats) -> None:
        boxes, frame = scene.boxes, scene.frame_of[row]
        recent = slice(boxes.starts[max(frame - self.history, 0)], boxes.starts[frame + 1])
        corners = _fixed_point(boxes.corners[recent], matrix)
        channels = frame - boxes.frames[recent] + (self.history + 1) * (boxes.tracks[recent] == scene.tracks[row])
        shown = np.flatnonzero(self._is_visible(corners))
        shown = shown[np.argsort(channels[shown], kind="stable")]
        corners, stops = corners[shown], np.bincount(channels[shown]).cumsum().tolist()
        for plane, start, stop in zip(raster, [0, *stops], stops, strict=False):
            if stop > start:
                cv2.fillPoly(plane, corners[start:stop], 255, cv2.LINE_AA, _SHIFT)

    def _map(self, active_faces: list[str], matrix: Floats) -> Raster:
        roads, picture = self.roads, np.full((self.size, self.size, 3), 255, np.uint8)
        centre = (self.size / 2 - matrix[:2, 2]) @ matrix[:2, :2] * self.pixel**2
        near = self._near(roads.lane_bounds, centre)
        lanes, lights = _fixed_point(roads.lanes[near], matrix), np.full(len(roads.lanes), UNLIT, np.uint8)
        for colour, controlled in sorted(
            (roads.lights[face] for face in active_faces if face in roads.lights), reverse=True
        ):
            lights[controlled] = colour
        is_shown, lights = self._is_visible(lanes), lights[near]
        for lane in lanes[is_shown]:
            cv2.fillPoly(picture, [lane], _LANE, cv2.LINE_AA, _SHIFT)
        for light in dict.fromkeys(lights.tolist()):
            lines = lanes[is_shown & (lights == light)].reshape(-1, LANE_POINTS, 2)
            cv2.polylines(picture, list(lines), False, _LINES[light], 1, cv2.LINE_AA, _SHIFT)
        crosswalks = [
            _fixed_point(roads.crosswalks[index], matrix) for index in self._near(roads.crosswalk_bounds, centre)
        ]
        cv2.polylines(picture, crosswalks, True, _CROSSWALK, 1, cv2.LINE_AA, _SHIFT)
        return picture

    def _near(self, bounds: Floats, centre: Floats) -> NDArray[np.intp]:
        (x, y), reach = centre.tolist(), self.size * self.pixel / math.sqrt(2)
        west, south, east, north = bounds.T
        return np.flatnonzero((west < x + reach) & (south < y + reach) & (east > x - reach) & (north > y - reach))

    def _is_visible(self, shapes: NDArray[np.int32]) -> NDArray[np.bool_]:
        by_point = np.ascontiguousarray(shapes.transpose(1, 2, 0))  # NumPy reduces a short last axis slowly
        overlaps = (by_point.max(0) > -_MARGIN << _SHIFT) & (by_point.min(0) < self.size + _MARGIN << _SHIFT)
        return overlaps[0] & overlaps[1]


def _fixed_point(points: Floats, matrix: Floats) -> Any:
    moved = points.reshape(-1, 2) @ (matrix[:2, :2].T * 2**_SHIFT) + matrix[:2, 2] * 2**_SHIFT
    return moved.clip(-(2**30), 2**30).astype(np.int32).reshape(points.shape)
