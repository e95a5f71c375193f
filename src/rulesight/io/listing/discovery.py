"""Find the images among files and folders, and give each an ID."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from rulesight.errors import InputError
from rulesight.io.formats.bitmaps import png_text
from rulesight.io.formats.choice import EXTRAS, MOVIE_SUFFIXES, is_tiff, is_zarr
from rulesight.io.formats.ome_companion import COMPANION_SUFFIXES, described_files
from rulesight.io.images.image import errors_naming
from rulesight.io.images.labels import is_written_labels

IMAGE_SUFFIXES = frozenset({".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".btf", ".tf8", *EXTRAS})
# Other formats use some of these too, so a file's first bytes decide.
TIFF_DIALECTS = frozenset(
    f".{each}"
    for each in "svs ndpi scn bif qptiff qpi avs ptif ptiff tf2 lsm stk flex gel pcoraw gtif gtiff".split()  # noqa: SIM905
)
# In a folder these are not opened: tables and text, and TIFFs that only repeat an image beside them.
SIDE_SUFFIXES = frozenset(
    f".{each}"
    for each in "csv tsv txt log xml json html bak tmp part partial tif~ ovr msk dng nef cr2 arw pef".split()  # noqa: SIM905
)
DRAWING_SUFFIXES = ".zip", ".roi", ".geojson", ".json", ".geojson.gz", ".json.gz"
ORIGINALS = TIFF_DIALECTS | {".dm3", ".dm4", ".mrc", ".mrcs", ".rec"}  # formats that often have an export beside them
OUTPUT_SUFFIXES = {"rois": ".zip", "geojson": ".geojson"}  # by folder
EXTENSION = re.compile(rf"(\.ome)?({'|'.join(map(re.escape, IMAGE_SUFFIXES | TIFF_DIALECTS))})$", re.IGNORECASE)
# ImageXpress appends a GUID, and MetaMorph the wavelength, the stage position and the time point.
THUMBNAIL = re.compile(
    r"(_thumb|(^|[-_ .])thumbnail)([-_ ]?[{]?[0-9a-f-]{32,36}[}]?|_[stz]\d+|_w\d[^_]*)*$", re.IGNORECASE
)
THUMB_WORD = re.compile(r"^thumb(nail)?s?[-_ .]|[-_ .]?thumb(nail)?s?([-_ ]?\d+(?=\.))?", re.IGNORECASE)
THUMBNAIL_FOLDERS = frozenset({"thumbs", "thumbnail", "thumbnails"})


@dataclass(frozen=True)
class ImageFile:
    id: str  # the path below the input folder, with forward slashes and without the extension
    path: Path
    slices: tuple["ImageFile", ...] = ()  # if it stands for a stack that was saved a file to a slice

    @property
    def name(self) -> str:
        """The path below the input folder, with the extension."""
        return "/".join([*self.id.split("/")[:-1], self.path.name])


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


def files_by_id(folder: Path) -> dict[str, Path]:
    """Map case-folded IDs to all image files below a folder, earlier outputs included."""
    candidates = [_identify(path, folder) for path in files_below(folder) if not is_drawing(path)]
    return {file.id.casefold(): file.path for file in _without_repeats(candidates)}


def files_below(folder: Path) -> list[Path]:
    """List the image files and the files of outlines below a folder, earlier outputs included."""
    try:
        visible = (path for path in _walk(folder, []) if not path.name.startswith("."))
        return [path for path in visible if is_drawing(path) or not (_reason_to_skip(path) or _is_movie(path))]
    except OSError as error:
        raise InputError(f"{error.filename} cannot be read ({error.strerror}). Check its permissions.") from error


def is_drawing(path: Path) -> bool:
    """Tell by its name whether a file holds ImageJ ROIs or GeoJSON."""
    return path.name.lower().endswith(DRAWING_SUFFIXES) and (path.is_file() or not path.exists())


def _images_in(source: Path, skipped: list[tuple[Path, str]]) -> list[ImageFile]:
    if not source.exists():
        raise InputError(f"{source} does not exist. Check the path.")
    is_folder = source.is_dir() and not is_zarr(source)
    if not is_folder and source.name in ("", ".."):
        source = source.resolve()  # a Zarr folder needs its name for an ID
    root = source.parent if not is_folder else source / "images" if (source / "images").is_dir() else source
    files = []
    for path in _walk(source, skipped) if is_folder else _named_by(source):
        reason = _reason_to_skip(path, is_named=not is_folder)
        if _is_outlines(path) or (not reason and _is_written_image(path)):
            skipped.append((path, "an earlier output"))
        elif reason:
            skipped.append((path, reason))
        else:
            files.append(_identify(path, root))
    # Beside still images, a movie is usually made from them for show.
    with_stills = {file.path.parent for file in files if not _is_movie(file.path)}
    shown = {file for file in files if _is_movie(file.path) and file.path.parent in with_stills}
    skipped += [(file.path, "a movie among still images, read only if it is named") for file in files if file in shown]
    files = [file for file in files if file not in shown]
    if is_folder and not files:
        raise InputError(f"{root} holds no images. Name a folder with PNG, JPEG, BMP or TIFF files.")
    # An export beside its original, such as x.tif beside x.lsm, is no clash.
    counts = Counter(file.id.casefold() for file in files)
    return [
        ImageFile(file.name, file.path)
        if counts[file.id.casefold()] > 1 and file.path.suffix.lower() in ORIGINALS
        else file
        for file in files
    ]


def _is_movie(path: Path) -> bool:
    return path.suffix.lower() in MOVIE_SUFFIXES


def _named_by(source: Path) -> list[Path]:
    """A companion .ome file stands for the TIFF files that it describes."""
    if not source.name.lower().endswith(COMPANION_SUFFIXES) or not source.is_file() or is_tiff(source):
        return [source]
    with errors_naming(source):
        return described_files(source) or [source]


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
            skipped.append((path, "an earlier output" if path.name == ".rulesight" else "hidden"))
        elif is_zarr(path):
            yield path
        elif path.name.lower() in THUMBNAIL_FOLDERS:
            skipped.append((path, "a folder of thumbnails"))
        elif path.name.startswith("Downsampled_x") and (folder / "Full resolution").is_dir():
            skipped.append((path, "reduced copies"))  # as Micro-Manager keeps them beside its tiles
        elif (path / "run.json").exists() and (path / "config.toml").exists():
            skipped.append((path, "a run folder"))
        elif path.resolve() in above:
            skipped.append((path, "a link to a folder above it"))
        else:
            yield from _walk(path, skipped, above)


def _is_outlines(path: Path) -> bool:
    return any(OUTPUT_SUFFIXES.get(folder) == path.suffix for folder in path.parts[:-1])


def _is_written_image(path: Path) -> bool:
    if path.name == "preview.png":
        beside_results = any((path.parent / name).exists() for name in (".rulesight", "objects.csv"))
        return beside_results or png_text(path, "Software").startswith("rulesight")
    return (
        not {"labels", "cells", "nuclei"}.isdisjoint(path.parts) and path.suffix == ".tif" and is_written_labels(path)
    )


def _reason_to_skip(path: Path, *, is_named: bool = False) -> str | None:
    if path.name.startswith("."):
        return "hidden"
    if is_zarr(path):
        return None
    suffix = path.suffix.lower()
    # A broken link is kept, so that it fails by name. A pipe would block its reader for ever.
    if suffix in IMAGE_SUFFIXES:
        is_image = path.is_file() or not path.exists()
    else:
        is_image = (is_named or suffix not in SIDE_SUFFIXES) and path.is_file() and is_tiff(path)
    if is_image:
        return "a thumbnail" if _is_thumbnail(path) else None
    if path.name.lower().endswith(COMPANION_SUFFIXES):
        return "OME metadata, read with any TIFF files that it names"
    return "not a PNG, JPEG, BMP, TIFF, OME-Zarr, ND2, LIF, CZI, DM, MRC or movie file"


def _is_thumbnail(path: Path) -> bool:
    """Other spellings count only beside their original, since a specimen may be a thumb."""
    if THUMBNAIL.search(_without_extension(path.name)):
        return True
    original, count = THUMB_WORD.subn("", path.name, count=1)
    return count > 0 and (path.parent / original).is_file()


def _identify(path: Path, root: Path) -> ImageFile:
    return ImageFile(_without_extension(path.relative_to(root).as_posix()), path)


def _without_extension(name: str) -> str:
    return EXTENSION.sub("", name)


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
