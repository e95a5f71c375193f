"""Folders of labelled images, each with its description, read as `find` would show them to the network."""

import csv
import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import AliasChoices, BaseModel, Field, ValidationError

from rulesight.errors import InputError
from rulesight.tasks.segment.graph import WorkingImage
from rulesight.tasks.segment.images.listed import list_inputs, naming
from rulesight.tasks.segment.images.survey import with_walls
from rulesight.tasks.segment.images.working import to_working
from rulesight.tasks.segment.rules.selection import Shape
from rulesight.tasks.segment.settings import Arrangement, Description, Reading, Recipe, SegmentConfig

_ONE_HELD_OUT_IN = 5


class LabelledImage(NamedTuple):
    working: WorkingImage  # with its labels
    colours: NDArray[np.float32]  # (1 or 3, H, W) as the network reads them, in which dark objects stay dark
    source: str  # the specimen or film that it was cut from
    held_out: bool  # from the U-Net, so that the decisions can learn from evidence on images that are new to it

    @property
    def labels(self) -> NDArray[np.int32]:
        assert self.working.labels is not None
        return self.working.labels


class Kind(NamedTuple):
    name: str
    config: SegmentConfig
    description: Description
    images: list[LabelledImage]


class _Origin(BaseModel):
    name: str = ""
    source: str


class _Said(BaseModel, allow_inf_nan=False):
    """A kind.json, or a row of descriptions.tsv."""

    diameter_low: float = Field(gt=0, validation_alias=AliasChoices("diameter_low", "diameter_lo"))
    diameter_high: float = Field(gt=0, validation_alias=AliasChoices("diameter_high", "diameter_hi"))
    shape: Shape
    objects: Arrangement
    images: dict[str, _Origin] | list[_Origin] = []

    def sources(self) -> dict[str, str]:
        """Give the source of each image that has one, by the stem of its file."""
        if isinstance(self.images, dict):
            return {Path(name).stem: origin.source for name, origin in self.images.items()}
        return {origin.name: origin.source for origin in self.images}


def _kind_folders(folder: Path) -> list[Path]:
    found = [folder] if (folder / "labels").is_dir() else sorted(each.parent for each in folder.glob("*/labels/"))
    if not found:
        raise InputError(f"{folder} holds no labelled kind. Give a folder with images/ and labels/, or its parent.")
    return found


def _said_of(folder: Path) -> tuple[str, _Said]:
    """Give a kind's name and description. A table may name the folder or, as for KIND/train, its parent."""
    path, folder = folder / "kind.json", folder.absolute()
    try:
        if path.is_file():
            return folder.name, _Said.model_validate_json(path.read_text("utf-8-sig", "replace"))
        for named in folder, folder.parent:
            if (path := named.parent / "descriptions.tsv").is_file():
                for row in csv.DictReader(path.read_text("utf-8-sig", "replace").splitlines(), delimiter="\t"):
                    if row.get("kind") == named.name:
                        return named.name, _Said.model_validate(row)
    except ValidationError as error:
        first = error.errors()[0]
        fault = ": ".join([*map(str, first["loc"][:1]), first["msg"]])
        raise InputError(f"{path} does not describe the kind ({fault}). Mend that entry.") from None
    raise InputError(f"{folder} has no description. Add a kind.json with diameter_low, diameter_high, shape, objects.")


def _held_out(sources: Sequence[str]) -> list[bool]:
    """Choose the images of every fifth source or, where there are too few sources, the last fifth of the images."""
    if chosen := sorted(set(sources))[_ONE_HELD_OUT_IN - 1 :: _ONE_HELD_OUT_IN]:
        return [source in chosen for source in sources]
    return [number >= len(sources) - len(sources) // _ONE_HELD_OUT_IN for number in range(len(sources))]


def _read_kind(folder: Path) -> Kind:
    name, said = _said_of(folder)
    inputs = list_inputs([folder / "images"], Reading(), labels=folder / "labels")
    if inputs.failures:
        raise InputError(inputs.failures[0])
    loaded = [entry.read(with_labels=True) for entry in inputs.entries]
    if any(each.image.pixels.ndim > 3 for each in loaded):
        raise InputError(f"{folder} holds a stack. The ready model learns from 2D images, so give slices.")
    diameters = sorted([said.diameter_low, said.diameter_high])
    config = SegmentConfig(
        images=(Path(),), out=Path(), ndim=2, diameter=diameters, shape=said.shape, objects=said.objects
    )
    config = with_walls(config, [each.image for each in loaded[:3]]).completed()
    stated = said.sources()
    sources = [stated.get(entry.source.paths[0].stem, entry.source.id) for entry in inputs.entries]
    images = []
    for entry, each, source, held_out in zip(inputs.entries, loaded, sources, _held_out(sources), strict=True):
        with naming(entry):
            working = to_working(each, config)
        if working is not None:
            colours = 1 - working.channels if config.is_inverted else working.channels
            images.append(LabelledImage(working, colours, source, held_out))
    if all(image.held_out for image in images):
        raise InputError(f"{folder} has only blank images to learn from. Leave it out.")
    return Kind(name, config, Description.of(Recipe.of(config)), images)


def read_kinds(folders: Sequence[Path]) -> list[Kind]:
    """Take folders with images/ and labels/, or folders of those. Blank images are left out."""
    return [_read_kind(each) for folder in folders for each in _kind_folders(folder)]


def digest_of(kinds: Sequence[Kind]) -> str:
    """Give what changes whenever an image, a label or a description does."""

    def parts() -> Iterator[NDArray]:
        for kind in kinds:
            yield kind.description.for_network()
            for image in kind.images:
                yield from map(np.ascontiguousarray, (image.colours, image.labels, image.held_out))

    digest = hashlib.sha256()
    for part in parts():
        digest.update(part.data)
    return digest.hexdigest()
