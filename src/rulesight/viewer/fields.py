"""What the plugin remembers of each image: how it is read, and which layers belong to it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple
from uuid import UUID, uuid4

import dask.array
import napari
import numpy as np
from napari.layers import Image, Labels, Layer, Points
from numpy.typing import NDArray
from scipy import ndimage

import rulesight
from rulesight.errors import InputError
from rulesight.viewer.layers import LayerData, Layout, pixel_size_of, pixels_of, placement, to_world, usual_axes

FIELD, ATTACHED = "rulesight field", "rulesight attached"  # keys in the metadata of images and of other layers


@dataclass(frozen=True)
class ImageFile:
    path: Path
    stored_axes: str
    shown_axes: str
    states_axes: bool  # so that the command needs no --axes
    pixel_size: tuple[float, ...] | None  # its own
    channel_names: tuple[str, ...]
    flags: dict[str, str | None]  # that it was read with


@dataclass
class Field:
    """Kept with an image layer. The channel is None until one has been chosen, and 0 stands for all."""

    axes: str
    channel: int | None = None
    nuclei: int | UUID = 0  # a channel, or the `name` of another layer's field
    file: ImageFile | None = None
    description: dict[str, Any] | None = None  # of results that were opened with it, until the form has taken it
    dots: Points | None = None
    has_all_dots: bool = False
    name: UUID = field(default_factory=uuid4)
    key: UUID = field(default_factory=uuid4)  # which the layers of a field's several files share

    @property
    def has_channels(self) -> bool:
        return bool({"C", "S"} & set(self.axes))

    @property
    def own_channel(self) -> int:
        """A layer without a channel axis may have been split off a file, whose channel the number then names."""
        return (self.channel or 0) * self.has_channels

    @property
    def stains(self) -> tuple[Any, ...]:
        """Tells the objects of one channel from those of another."""
        return self.name, self.axes, self.own_channel, self.nuclei


class Search(NamedTuple):
    """An image layer as the API takes it. No pixel is read until `pixels` is called."""

    image: Image
    stains: tuple[Any, ...]
    layout: Layout
    reading: dict[str, Any]
    nuclear: Image | None = None  # the nuclear stain, if it has a layer of its own
    to_nuclear: NDArray[np.float64] | None = None  # from the image's indices to that layer's

    @property
    def frame_reading(self) -> dict[str, Any]:
        return self.reading | {"axes": self.reading["axes"].replace("T", "")}

    def pixels(self) -> Any:
        own = pixels_of(self.image)
        if self.nuclear is None or self.to_nuclear is None:
            return own
        other = pixels_of(self.nuclear)
        if other.shape != own.shape or not np.allclose(self.to_nuclear, np.eye(own.ndim + 1)):
            other = ndimage.affine_transform(np.asarray(other), self.to_nuclear, 0, own.shape, None, 1, "nearest")
        return dask.array.stack([own, other])

    def frame(self, t: int) -> NDArray[Any]:
        return np.asarray(self.pixels()[*(t if axis == "T" else slice(None) for axis in self.reading["axes"])])


class Finder(NamedTuple):
    """A learned model or, without one, the ready model with a description."""

    description: dict[str, Any]
    model: Any = None

    def __call__(self, pixels: Any, reading: dict[str, Any]) -> Any:
        if self.model is not None:
            return self.model.predict(pixels, **reading)
        return rulesight.find(pixels, **self.description, **reading)


@dataclass(frozen=True, eq=False)
class Attached:
    """Kept with a layer that shows and moves with the image of a field."""

    key: UUID
    channel: int = 0


@dataclass(frozen=True, eq=False, kw_only=True)
class Found(Attached):
    """Kept with a layer of objects."""

    stains: tuple[Any, ...]
    labels: NDArray[np.int32]  # before any correction
    finder: Finder | None = None
    in_nucleus: NDArray[np.bool_] | None = None
    nuclei: NDArray[np.int32] | None = None  # the data of their own layer


def field_of(image: Image) -> Field:
    if FIELD not in image.metadata:
        image.metadata[FIELD] = Field(usual_axes(image))
    return image.metadata[FIELD]


def key_of(layer: Layer | None) -> UUID | None:
    kept = layer and layer.metadata.get(ATTACHED, layer.metadata.get(FIELD))
    return kept.key if kept else None


def holds_objects(layer: Layer) -> bool:
    return isinstance(layer, Labels) and isinstance(layer.metadata.get(ATTACHED), Found)


def images_in(viewer: napari.Viewer) -> list[Image]:
    """Give the topmost first."""
    return [each for each in viewer.layers[::-1] if isinstance(each, Image)]


def attached_to(viewer: napari.Viewer, image: Image) -> list[Layer]:
    """Give the layers from the lowest, which is the oldest, upwards."""
    return [each for each in viewer.layers if ATTACHED in each.metadata and key_of(each) == field_of(image).key]


def labels_of(viewer: napari.Viewer, image: Image, stains: tuple[Any, ...] | None = None) -> list[Labels]:
    """Give the objects that were found in these stains, or in those that are chosen now."""
    own, stains = filter(holds_objects, attached_to(viewer, image)), stains or field_of(image).stains
    return [each for each in own if each.metadata[ATTACHED].stains == stains]


def nuclear_layer(viewer: napari.Viewer, image: Image) -> Image | None:
    return next((each for each in images_in(viewer) if field_of(each).name == field_of(image).nuclei), None)


def search_of(viewer: napari.Viewer, image: Image) -> Search:
    own = field_of(image)
    layout, channel = Layout.over(image, own.axes), own.own_channel or None
    reading = {"axes": own.axes, "channel": channel, "nuclei": None, "pixel_size": pixel_size_of(image, own.axes)}
    if (nuclear := nuclear_layer(viewer, image)) is not None:
        both = reading | {"axes": f"C{own.axes}", "channel": 1, "nuclei": 2}
        return Search(image, own.stains, layout, both, nuclear, np.linalg.inv(to_world(nuclear)) @ to_world(image))
    if isinstance(own.nuclei, UUID):
        raise InputError(f"The layer with the nuclear stain of {image.name} is gone. Choose another.")
    if own.nuclei and channel in (None, own.nuclei):
        raise InputError("Whole cells need two stains. As the channel, choose the one that shows the cells.")
    return Search(image, own.stains, layout, reading | {"nuclei": own.nuclei or None})


def reading_flags(viewer: napari.Viewer, image: Image) -> dict[str, Any]:
    """Give what the command must be told to read the image's file as its layer is read."""
    own, nuclear = field_of(image), nuclear_layer(viewer, image)
    size, nuclei = pixel_size_of(image, own.axes), own.nuclei if nuclear is None else field_of(nuclear).channel
    stains = {"channel": own.channel, "nuclei": nuclei if isinstance(nuclei, int) else None}
    if (file := own.file) is None:
        return stains | {"pixel-size": size, "axes": own.axes * (image.ndim > 2)}
    renamed = dict(zip(file.shown_axes, own.axes, strict=False))
    axes = "".join(renamed.get(axis, axis) for axis in file.stored_axes)
    is_stated = file.pixel_size and size and np.allclose(file.pixel_size[-len(size) :], size[-len(file.pixel_size) :])
    return {
        **file.flags,
        **stains,
        "pixel-size": None if is_stated else size,
        "axes": None if file.states_axes and axes == file.stored_axes else axes,
    }


