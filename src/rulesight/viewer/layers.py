"""The geometry of napari's layers: their axes and pixel sizes, and results that lie over their image."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import napari
import numpy as np
import pandas as pd
from matplotlib import colormaps
from napari.layers import Image, Labels, Layer, Shapes
from napari.utils.colormaps import DirectLabelColormap
from numpy.typing import ArrayLike, NDArray
from shapely import Polygon

from rulesight.errors import InputError

_MOST_CHANNELS = 5
_PIXELS_PER_OBJECT = 75  # on the screen, when one is looked at

LayerData = tuple[Any, dict[str, Any], str]


def pixels_of(layer: Image) -> Any:
    return layer.data[0] if layer.multiscale else layer.data


def usual_axes(layer: Image) -> str:
    """Take the layer's own names, or else guess by the lengths."""
    named, shape = "".join(layer.axis_labels).upper(), pixels_of(layer).shape[: layer.ndim]
    if not (len(set(named)) == len(named) == layer.ndim and set(named) <= set("TCZYX")):
        channels = [axis for axis, length in enumerate(shape) if length <= _MOST_CHANNELS and layer.ndim > 2][-1:]
        channels = [] if layer.rgb else channels
        named = "TZYX"[len(channels) - layer.ndim :]
        named = f"{named[: channels[0]]}C{named[channels[0] :]}" if channels else named
    return named + "S" * layer.rgb


def pixel_size_of(layer: Image, axes: str) -> list[float] | None:
    """Give micrometres. A scale without a unit is taken for them, as is usual in napari. Its sign only mirrors."""
    spatial, scale = [axes.index(axis) for axis in "ZYX" if axis in axes[: layer.ndim]], np.abs(layer.scale)
    are_lengths = all(layer.units[axis].is_compatible_with("um") for axis in spatial)
    if not spatial or (not are_lengths and (scale[spatial] == 1).all()):
        return None
    return [float(scale[axis] * ((1 * layer.units[axis]).m_as("um") if are_lengths else 1)) for axis in spatial]


def drawn_diameters(shapes: Shapes) -> list[float]:
    """Give the length of each line, and for other shapes the diameter of a circle of their area."""
    diameters = []
    for points, kind in zip((each[:, -2:] for each in shapes.data), shapes.shape_type, strict=True):
        if kind in ("line", "path") or len(points) < 3:
            diameters.append(float(np.linalg.norm(np.diff(points, axis=0), axis=1).sum()))
        else:  # An ellipse is stored as its box.
            diameters.append(float(np.sqrt(Polygon(points).area * (1 if kind == "ellipse" else 4 / np.pi))))
    return [each for each in diameters if each > 0]


class Layout(NamedTuple):
    """The axes of a layer of labels, in any order. An axis of channels has length 1.

    A place is a time point, and then a pixel of its frame. An index is in the layer's own order.
    """

    axes: str
    shape: tuple[int, ...]

    @classmethod
    def of(cls, layer: Labels) -> Self:
        return cls("".join(layer.axis_labels), layer.data.shape)

    @classmethod
    def over(cls, image: Image, axes: str) -> Self:
        """Labels lack their image's channels if those come first, and so show over all of them."""
        shape = pixels_of(image).shape
        if len(axes) != len(shape) or len(set(axes)) < len(axes) or not {"Y", "X"} <= set(axes) <= set("TZYXCS"):
            raise InputError(f"{image.name} has shape {shape}. Give each axis its own letter, of T, Z, Y, X, C and S.")
        kept = slice(int(axes[0] in "CS"), image.ndim)
        lengths = (1 if axis in "CS" else length for axis, length in zip(axes[kept], shape[kept], strict=True))
        return cls(axes[kept], tuple(lengths))

    @property
    def frames_shape(self) -> tuple[int, ...]:
        return tuple(self._length(axis) for axis in self._framed)

    @property
    def _framed(self) -> str:
        return "TZYX" if self._length("Z") > 1 else "TYX"

    def _length(self, axis: str) -> int:
        return self.shape[self.axes.index(axis)] if axis in self.axes else 1

    def frames(self, array: NDArray[Any]) -> NDArray[Any]:
        """Give a view with a frame for each time point. Only axes of length 1 come or go, so nothing is copied."""
        order = [self.axes.index(axis) for axis in "CSTZYX" if axis in self.axes]
        return array.transpose(order).reshape(self.frames_shape)

    def arranged(self, frames: NDArray[Any]) -> NDArray[np.int32]:
        self.frames(array := np.zeros(self.shape, np.int32))[:] = frames.reshape(self.frames_shape)
        return array

    def places(self, indices: ArrayLike) -> NDArray[np.int64]:
        """Leave out the rows that lie outside the image. Any further, leading columns are ignored."""
        places = self._moved(np.floor(np.add(indices, 0.5))[:, -len(self.axes) :], self.axes, self._framed)
        return places[((places >= 0) & (places < self.frames_shape)).all(1)].astype(np.int64)

    def indices(self, places: ArrayLike) -> NDArray[np.float64]:
        return self._moved(np.asarray(places), self._framed, self.axes)

    @staticmethod
    def _moved(rows: NDArray[Any], old: str, new: str) -> NDArray[np.float64]:
        return rows @ np.array([[float(one == other) for other in new] for one in old])


