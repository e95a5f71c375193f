"""Images with boxes, from Pascal VOC folders and COCO JSON files."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, ParseError

import torch
from defusedxml import DefusedXmlException, ElementTree
from torch import Tensor

from rulesight.errors import InputError
from rulesight.io.exchange.rows import read_lines, whole_number
from rulesight.io.listing.discovery import files_by_id
from rulesight.io.photos import Photo, read_photo, upright_boxes
from rulesight.tasks.locate.config import Sources

_FLAGGED = re.compile(r"(.*[^\s,;])[\s,;]+([^\s,;]+)")


def read_image_set(path: Path, known: Container[str]) -> list[str]:
    """Give the listed stems. `known` holds those that have annotations, in lower case.

    In a list for one class, a flag follows each name: 1 if the image shows the class, 0 if it shows only difficult
    objects of it, and -1 if none. The last are left out.
    """

    def stem_of(name: str) -> str:
        return name if name.casefold() in known else PureWindowsPath(name).stem

    stems = []
    for line in filter(None, map(str.strip, read_lines(path))):
        # A name may itself end like a flag, as "scan 1" does.
        match = None if line.casefold() in known else _FLAGGED.fullmatch(line[-1000:])
        if not match or (flag := whole_number(match[2])) not in (-1, 0, 1):
            stems.append(stem_of(line))
        elif flag != -1:
            stems.append(stem_of(match[1]))
    return list(dict.fromkeys(stems))


_MAX_XML_BYTES, _MAX_JSON_BYTES = 2**22, 2**30
_CORNERS = "xmin", "ymin", "xmax", "ymax"


class Marks(NamedTuple):
    """An image's objects that are not difficult, in pixels from 0 with exclusive ends."""

    boxes: list[list[float]]
    size: tuple[float, float] | None  # the width and height that they refer to


@dataclass(frozen=True)
class Entry:
    """One image of a data set. Nothing is read until it is asked for."""

    name: str
    image: Path
    annotation: Path
    marks: Callable[[], Marks]
    coco_id: int | str | None = None

    def read(self, warn: Callable[[str], None]) -> tuple[Photo, Tensor]:
        """Give the image, and its objects (K, 4) in shares of its width and height."""
        (boxes, size), photo = self.marks(), self.photo()
        # Some labelling tools ignore the orientation tag, which shows in the size that they record.
        is_unturned = photo.orientation > 4 and size == photo.shape != photo.shape[::-1]
        if size and size != photo.shape[::-1] and not is_unturned:
            stated = f"{size[0]:g} x {size[1]:g}"
            warn(f"{self.annotation} gives {self.name} the size {stated}, which it has not. Boxes are scaled.")
        limits = torch.tensor(size or photo.shape[::-1]).repeat(2)
        given = torch.tensor(boxes).view(-1, 4)
        clipped = given.clamp(min=0).minimum(limits)
        # Many tools count VOC's pixels from 0, which is not worth a word.
        if ((clipped - given).abs() > 1).any() or (given[:, 2:] > limits[2:] + 0.5).any():
            warn(f"{self.annotation} has a box that reaches outside {self.name}. It is clipped.")
        shares = (clipped / limits)[(clipped[:, 2:] > clipped[:, :2]).all(1)].float()
        return photo, torch.from_numpy(upright_boxes(shares.numpy(), photo.orientation)) if is_unturned else shares

    def photo(self) -> Photo:
        if not self.image.exists():
            raise InputError(f"{self.image}, which {self.annotation} describes, is missing. Restore it.")
        return read_photo(self.image)


def subfolder(folder: Path | None, name: str) -> Path | None:
    return next((path for path in folder.glob("*/") if path.name.lower() == name.lower()), None) if folder else None


def list_entries(sources: Sequence[Path], options: Sources, usual_splits: Sequence[str]) -> list[Entry]:
    """List several data sets as one. `usual_splits` are tried in turn where a VOC folder has several lists."""
    entries = []
    for source in sources:
        if not source.exists():
            raise InputError(f"{source} does not exist. Check the path.")
        found = (
            _coco_entries(source, options.image_folder)
            if source.is_file()
            else _voc_entries(source, options.split, usual_splits)
        )
        if not found:
            raise InputError(f"{source} lists no image. Give another data set.")
        entries += [replace(each, name=f"{source.stem}/{each.name}") for each in found] if len(sources) > 1 else found
    return entries


