"""Flat images with all their channels, from any file that the catalogue can list."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rulesight.errors import InputError
from rulesight.io.images.image import errors_naming, image_from_array, image_from_time_point, read_stored
from rulesight.io.images.lazy import Failure, LazyImage, channel_index
from rulesight.io.listing.catalogue import catalogue
from rulesight.io.listing.discovery import ImageFile, files_below, is_drawing
from rulesight.io.listing.pairing import pair_by_name
from rulesight.io.photos.masks import Pair, labels_folder
from rulesight.io.photos.photo import may_have_nodata, split_nodata, upright

Source = LazyImage | Failure


@dataclass(frozen=True)
class Plane:
    """Upright pixels (Y, X, C) with their raw values."""

    subject: str  # what messages call it
    pixels: NDArray[Any]
    channel_names: tuple[str, ...] = ()
    is_rgb: bool = False
    nodata: NDArray[np.bool_] | None = None
    warnings: tuple[str, ...] = ()


def name_of(source: Source) -> str:
    """Give the file's path below the input folder, or the ID of a series or of joined files."""
    is_file = isinstance(source, LazyImage) and source.file_ids == (source.id,)
    return ImageFile(source.id, source.paths[0]).name if is_file else source.id


def read_plane(source: Source, channels: Sequence[str] = ()) -> Plane:
    """Read the channels with these names or 1-based numbers, in this order, or else all."""
    if isinstance(source, Failure):
        raise InputError(source.message)
    path, layout = source.paths[0], source.parts[0].layout
    subject = str(path) if source.id in source.file_ids else f"{path} ({source.id})"
    with errors_naming(subject):
        if source.n_time_points > 1:
            raise InputError(f"is a time-lapse of {source.n_time_points} time points. Save each as a file of its own.")
        if len(source.shape) > 2:
            raise InputError(f"is a stack of {source.shape[0]} slices. Give --project max, or save a single slice.")
        picked = [channel_index(source.channel_names, source.n_channels, name) for name in channels]

    image, gaps = None, []
    for each in source.paths if all(map(may_have_nodata, source.paths)) else ():
        with errors_naming(each):
            stored, found = split_nodata(read_stored(each), each)
            gaps.append(np.zeros(source.shape, bool) if found is None else found)
            if len(source.paths) == 1 and layout.length("Z") == 1:
                image = image_from_time_point(stored.array, layout, merge_grey=True)
    image = image or source.read()

    pixels, names, turn = image.pixels, image.channel_names, layout.header.orientation
    if picked and pixels.shape[-1] > 1:  # Any colour of grey that was stored as RGB is that grey.
        pixels, names = pixels[..., picked], names and tuple(names[index] for index in picked)
    nodata = np.all(gaps, 0) if gaps else None
    return Plane(
        subject,
        upright(pixels, turn),
        names,
        image.rgb and pixels.shape[-1] == 3,
        upright(nodata, turn) if nodata is not None and nodata.any() else None,
        tuple(each for each in image.warnings if "refer to the pixels as stored" not in each),  # we do turn them
    )


def plane_from_array(array: NDArray[Any], *, has_alpha: bool) -> Plane:
    """Take (Y, X) or (Y, X, C). With `has_alpha`, a second or fourth and last channel is transparency."""
    array = np.asarray(array)
    if array.ndim != 2 and not (array.ndim == 3 and (array.shape[-1] <= 4 or not has_alpha)):
        raise InputError(
            f"The array has shape {array.shape}. Give (Y, X), or (Y, X, C){' with up to 4 channels' * has_alpha}."
        )
    image = image_from_array(array, ("YXS" if has_alpha else "YXC")[: array.ndim])
    return Plane("The array", image.pixels, is_rgb=image.rgb)


def pair_planes(sources: Sequence[Source], folder: Path) -> list[tuple[Source, Pair]]:
    """Give each image of a data set its mask in labels/, if it has one."""
    labels, images = labels_folder(folder), [each for each in sources if isinstance(each, LazyImage)]
    files = [path for path in files_below(labels) if not is_drawing(path)]
    uses = Counter(name for each in images for name in each.file_ids)
    # One mask that is named after a file cannot be that of all its series.
    named = [replace(each, file_ids=tuple(name for name in each.file_ids if uses[name] == 1)) for each in images]
    masks = pair_by_name(named, files, labels, "mask")
    if files and images and not masks:
        raise InputError(
            f"{images[0].paths[0]} has no mask, nor has any other image. Name those in {labels} like them."
        )
    return [(each, Pair(each.id, each.paths[0], masks.get(each.id))) for each in sources]


def with_bands(source: Source) -> Source:
    """Some satellite products store their three bands as the pages of a plain TIFF, which names no axes."""
    if isinstance(source, Failure) and len(source.paths) == 1 and source.paths[0].is_file():
        bands, *others = catalogue(source.paths, fallback_axes="CYX").entries
        if not others and isinstance(bands, LazyImage) and bands.axes == "CYX" and bands.n_channels == 3:
            return replace(bands, id=source.id, file_ids=(source.id,))
    return source
