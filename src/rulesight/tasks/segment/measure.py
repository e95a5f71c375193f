"""`segment measure` and `rulesight.measure`: the tables of `predict`, for anyone's labels. It needs no model."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from rulesight.errors import InputError
from rulesight.io.images.image import errors_naming, image_from_array
from rulesight.io.images.labels import is_binary, labels_of
from rulesight.tasks.batch import Progress
from rulesight.tasks.segment.arrays.native import components
from rulesight.tasks.segment.batch.lighting import check_suits, checked_flat_field
from rulesight.tasks.segment.batch.request import is_feature, request_for, spot_columns
from rulesight.tasks.segment.batch.rows import Measured, check_selection, select, table_columns
from rulesight.tasks.segment.batch.run import BatchResult, list_images, run_batch
from rulesight.tasks.segment.batch.sources import given_piece
from rulesight.tasks.segment.batch.stored import Inferences
from rulesight.tasks.segment.images.listed import LoadedImage
from rulesight.tasks.segment.measuring.flat_field import FlatField
from rulesight.tasks.segment.measuring.measure import SPOT_OWNERS
from rulesight.tasks.segment.measuring.shapes import centres_of, nearest_columns
from rulesight.tasks.segment.selection import summarise_classes
from rulesight.tasks.segment.settings import MeasureSettings
from rulesight.tiling import Tile
from rulesight.training.progress import Display

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True)
class Measurement:
    """The objects of one image, measured.

    Attributes:
        table: A row for each object, with those columns of objects.csv that have values.
        spots: With `spots`, a row for each spot, as in spots.csv. Its `label` is 0 outside the objects.
        cells: With `cells`, a label image of the cells, each under the label of its nucleus.
        background: With `background`, the mean that was subtracted from each channel.
        nuclei: With `nuclei`, a label image of the nuclei, each under the label of its cell.
        slide: With `stains`, the colours of the glass and of both stains, as in images.csv.
        warnings: What the command would warn of.
        labels: The label image of the objects that were kept.
        removed: The number of objects that each flag of `drop` and each test of `keep` removed.
        removed_spots: The same for spots.
        classes: With `positive`, the counts, shares and H-score, under their names in images.csv.
    """

    table: "DataFrame"
    spots: "DataFrame | None" = None
    cells: NDArray[np.integer] | None = None
    background: tuple[float, ...] = ()
    nuclei: NDArray[np.integer] | None = None
    slide: dict[str, float] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    labels: NDArray[np.integer] | None = None
    removed: dict[str, int] = field(default_factory=dict)
    removed_spots: dict[str, int] = field(default_factory=dict)
    classes: dict[str, float] = field(default_factory=dict)


def measure_files(
    images: Sequence[Path], labels: Path, out: Path, settings: MeasureSettings, on_progress: Progress | None = None
) -> BatchResult:
    inferences = Inferences(out, settings)
    listed = list_images(images, settings, inferences=inferences, given=labels)
    return run_batch(listed, out, settings, None, on_progress, inferences)


def _axes_of(image: tuple[int, ...], labels: tuple[int, ...], *, is_colour: bool) -> str:
    """The labels tell which axis holds the channels."""
    spatial, channels = "ZYX"[-len(labels) :], "S" if is_colour else "C"
    fitting = {spatial: image, spatial + channels: image[:-1], channels + spatial: image[1:]}
    found = [axes for axes, shape in fitting.items() if shape == labels and len(labels) in (2, 3)]
    if len(found) > 1:
        raise InputError(f"The image has shape {image}, in which either end may hold the channels. Give `axes`.")
    if not found:
        raise InputError(
            f"The labels have shape {labels}, but the image has shape {image}. Give one 2D image or stack with labels "
            "of its size, and `axes` unless its channels come first or last."
        )
    return found[0]


def _flat_field(picture: NDArray[Any], shape: Sequence[int], n_channels: int) -> FlatField:
    """Its channels may come first or last, as the image's do."""
    if picture.ndim == 3 and picture.shape[:2] != tuple(shape[-2:]):
        picture = np.moveaxis(picture, 0, -1)
    flat_field = checked_flat_field(np.atleast_3d(picture), "`flat_field`")
    check_suits(flat_field, shape, n_channels)
    return flat_field


def measure_array(
    image: NDArray[Any], labels: NDArray[Any], settings: MeasureSettings, flat_field: NDArray[Any] | None = None
) -> Measurement:
    from pandas import DataFrame

    is_colour = bool(settings.stains) and bool({3, 4} & {image.shape[0], image.shape[-1]})
    axes = settings.axes or _axes_of(image.shape, labels.shape, is_colour=is_colour)
    arranged = image_from_array(image, axes, settings.pixel_size)
    *shape, n_channels = arranged.pixels.shape
    labels = labels[0] if labels.shape == (1, *shape) else labels  # A stack of one slice is read as a plane.
    if labels.shape != tuple(shape):
        raise InputError(f"The labels have shape {labels.shape}, but the image has shape {tuple(shape)}.")
    check_selection(settings, n_channels)
    with errors_naming("The image"):
        request = request_for(
            settings, arranged.channel_names, n_channels, arranged.pixel_size, rgb="S" in axes, shape=shape
        )
        if flat_field is not None:
            request = replace(request, flat_field=_flat_field(flat_field, shape, n_channels))
    tile = Tile.whole(labels.shape)
    as_image = image_from_array(labels, "ZYX"[-labels.ndim :])
    with errors_naming("The array of labels"):
        numbers = labels_of(as_image).reshape(labels.shape)
        parts = components(numbers) if is_binary(numbers) else numbers
        piece = given_piece(parts if parts.max() > 1 else numbers, tile)
    found = Measured.of(piece, LoadedImage(arranged), tile, request, None)
    nearest = nearest_columns(centres_of(found.columns), arranged.pixel_size)
    with errors_naming("The image"):
        found, _, removed, removed_spots = select(replace(found, columns=found.columns | nearest), settings)
    columns = found.columns | {"flags": found.flag_lists()}
    ids = np.append(0, columns["label"])
    spots = found.spots | {name: ids[found.spots[name]] for name in SPOT_OWNERS if name in found.spots}
    names = [*table_columns(settings, n_channels), *filter(is_feature, columns)]
    for warning in found.facts.warnings:
        Display().note(f"The image: {warning}")
    return Measurement(
        DataFrame({name: columns[name] for name in names if name in columns}),
        DataFrame({name: spots[name] for name in spot_columns(settings) if name in spots}) if spots else None,
        None if found.cells is None else ids[found.cells],
        tuple(found.facts.background),
        None if found.nuclei is None else ids[found.nuclei],
        found.facts.slide.facts if found.facts.slide else {},
        tuple(found.facts.warnings),
        ids[found.piece.labels],
        dict(removed),
        dict(removed_spots),
        summarise_classes(columns),
    )
