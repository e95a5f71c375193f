"""Choose a file's reader, and turn whatever it raises into one line."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType

from rulesight.errors import InputError
from rulesight.extras import missing_extra
from rulesight.io.formats.bitmaps import bitmap_series
from rulesight.io.formats.stored import AllSeries, Series
from rulesight.io.formats.tiff import TIFF_SIGNATURES, tiff_series

MOVIE_SUFFIXES = ".avi", ".mp4", ".mov", ".m4v"
# By suffix: the extra, the library that it installs, and our reader.
EXTRAS = {
    ".zarr": ("zarr", "zarr", "ngff"),
    ".nd2": ("nd2", "nd2", "nikon"),
    ".lif": ("lif", "liffile", "leica"),
    ".czi": ("czi", "czifile", "zeiss"),
    **dict.fromkeys((".dm3", ".dm4"), ("dm", "nionswift_plugin.DM_IO", "gatan")),
    **dict.fromkeys((".mrc", ".mrcs", ".rec"), ("mrc", "mrcfile", "mrc")),
    **dict.fromkeys(MOVIE_SUFFIXES, ("movies", "cv2", "movies")),
}


def is_zarr(path: Path) -> bool:
    return path.is_dir() and (
        path.suffix.lower() == ".zarr" or (path / ".zgroup").exists() or (path / "zarr.json").exists()
    )


def is_tiff(path: Path) -> bool:
    try:
        with path.open("rb", buffering=0) as file:
            return file.read(4) in TIFF_SIGNATURES
    except OSError:
        return False


def open_series(path: Path, *, palette_indices: bool = False) -> AllSeries:
    """Read a file's headers. Its first bytes tell TIFF, PNG, JPEG and BMP apart; other formats go by their suffix.

    Args:
        palette_indices: Give the stored numbers, as labels need, whatever a palette or white-is-zero makes of them.
    """
    if path.is_dir():
        with decoding():
            return extra_reader(".zarr").list_series(path)
    try:
        with path.open("rb") as file:
            start = file.read(132)
    except OSError as error:
        raise InputError(f"cannot be opened ({error.strerror}). Check the path and its permissions.") from error
    if start[128:] == b"DICM":
        # Its first 128 bytes are free. Slide scanners put a TIFF header there that works, and others one that does not.
        with suppress(InputError), decoding():
            if start[:4] in TIFF_SIGNATURES and isinstance(
                (found := tiff_series(path, keep_numbers=palette_indices))[0], Series
            ):
                return found
        raise InputError("is a DICOM file, which cannot be read. Save it as TIFF, for example in Fiji.")
    with decoding():
        if start[:4] in TIFF_SIGNATURES:
            return tiff_series(path, keep_numbers=palette_indices)
        if path.suffix.lower() in EXTRAS:
            return extra_reader(path.suffix.lower()).list_series(path)
        return [bitmap_series(path, palette_indices=palette_indices)]


def extra_reader(suffix: str) -> ModuleType:
    extra, library, reader = EXTRAS[suffix]
    if advice := missing_extra(extra, library):
        raise InputError(advice)
    return importlib.import_module(f"rulesight.io.formats.{reader}")


@contextmanager
def decoding() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except MemoryError as error:
        raise InputError("does not fit in memory. Crop it, or save it as a tiled TIFF or as OME-Zarr.") from error
    except NotImplementedError as error:
        raise InputError(f"uses a part of its format that cannot be read ({error}). Save it as OME-TIFF.") from error
    except Exception as error:  # decoders meet damaged bytes with errors of every type
        cause = " ".join(str(error).split()) or type(error).__name__
        raise InputError(f"is damaged or cut short ({cause}). Copy or export it again.") from error
