"""From napari's layers to the arguments of the public API and back, and what the plugin remembers of each image."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from uuid import uuid4

import napari
import numpy as np
import pandas as pd
from matplotlib import colormaps
from napari.layers import Image, Labels, Layer, Shapes
from napari.utils.colormaps import DirectLabelColormap
from numpy.typing import NDArray
from shapely import Polygon

from rulesight.tasks.segment.arrays.labels import changed_objects

_MOST_CHANNELS = 5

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
    """Give micrometres. A scale without a unit is taken for them, as is usual in napari."""
    spatial = [axes.index(axis) for axis in "ZYX" if axis in axes[: layer.ndim]]
    are_lengths = all(layer.units[axis].is_compatible_with("um") for axis in spatial)
    if not spatial or (not are_lengths and (layer.scale[spatial] == 1).all()):
        return None
    return [float(layer.scale[axis] * ((1 * layer.units[axis]).m_as("um") if are_lengths else 1)) for axis in spatial]


def drawn_diameters(shapes: Shapes) -> list[float]:
    """Give the length of each line, and for other shapes the diameter of a circle of their area."""
    diameters = []
    for points, kind in zip((each[:, -2:] for each in shapes.data), shapes.shape_type, strict=True):
        if kind in ("line", "path") or len(points) < 3:
            diameters.append(float(np.linalg.norm(np.diff(points, axis=0), axis=1).sum()))
        else:  # An ellipse is stored as its box.
            diameters.append(float(np.sqrt(Polygon(points).area * (1 if kind == "ellipse" else 4 / np.pi))))
    return [each for each in diameters if each > 0]


def labels_data(labels: Any, table: pd.DataFrame, axes: str, **options: Any) -> LayerData:
    """napari finds an object's features by its number, so in a time-lapse each gets one that no other frame has."""
    features = table.dropna(axis="columns", how="all") if len(table) else table
    labels, offsets = np.array(labels, np.int32), np.zeros(1, int)
    if "T" in axes:
        frames = np.moveaxis(labels, axes.index("T"), 0)
        offsets = np.cumsum([0, *(frame.max() for frame in frames)])
        for frame, offset in zip(frames, offsets, strict=False):
            frame[frame > 0] += offset
    features = features.assign(index=table["label"] + offsets[table["t"].to_numpy(int)]).reset_index(drop=True)
    return labels, {"features": features, "axis_labels": list(axes), "opacity": 0.5, **options}, "labels"


def labels_over(image: Image, axes: str, channel: int, labels: NDArray[Any], table: pd.DataFrame) -> LayerData:
    """Lay results over their image, whatever the order of its axes. They lack its channels if those come first."""
    first = int(axes[0] in "CS")
    kept, shape = axes[first : image.ndim], pixels_of(image).shape[first : image.ndim]
    lengths = {axis: 1 if axis in "CS" else length for axis, length in zip(kept, shape, strict=True)}
    order = [axis for axis in "TZYXCS" if axis in kept]
    arranged = labels.reshape([lengths[axis] for axis in order]).transpose([order.index(axis) for axis in kept])
    scale, shift = image.scale[first:], np.array([(channel - 1) * (axis in "CS") for axis in kept]).clip(0)
    place = {"scale": scale, "translate": image.translate[first:] + scale * shift, "units": image.units[first:]}
    return labels_data(arranged, table, kept, rotate=image.rotate[first:, first:], **place)


def as_result(layer: Labels, labels: NDArray[Any]) -> NDArray[Any]:
    """Undo the arrangement of `labels_over`, for an array of this layer's shape."""
    axes = "".join(layer.axis_labels)
    ordered = np.array(labels).transpose([axes.index(axis) for axis in "CSTZYX" if axis in axes])
    return ordered.reshape([length for length in ordered.shape[:-2] if length > 1] + list(ordered.shape[-2:]))


def measured_columns(layer: Labels) -> list[str]:
    return [name for name in layer.features.select_dtypes("number") if name not in ("index", "label")]


def colours_by(layer: Labels, column: str) -> tuple[DirectLabelColormap, float, float]:
    """Give a colour map from dark blue to yellow, and the values at its ends. Objects without a value are grey."""
    values = layer.features.set_index("index")[column].dropna()
    low, high = values.quantile([0.02, 0.98])
    colours = colormaps["viridis"](((values - low) / (high - low or 1)).to_numpy(float).clip(0, 1))
    known = dict(zip(values.index.tolist(), colours, strict=True))
    return DirectLabelColormap(color_dict={None: "grey", 0: "transparent", **known}), low, high