def _voc_entries(folder: Path, split: str | None, usual_splits: Sequence[str]) -> list[Entry]:
    annotations, images = (
        subfolder(folder, "Annotations"),
        subfolder(folder, "JPEGImages") or subfolder(folder, "images"),
    )
    if annotations is None or images is None:
        raise InputError(f"{folder} lacks Annotations/ or JPEGImages/. Give a Pascal VOC folder, or a COCO JSON file.")
    documents, pictures = _by_stem(annotations.iterdir(), ".xml"), files_by_id(images)
    main = subfolder(subfolder(folder, "ImageSets"), "Main")
    lists = _by_stem(main.iterdir() if main else (), ".txt")
    if split is not None and split.casefold() not in lists:
        raise InputError(f"{folder} has no ImageSets/Main/{split}.txt. Give --split the name of a list in that folder.")
    chosen = next((lists[name] for name in ([split.casefold()] if split else usual_splits) if name in lists), None)
    entries = []
    for stem in read_image_set(chosen, documents) if chosen else [path.stem for path in documents.values()]:
        document = documents.get(stem.casefold(), annotations / f"{stem}.xml")
        image = pictures.get(stem.casefold(), images / f"{stem}.jpg")
        entries.append(Entry(image.name, image, document, partial(_voc_marks, document)))
    return entries


def _by_stem(paths: Iterable[Path], suffix: str) -> dict[str, Path]:
    return {
        path.stem.casefold(): path for path in sorted(paths) if path.suffix.lower() == suffix and path.name[0] != "."
    }


def _voc_marks(path: Path) -> Marks:
    def number(element: Element, name: str) -> float:
        text = (element.findtext(name) or "").strip()
        try:
            if math.isfinite(value := float(text.replace(",", "."))):
                return value
        except ValueError:
            pass
        raise InputError(f"{path} has {text!r:.30} for {name}. Give a number.")

    try:
        root = ElementTree.fromstring(_content(path, _MAX_XML_BYTES))
    except DefusedXmlException:
        raise InputError(f"{path} declares XML entities, which are not expanded. Write their text out.") from None
    except (ParseError, LookupError, ValueError) as error:
        raise InputError(f"{path} is not well-formed XML ({error}). Mend it, or export it again.") from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    if root.tag != "annotation":
        raise InputError(f"{path} holds <{root.tag}>, and not a Pascal VOC <annotation>. Export it in that format.")
    boxes = []
    for each in root.findall("object"):
        left, top, right, bottom = (number(each, f"bndbox/{corner}") for corner in _CORNERS)
        if right < left or bottom < top:
            raise InputError(
                f"{path} has a reversed box: {left:g}, {top:g} to {right:g}, {bottom:g}. Swap its corners."
            )
        if (each.findtext("difficult") or "").strip().lower() not in ("1", "1.0", "true", "yes"):
            boxes.append([left - 1, top - 1, right, bottom])
    width, height = (
        number(root, name) if (root.findtext(name) or "").strip() else 0 for name in ("size/width", "size/height")
    )
    return Marks(boxes, (width, height) if width > 0 and height > 0 else None)


def _coco_entries(path: Path, image_folder: Path | None) -> list[Entry]:
    try:
        content = json.loads(_content(path, _MAX_JSON_BYTES))
        by_image = defaultdict(list)
        for annotation in content.get("annotations") or ():
            by_image[str(annotation["image_id"])].append(annotation)
        images = [(image, image["id"], image["file_name"].replace("\\", "/")) for image in content["images"]]
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{path} is not valid JSON ({error}). Give a COCO JSON file, or a Pascal VOC folder."
        ) from None
    except (KeyError, TypeError, AttributeError):
        raise InputError(
            f"{path} is not COCO: it needs images with id and file_name, and annotations with image_id."
        ) from None
    if strays := by_image.keys() - {str(number) for _, number, _ in images}:
        raise InputError(
            f"{path} has annotations for the image id {min(strays)}, which it does not list. Add or remove it."
        )
    split, here = path.stem.rpartition("_")[2], path.absolute().parent
    places = [*filter(None, [image_folder]), here, here / "images", here.parent / split, here.parent / "images"]
    folder = next((place for place in places for _, _, name in images[:100] if (place / name).is_file()), places[0])
    return [
        Entry(name, folder / name, path, partial(_coco_marks, path, image, by_image[str(number)]), number)
        for image, number, name in images
    ]


def _coco_marks(path: Path, image: dict[str, Any], annotations: list[dict[str, Any]]) -> Marks:
    boxes, subject = [], f"{path}, for {image['file_name']},"
    try:
        for annotation in annotations:
            left, top, width, height = map(float, annotation["bbox"])
            if not math.isfinite(left + top + width + height):
                raise ValueError
            if width < 0 or height < 0:
                raise InputError(f"{subject} has a reversed box: {annotation['bbox']}. Give x, y, width and height.")
            if not int(annotation.get("iscrowd") or 0):
                boxes.append([left, top, left + width, top + height])
        size = float(image.get("width") or 0), float(image.get("height") or 0)
    except (KeyError, TypeError, ValueError):
        raise InputError(f"{subject} has a bbox or a size that is not made of numbers. Mend it.") from None
    return Marks(boxes, size if min(size) > 0 else None)


def _content(path: Path, limit: int) -> bytes:
    try:
        if path.stat().st_size > limit:
            raise InputError(f"{path} is larger than {limit >> 20:,} MiB, the limit for its format. Split it.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
