"""Listing the images, in the way that the options and the run say."""

from collections.abc import Callable, Sequence
from pathlib import Path

from rulesight.io.listing.catalogue import catalogue
from rulesight.io.listing.patterns import UNMATCHED
from rulesight.io.photos import Pair
from rulesight.io.photos.planes import Source, pair_planes, with_bands
from rulesight.tasks.fewshot.config import Reading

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