def to_world(layer: Layer) -> NDArray[np.float64]:
    """Give the layer's scale, translation, rotation, shear and affine as one matrix."""
    origin, *ends = np.array([layer.data_to_world(each) for each in np.eye(layer.ndim + 1, layer.ndim, -1)])
    return np.vstack([np.column_stack([*(ends - origin), origin]), np.eye(layer.ndim + 1)[-1]])


def placement(image: Image, axes: Sequence[str], channel: int = 0) -> dict[str, Any]:
    """Give the settings that put a layer with the image's last axes on it, however that is mirrored or registered."""
    first = image.ndim - len(axes)
    scale, translate, plain = image.scale[first:], image.translate[first:], np.eye(len(axes) + 1)
    plain[:-1] = np.column_stack([np.diag(scale), translate])
    affine = (to_world(image)[first:, first:] @ np.linalg.inv(plain)).round(10)
    shift = [max(channel - 1, 0) * (axis in ("C", "S")) for axis in axes]
    return {"scale": scale, "translate": translate + scale * shift, "units": image.units[first:], "affine": affine}


def labels_data(labels: NDArray[np.int32], table: pd.DataFrame, axes: str, **options: Any) -> LayerData:
    """napari finds an object's features by its number, so in a time-lapse `labels` are numbered on, in place."""
    features = table.dropna(axis="columns", how="all") if len(table) else table
    frames = Layout(axes, labels.shape).frames(labels)
    offsets = np.cumsum([0, *(frame.max() for frame in frames)])
    for frame, offset in zip(frames, offsets, strict=False):
        frame[frame > 0] += offset
    features = features.assign(index=table["label"] + offsets[table["t"].to_numpy(int)]).reset_index(drop=True)
    return labels, {"features": features, "axis_labels": list(axes), "opacity": 0.5, **options}, "labels"


def measured_columns(layer: Labels) -> list[str]:
    return [name for name in layer.features.select_dtypes("number") if name not in ("index", "label")]


def colours_by(layer: Labels, column: str) -> tuple[DirectLabelColormap, float, float]:
    """Give a colour map from dark blue to yellow, and the values at its ends. Objects without a value are grey."""
    values = layer.features.set_index("index")[column].dropna()
    low, high = values.quantile([0.02, 0.98])
    colours = colormaps["viridis"](((values - low) / (high - low or 1)).to_numpy(float).clip(0, 1))
    known = dict(zip(values.index.tolist(), colours, strict=True))
    return DirectLabelColormap(color_dict={None: "grey", 0: "transparent", **known}), low, high


def centre_of(layer: Labels, row: pd.Series) -> list[float]:
    indices = {axis: row.get(f"{axis.lower()}_px", 0.5) - 0.5 for axis in "ZYX"} | {"T": row["t"]}
    return [indices.get(axis, 0) for axis in layer.axis_labels]


def look_at(viewer: napari.Viewer, layer: Labels, index: ArrayLike, diameter: float) -> None:
    """Put an index of the layer in the middle of the view, with room for some objects of that many pixels."""
    place, dims, camera = layer.data_to_world(index), viewer.dims, viewer.scene.camera
    dims.set_point(range(dims.ndim - len(place), dims.ndim), place)
    camera.center = [dims.point[axis] for axis in dims.displayed]
    camera.zoom = _PIXELS_PER_OBJECT / (diameter * np.linalg.norm(to_world(layer)[:, layer.axis_labels.index("X")]))
