"""What the plugin remembers of an image, and which layers of labels belong to it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from uuid import uuid4

import napari
import numpy as np
from napari.layers import Image, Labels, Layer
from numpy.typing import NDArray

from rulesight.tasks.segment.arrays.numbering import changed_objects
from rulesight.viewer.layers import as_result, pixel_size_of, usual_axes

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
