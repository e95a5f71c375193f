"""Find the images among files and folders, give each an ID, and pair them with label files."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from rulesight.errors import InputError
from rulesight.io.labels import is_written_labels

IMAGE_SUFFIXES = frozenset({".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff"})
THUMBNAIL = re.compile(r"_thumb(nail)?([0-9a-f-]{36})?$", re.IGNORECASE)  # ImageXpress appends a GUID


@dataclass(frozen=True)
class ImageFile:
    id: str  # the path below the input folder, with forward slashes and without the extension
    path: Path


@dataclass(frozen=True)
class Listing:
    files: list[ImageFile]
    skipped: list[tuple[Path, str]]  # with the reason


def find_images(inputs: Sequence[Path]) -> Listing:
    """List the images in the order of `inputs`, and by name within a folder. No pixel is read.

    Raises:
        InputError: An input is missing, a folder holds no image, or two images would share an ID.
    """
    files: list[ImageFile] = []
    skipped: list[tuple[Path, str]] = []
    for source in inputs:
        try:
            files += _images_in(source, skipped)
        except OSError as error:
            raise InputError(f"{error.filename} cannot be read ({error.strerror}). Check its permissions.") from error
    if not files:
        detail = f" ({skipped[0][0]}: {skipped[0][1]})" if skipped else ""
        raise InputError(f"No image was given{detail}. Name PNG, JPEG, BMP or TIFF files, or a folder of them.")
    return Listing(_without_repeats(files), skipped)


def pair_files(files: Sequence[ImageFile], folder: Path, noun: str, *, partly: bool = False) -> dict[str, Path]:
    """Find each image's companion in `folder`: the file with the same ID, in any format.

    Raises:
        InputError: The folder is missing, or an image has several files or none. With `partly`, all have none.
    """
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Put the {noun} there, named like the images.")
    candidates = [_identify(path, folder) for path in _walk(folder, []) if not _reason_to_skip(path)]
    paths = {file.id.casefold(): file.path for file in _without_repeats(candidates)}
    missing = [file for file in files if file.id.casefold() not in paths]
    if missing and (not partly or len(missing) == len(files)):
        others = f" (nor have {len(missing) - 1} more)" if len(missing) > 1 else ""
        raise InputError(f"{missing[0].path} has no {noun}{others}. Add {folder / missing[0].id}.png or .tif.")
    return {file.id: paths[file.id.casefold()] for file in files if file.id.casefold() in paths}


def _images_in(source: Path, skipped: list[tuple[Path, str]]) -> list[ImageFile]:
    if not source.exists():
        raise InputError(f"{source} does not exist. Check the path.")
    is_folder = source.is_dir()
    root = source.parent if not is_folder else source / "images" if (source / "images").is_dir() else source
    files = []
    for path in _walk(source, skipped) if is_folder else [source]:
        if reason := _reason_to_skip(path):
            skipped.append((path, reason))
        elif "labels" in path.parts and path.suffix == ".tif" and is_written_labels(path):
            skipped.append((path, "an earlier output"))
        else:
            files.append(_identify(path, root))
    if is_folder and not files:
        raise InputError(f"{root} holds no images. Name a folder with PNG, JPEG, BMP or TIFF files.")
    return files


def _walk(folder: Path, skipped: list[tuple[Path, str]], above: tuple[Path, ...] = ()) -> Iterator[Path]:
    above = (*above, folder.resolve())
    # In a data set, what lies beside images/ is labels, which must never be taken for images.
    is_data_set = (folder / "images").is_dir()
    for path in sorted(folder.iterdir()):
        if is_data_set and path.name.lower() != "images":
            skipped.append((path, "beside an images folder"))
        elif not path.is_dir():
            yield path
        elif path.name.startswith("."):
            skipped.append((path, "hidden"))
        elif (path / "run.json").exists() and (path / "config.toml").exists():
            skipped.append((path, "a run folder"))
        elif path.resolve() in above:
            skipped.append((path, "a link to a folder above it"))
        else:
            yield from _walk(path, skipped, above)


def _reason_to_skip(path: Path) -> str | None:
    if path.name.startswith("."):
        return "hidden"
    # A broken link is kept, so that it fails by name. A pipe would block its reader for ever.
    if path.suffix.lower() not in IMAGE_SUFFIXES or (not path.is_file() and path.exists()):
        return "not a PNG, JPEG, BMP or TIFF file"
    if THUMBNAIL.search(path.stem):
        return "a thumbnail"
    return None


def _identify(path: Path, root: Path) -> ImageFile:
    return ImageFile(path.relative_to(root).with_suffix("").as_posix(), path)


def _without_repeats(files: list[ImageFile]) -> list[ImageFile]:
    """Keep one of a file that was named twice, and refuse different files with one ID."""
    by_id: dict[str, ImageFile] = {}
    for file in files:
        # On macOS and Windows, IDs that differ only in case would overwrite each other's results.
        first = by_id.setdefault(file.id.casefold(), file)
        if first is not file and first.path.resolve() != file.path.resolve():
            raise InputError(
                f"{first.path} and {file.path} would share the ID '{file.id}'. "
                "Rename one, or name a folder above both if they lie in different folders."
            )
    return list(by_id.values())