def with_nuclei(objects: LayerData, name: str, in_nucleus: NDArray[np.bool_] | None, **found: Any) -> list[LayerData]:
    """Mark a layer as the objects of a field, and put any nuclei beneath it, under the numbers of their cells."""
    labels, options, kind = objects
    nuclei = None if in_nucleus is None else labels * in_nucleus
    kept = Found(labels=labels.copy(), in_nucleus=in_nucleus, nuclei=nuclei, **found)
    beneath = {"name": f"{name} nuclei", "features": None, "metadata": {ATTACHED: Attached(kept.key, kept.channel)}}
    cells = labels, options | {"metadata": {ATTACHED: kept}}, kind
    return [cells] if nuclei is None else [(nuclei, options | beneath, kind), cells]


def holds_nuclei_of(layer: Layer, cells: Labels) -> bool:
    return layer.data is cells.metadata[ATTACHED].nuclei


def move_with(viewer: napari.Viewer, image: Image) -> None:
    """Keep all that is attached on an image that has been moved. Of a field's several files, the topmost leads."""
    if image is next((each for each in images_in(viewer) if key_of(each) == field_of(image).key), None):
        for layer in attached_to(viewer, image):
            for name, value in placement(image, layer.axis_labels, layer.metadata[ATTACHED].channel).items():
                setattr(layer, name, value)


def show_only(viewer: napari.Viewer, image: Image) -> None:
    """Hide what is attached to other fields, and the images that would cover this one or show beside it."""
    own, place, labels = field_of(image).key, viewer.layers.index(image), labels_of(viewer, image)
    for number, layer in enumerate(viewer.layers):
        if key_of(layer) == own:
            layer.visible |= not holds_objects(layer)
        elif isinstance(layer, Image):
            is_in_the_way = field_of(layer).file is not None or (number > place and layer.blending != "additive")
            layer.visible &= not is_in_the_way
        elif ATTACHED in layer.metadata:
            layer.visible = False
    if labels and not any(each.visible for each in labels):
        labels[-1].visible = True
