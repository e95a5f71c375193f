"""Data sets of photographs and masks: a folder with images/ and labels/, paired by name."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from rulesight.errors import InputError
from rulesight.io.listing.discovery import files_by_id, find_images
from rulesight.io.photos.classes import Classes
from rulesight.io.photos.masks import Mask, read_mask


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
