"""Masks of classes, stored as indices, through a palette or as colours, and their pairing with photographs."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import PIL.Image
from numpy.typing import NDArray

from rulesight.atomic import atomic_path
from rulesight.errors import InputError
from rulesight.io.formats.bitmaps import palette_of
from rulesight.io.images.image import arrange, errors_naming, read_stored
from rulesight.io.images.labels import check_lossless, labels_of, png_notes
from rulesight.io.listing.discovery import files_by_id, find_images
from rulesight.io.photos.classes import IGNORE, Classes, hex_of
from rulesight.io.photos.photo import upright

Mask = NDArray[np.uint8]

_STRAY_SHARE = 0.002
_PLACES = np.array([1 << 16, 1 << 8, 1], np.int32)  # of red, green and blue in one number


def read_mask(path: Path, classes: Classes, warn: Callable[[str], None] | None = None) -> Mask:
    """Give each pixel's class index, or IGNORE.

    Args:
        warn: Is told of a few stray pixels, which are then ignored. Without it they are an error, as many always are.
    """
    with errors_naming(path):
        stored = read_stored(path, palette_indices=True)
        check_lossless(stored)
        image = arrange(stored)
        if image.pixels.ndim > 3:
            raise InputError("is a stack. Save one plane.")
        is_colour = image.pixels.shape[-1] == 3  # three equal channels have become one
        if is_colour and not classes.colours:
            raise InputError("holds colours, but the classes file gives none. Add them, as in `road #6EC1E4`.")
        if is_colour:
            values = (image.pixels >> 8 if image.pixels.max() > 255 else image.pixels).astype(np.uint8) @ _PLACES
        else:
            values = labels_of(image)
        present, counts = np.unique(values, return_counts=True)
        colours = present if is_colour else _colours_of(present, path)
        by_colour = {int(np.dot(colour, _PLACES)): index for index, colour in enumerate(classes.colours)}
        as_colours = np.array([by_colour.get(colour, -1) for colour in colours.tolist()])
        as_colours = np.where((as_colours < 0) & (present == IGNORE) & (not is_colour), IGNORE, as_colours)
        as_indices = np.where((present < len(classes)) | (present == IGNORE), present, -1)
        # Palette indices need not be classes. But index 0 looks black, so that alone does not speak for colours.
        is_colour |= "S" in stored.axes and bool(classes.colours) and bool((as_colours >= 0).all())
        is_colour = is_colour or bool(
            ((as_colours >= 0) & (as_colours != IGNORE) & (colours > 0)).any()
            and (counts[as_colours < 0].sum() <= counts[as_indices < 0].sum() or (colours % 0x010101).any())
        )
        indices = as_colours if is_colour else as_indices
        if (unknown := indices < 0).any():
            problem = _describe((colours if is_colour else present)[unknown], counts[unknown], is_colour)
            if warn is None or counts[unknown].sum() > _STRAY_SHARE * values.size:
                raise InputError(f"{problem}. Add the class to the classes file, or correct the mask.")
            warn(f"{path} {problem}. They are ignored.")
    table = np.where(unknown, IGNORE, indices).astype(np.uint8)
    return np.ascontiguousarray(upright(table[np.searchsorted(present, values)], stored.orientation))


def write_mask(path: Path, mask: Mask, classes: Classes) -> None:
    """Write indices as a PNG with a palette, which viewers show in colour, and with the classes' names."""
    picture = PIL.Image.fromarray(mask)
    picture.putpalette(classes.palette().tobytes())
    with atomic_path(path, durable=False) as temporary:
        picture.save(temporary, "png", compress_level=3, pnginfo=png_notes(classes.names))


def coloured(mask: Mask, classes: Classes, shape: tuple[int, ...] | None = None) -> NDArray[np.uint8]:
    """Give the mask's colours (Y, X, 3), at another size if one is given."""
    return classes.palette()[mask if shape is None else resized_mask(mask, shape)]


def resized_mask(mask: Mask, shape: tuple[int, ...]) -> Mask:
    return np.array(PIL.Image.fromarray(mask).resize((shape[1], shape[0]), PIL.Image.Resampling.NEAREST))


def _colours_of(values: NDArray[np.integer], path: Path) -> NDArray[np.integer]:
    """Give the colours in which a viewer shows the values of a mask with one channel."""
    palette = palette_of(path) if path.suffix.lower() in (".png", ".bmp") else None
    return np.minimum(values, 256) * 0x010101 if palette is None else palette[values] @ _PLACES


def _describe(values: NDArray[np.integer], counts: NDArray[np.integer], is_colour: bool) -> str:
    commonest = values[np.argsort(-counts)[:4]].tolist()
    names = [hex_of(value.to_bytes(3)) if is_colour else str(value) for value in commonest]
    listed = ", ".join(names) + (f" and {len(values) - len(names)} more" if len(values) > len(names) else "")
    return (
        f"has {counts.sum():,} pixels of a {'colour' if is_colour else 'value'} that the classes file lacks: {listed}"
    )


@dataclass(frozen=True)
class Pair:
    id: str
    image: Path
    mask: Path | None

    def read_mask(self, shape: tuple[int, ...], classes: Classes, warn: Callable[[str], None] | None = None) -> Mask:
        """Read the mask, and check it against the shape of its image."""
        if self.mask is None:
            raise InputError(f"{self.image} has no mask. Add labels/{self.id}.png, or remove the image.")
        mask = read_mask(self.mask, classes, warn)
        if mask.shape != shape:
            sizes = [f"{width} x {height}" for height, width in (mask.shape, shape)]
            raise InputError(
                f"{self.mask} has {sizes[0]} pixels, but its image has {sizes[1]}. Export it at that size."
            )
        return mask


def _is_labelled(folder: Path) -> bool:
    return (folder / "labels").is_dir() and (folder / "images").is_dir()


def labels_folder(folder: Path) -> Path:
    if not _is_labelled(folder):
        raise InputError(f"{folder} lacks images/ or labels/. Put the images in one and their masks in the other.")
    return folder / "labels"


def find_pairs(folder: Path, *, need_labels: bool = True) -> list[Pair]:
    """List a folder's images, each with its mask if it has one. No pixel is read."""
    images, labels = find_images([folder]).files, folder / "labels"
    masks = files_by_id(labels_folder(folder)) if need_labels or _is_labelled(folder) else {}
    pairs = [Pair(image.id, image.path, masks.get(image.id.casefold())) for image in images]
    if masks and pairs and not any(pair.mask for pair in pairs):
        raise InputError(f"{pairs[0].image} has no mask, nor has any other image. Name those in {labels} like them.")
    return pairs


def digest_files(paths: Iterable[Path | None]) -> str:
    """Digest the files' contents, wherever they lie. One that cannot be read is reported by its reader."""
    digest = hashlib.sha256()
    for path in paths:
        if path is not None and path.is_file():
            try:
                with path.open("rb") as file:
                    digest.update(hashlib.file_digest(file, "sha256").digest())
            except OSError:
                continue
    return digest.hexdigest()
