"""Open a TIFF with OME metadata that lies in another file: a companion .ome file, or the first TIFF of a set."""

from collections import defaultdict
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from xml.etree import ElementTree

import tifffile

from rulesight.errors import InputError

COMPANION_SUFFIXES = (".ome", ".ome.xml")

Described = dict[str, list[ElementTree.Element]]  # by a TIFF's name: the images that have planes in it, and annotations


def open_tiff(path: Path) -> tifffile.TiffFile:
    tiff = tifffile.TiffFile(path)
    try:
        elements = _description(path, tiff)
    except BaseException:
        tiff.close()
        raise
    if not elements:
        return tiff
    tiff.close()
    root = ElementTree.Element("OME")
    root.extend(elements)
    return tifffile.TiffFile(path, omexml=ElementTree.tostring(root, "unicode"), is_shaped=False)


def metadata_file(tiff: tifffile.TiffFile) -> str | None:
    """Name the file to which a TIFF leaves its OME metadata. Micro-Manager's stacks do without it."""
    if not tiff.is_ome or tiff.is_mmstack or "BinaryOnly" not in (xml := tiff.ome_metadata or ""):
        return None
    pointer = ElementTree.fromstring(xml).find("{*}BinaryOnly")
    return None if pointer is None else pointer.get("MetadataFile")


def described_files(companion: Path) -> list[Path]:
    return [companion.parent / name for name in sorted(_described(companion, companion.stat().st_mtime_ns))]


def _description(path: Path, tiff: tifffile.TiffFile) -> list[ElementTree.Element]:
    if name := metadata_file(tiff):
        companion = path.parent / name
        return _described(companion, companion.stat().st_mtime_ns).get(path.name, []) if companion.is_file() else []
    if not tiff.is_ome:
        # Plain TIFFs do not point to their companion, so one that cannot be read may well not be theirs.
        with suppress(OSError):
            for companion in _companions_in(path.absolute().parent, path.parent.stat().st_mtime_ns):
                with suppress(InputError, KeyError):
                    return _described(companion, companion.stat().st_mtime_ns)[path.name]
    return []


@lru_cache(maxsize=16)
def _companions_in(folder: Path, _modified: int) -> list[Path]:
    return sorted(
        path for path in folder.iterdir() if path.name.lower().endswith(COMPANION_SUFFIXES) and path.is_file()
    )


@lru_cache(maxsize=16)
def _described(companion: Path, _modified: int) -> Described:
    """Parse it once for all its files: a plate has thousands."""
    try:
        if companion.name.lower().endswith(COMPANION_SUFFIXES):
            root = ElementTree.parse(companion).getroot()
        else:
            with tifffile.TiffFile(companion) as tiff:
                root = ElementTree.fromstring(tiff.ome_metadata or "")
    except (ElementTree.ParseError, tifffile.TiffFileError) as error:
        raise InputError(f"has damaged OME metadata in {companion.name} ({error}). Copy that file again.") from error
    images = defaultdict(list)
    for image in root.findall("{*}Image"):
        for name in {file.attrib["FileName"] for file in image.findall("{*}Pixels/{*}TiffData/{*}UUID[@FileName]")}:
            images[name].append(image)
    # These split an axis, as into lifetimes or angles. The other annotations can be large.
    annotations = ElementTree.Element("StructuredAnnotations")
    annotations.extend(
        each for each in root.findall("{*}StructuredAnnotations/*") if each.get("Namespace", "").endswith("modulo")
    )
    return {name: [*found, annotations] for name, found in images.items()}
