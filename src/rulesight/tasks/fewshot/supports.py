"""Listing the images, and which classes of the labelled ones are to be learned."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from rulesight.errors import ConfigError, InputError
from rulesight.io.listing.catalogue import catalogue
from rulesight.io.listing.patterns import UNMATCHED
from rulesight.io.photos import IGNORE, Classes, Mask, Pair, Photo, read_classes
from rulesight.io.photos.channels import Channels
from rulesight.io.photos.planes import Source, pair_planes, read_plane, with_bands
from rulesight.tasks.batch import Outcome
from rulesight.tasks.fewshot.config import FewshotConfig, Reading

Labelled = tuple[Source, Pair]


def list_images(paths: Sequence[Path], options: Reading, run: Reading, warn: Callable[[str], None]) -> list[Source]:
    """Read the headers. The run's settings fill in what `options` and the files leave open."""
    found = catalogue(
        paths,
        axes=options.axes,
        project=options.project or run.project,
        pattern=options.pattern,
        fallback_pattern=run.pattern,
        fallback_axes=run.axes,
    )
    if unmatched := [path for path, reason in found.skipped if reason == UNMATCHED]:
        pattern = options.pattern or run.pattern
        warn(f"Images that '{pattern}' does not match are left out ({len(unmatched):,}), such as {unmatched[0]}.")
    return found.entries if options.axes else list(map(with_bands, found.entries))


def list_labelled(folder: Path, options: Reading, run: Reading, warn: Callable[[str], None]) -> list[Labelled]:
    sources = list_images([folder], options, run, warn)
    return pair_planes(sources, folder)


OLD = 254  # among targets: some class that an earlier run learned


@dataclass(frozen=True)
class Plan:
    """Models number classes in the order in which they were learned, so that a new one moves no other.

    Attributes:
        learned: The names of the classes that are not ignored, in that order.
        n_old: How many of them an earlier run learned.
    """

    classes: Classes
    learned: tuple[str, ...]
    n_old: int = 0

    @classmethod
    def from_plain(cls, values: dict[str, Any]) -> Self:
        return cls(Classes.from_plain(values["classes"]), tuple(values["learned"]), values["n_old"])

    def to_plain(self) -> dict[str, Any]:
        return vars(self) | {"classes": vars(self.classes)}

    @property
    def indices(self) -> Mask:
        """The line in the classes file of each learned class."""
        return np.array([self.classes.find(name) for name in self.learned], np.uint8)

    def targets(self, mask: Mask, ignored: int = IGNORE) -> Mask:
        """Renumber a mask as the models do."""
        table = np.full(256, IGNORE, np.uint8)
        table[: len(self.classes)] = ignored
        table[self.indices] = np.arange(len(self.learned))
        return table[mask]


@dataclass(frozen=True)
class Support:
    photo: Photo
    targets: Mask

    @property
    def held_classes(self) -> set[int]:
        return set(np.flatnonzero(np.bincount(self.targets.ravel())[:OLD]).tolist())


def make_plan(config: FewshotConfig, old: Sequence[str] = ()) -> Plan:
    classes = read_classes(config.classes)
    for name in config.ignore:
        if classes.find(name) is None:
            raise ConfigError(f"--ignore names {name!r}, which {config.classes} lacks. Choose one of its classes.")
    ignored = {classes.find(name) for name in config.ignore}
    kept = [classes.find(name) for name in old]
    for name, index in zip(old, kept, strict=True):
        if index is None or index in ignored:
            raise ConfigError(f"{config.init} knows {name!r}. List it in {config.classes} too, and do not ignore it.")
    new = [index for index in range(len(classes)) if index not in ignored and index not in kept]
    if old and not new:
        raise ConfigError(f"{config.classes} has no class that {config.init} lacks. Add one, or leave out --init.")
    if len(kept) + len(new) < 2:
        raise ConfigError("Fewer than two classes are left to tell apart. Ignore fewer; background is a class too.")
    return Plan(classes, tuple(classes.names[index] for index in kept + new if index is not None), len(old))


def read_truth(pair: Pair, photo: Photo, classes: Classes, warn: Callable[[str], None]) -> Mask:
    """Read a photo's mask. Where the photo has no data, whatever the mask says does not count."""
    for warning in photo.warnings:
        warn(warning)
    mask = pair.read_mask(photo.shape, classes, warn)
    return mask if photo.nodata is None else np.where(photo.nodata, np.uint8(IGNORE), mask)


def read_supports(
    labelled: Sequence[Labelled], names: Sequence[str], channels: Channels | None, plan: Plan, outcome: Outcome
) -> tuple[list[Support], Channels]:
    """Read the channels with these `names`, and settle their levels unless `channels` gives them.

    With so few images, one that is unusable is an error and not skipped.
    """
    planes = [read_plane(source, names) for source, _ in labelled]
    channels = channels or Channels.of(planes)
    photos = list(map(channels.photo, planes))
    pairs = zip(labelled, photos, strict=True)
    masks = [read_truth(pair, photo, plan.classes, outcome.warnings.append) for (_, pair), photo in pairs]
    # Whoever adds a class may mark nothing else, and then all the rest is known not to be that class.
    marks_only_new = plan.n_old and not any(np.isin(mask, plan.indices[: plan.n_old]).any() for mask in masks)
    targets = (plan.targets(mask, OLD if marks_only_new else IGNORE) for mask in masks)
    return list(map(Support, photos, targets)), channels


def check_all_shown(supports: Sequence[Support], plan: Plan, data: Path, classes: Path) -> None:
    shown = set().union(*(support.held_classes for support in supports))
    if absent := [name for number, name in enumerate(plan.learned) if number >= plan.n_old and number not in shown]:
        raise InputError(
            f"{classes} lists {', '.join(map(repr, absent))}, which no mask in {data} holds. "
            "Label some of it, check its index or colour, or name it with --ignore."
        )
