"""The names of its classes that a class map carries, so that it explains itself wherever it is moved."""

import json
from collections.abc import Sequence
from pathlib import Path

import tifffile
from PIL.PngImagePlugin import PngInfo

from rulesight.io.formats.bitmaps import png_text

_SOFTWARE = "rulesight classes"


def png_notes(names: Sequence[str]) -> PngInfo:
    notes = PngInfo()
    for key, text in tiff_notes(names).items():
        notes.add_text(key.title(), text)
    return notes


def tiff_notes(names: Sequence[str]) -> dict[str, str]:
    return {"software": _SOFTWARE, "description": json.dumps(list(names))}


def class_names(path: Path) -> tuple[str, ...]:
    """Give the names in the order of their indices, or none if the file is no class map that rulesight wrote."""
    try:
        if path.suffix.lower() == ".png":
            software, text = png_text(path, "Software"), png_text(path, "Description")
        else:
            with tifffile.TiffFile(path) as tiff:
                software, text = tiff.pages.first.software, tiff.pages.first.description
        return tuple(map(str, json.loads(text))) if software == _SOFTWARE else ()
    except Exception:  # whatever cannot be parsed is not ours
        return ()