def place_of(layer: Labels, row: pd.Series) -> NDArray[np.float64]:
    """Give the centre of an object in the viewer's coordinates."""
    indices = {axis: row.get(f"{axis.lower()}_px", 0.5) - 0.5 for axis in "ZYX"} | {"T": row["t"]}
    return np.array(layer.data_to_world([indices.get(axis, 0) for axis in layer.axis_labels]))


FIELD, FOUND = "rulesight field", "rulesight found"  # keys in the metadata of images and of labels


@dataclass(frozen=True)
class ImageFile:
    path: Path
    stored_axes: str
    shown_axes: str
    states_axes: bool  # so that the command needs no --axes
    pixel_size: tuple[float, ...] | None  # its own
    flags: dict[str, str | None]  # that it was read with


@dataclass
class Field:
    """Kept with an image layer. The channel is None until one has been chosen, and 0 stands for all."""

    axes: str
    channel: int | None = None
    file: ImageFile | None = None
    description: dict[str, Any] | None = None  # of results that were opened with it, until the form has taken it
    key: str = field(default_factory=lambda: uuid4().hex)


@dataclass(frozen=True)
class Found:
    """Kept with a layer of labels: the key of its field, and the labels before any correction."""

    key: str
    labels: NDArray[Any]


def field_of(image: Image) -> Field:
    if FIELD not in image.metadata:
        image.metadata[FIELD] = Field(usual_axes(image))
    return image.metadata[FIELD]


def key_of(layer: Layer | None) -> str | None:
    kept = layer and layer.metadata.get(FOUND, layer.metadata.get(FIELD))
    return kept.key if kept else None


def reading_of(image: Image) -> dict[str, Any]:
    """A layer without a channel axis may have been split off a file, whose channel the number then names."""
    own = field_of(image)
    channel = own.channel if {"C", "S"} & set(own.axes) else None
    return {"axes": own.axes, "channel": channel or None, "pixel_size": pixel_size_of(image, own.axes)}


def reading_flags(image: Image) -> dict[str, Any]:
    """Give what the command must be told to read the image's file as its layer is read."""
    own, size = field_of(image), reading_of(image)["pixel_size"]
    if (file := own.file) is None:
        return {"channel": own.channel, "pixel-size": size, "axes": own.axes * (image.ndim > 2)}
    renamed = dict(zip(file.shown_axes, own.axes, strict=False))
    axes = "".join(renamed.get(axis, axis) for axis in file.stored_axes)
    is_stated = file.pixel_size and size and np.allclose(file.pixel_size[-len(size) :], size[-len(file.pixel_size) :])
    return file.flags | {
        "channel": own.channel,
        "pixel-size": None if is_stated else size,
        "axes": None if file.states_axes and axes == file.stored_axes else axes,
    }


def labels_of(viewer: napari.Viewer, image: Image) -> list[Labels]:
    """Give the layers from the lowest, which is the oldest, upwards."""
    return [each for each in viewer.layers if FOUND in each.metadata and key_of(each) == field_of(image).key]


def show_only(viewer: napari.Viewer, image: Image) -> None:
    """Hide other fields' labels, and the images that would cover this one or show beside it."""
    own, place = field_of(image).key, viewer.layers.index(image)
    for number, layer in enumerate(viewer.layers):
        if key_of(layer) == own:
            layer.visible |= isinstance(layer, Image)
        elif isinstance(layer, Image):
            is_in_the_way = field_of(layer).file is not None or (number > place and layer.blending != "additive")
            layer.visible &= not is_in_the_way
        elif FOUND in layer.metadata:
            layer.visible = False
    if (labels := labels_of(viewer, image)) and not any(each.visible for each in labels):
        labels[-1].visible = True


def is_untouched(layer: Labels) -> bool:
    return np.array_equal(layer.data, layer.metadata[FOUND].labels)


def corrections_in(layers: list[Labels]) -> NDArray[Any]:
    """Join the objects that were added or changed in one image's layers. Where two overlap, the newer counts."""
    joined = np.zeros_like(as_result(layers[0], layers[0].data))
    for layer in layers:
        new = as_result(layer, changed_objects(layer.metadata[FOUND].labels, np.asarray(layer.data)))
        joined = np.where(new > 0, new + joined.max(), joined * ~np.isin(joined, joined[new > 0]))
    return joined
