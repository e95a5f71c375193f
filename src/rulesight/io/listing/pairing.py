"""Find the file of labels or outlines that is named after each image."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from rulesight.errors import InputError
from rulesight.io.images.labels import class_names, is_written_labels
from rulesight.io.images.lazy import Failure, LazyImage
from rulesight.io.listing.discovery import EXTENSION, is_drawing

_RESULTS = re.compile(r"^(labels|rois|geojson)/")
_ROI_SET = re.compile(r"(^|[-_ ./])(roiset|rois?)$|(?<![^/])roiset[-_ ]")
_LABEL_SUFFIX = re.compile(
    r"[-_ .](cp_masks|masks?|labels?|seg|(simple )?segmentation|object[ -]identities"
    r"|instances?|gt|truth|ground_?truth)$"
)
_ONLY_IMAGE = ""  # what remains of the name RoiSet.zip


def pair_by_name(sources: Sequence[LazyImage], files: Sequence[Path], folder: Path, noun: str) -> dict[str, Path]:
    """Map the ID of each image to its file, if that is among these files below `folder`."""
    names = {each.id: [name.casefold() for name in (each.id, *each.file_ids)] for each in sources}
    if len(sources) == 1:
        names[sources[0].id].append(_ONLY_IMAGE)
    wanted = {name for each in names.values() for name in each}
    is_results = any((folder / name).exists() for name in (".rulesight", "objects.csv"))
    named, suffixed = defaultdict(list), defaultdict(list)
    for path in files:
        stems = _readings(path, folder, is_results)
        if readings := [name for name in stems if name in wanted]:
            named[readings[0]].append(path)
        elif readings := [name for stem in stems if (name := _LABEL_SUFFIX.sub("", stem)) in wanted and name]:
            suffixed[readings[0]].append(path)
    has_outlines = any(is_drawing(path) and not _is_other_json(path) for paths in named.values() for path in paths)
    if suffixed or has_outlines or noun.endswith("labels"):
        # Labels are often saved beside their images, which must not be taken for them.
        images = {path.resolve() for source in sources for path in source.all_paths}
        for paths in named.values():
            paths[:] = [path for path in paths if path.resolve() not in images]
    found = {
        id_: next((paths for by_name in (named, suffixed) for name in each if (paths := by_name[name])), None)
        for id_, each in names.items()
    }
    return {id_: _chosen(paths, id_) for id_, paths in found.items() if paths}


def labels_among(entries: Sequence[LazyImage | Failure], folders: Sequence[Path] | None) -> set[str]:
    """Give the IDs of the files that are named as the labels of another one, and lie in these folders if given."""
    names = {name.casefold() for each in entries for name in (each.id, *getattr(each, "file_ids", ()))}
    places = [folder.resolve() for folder in folders or ()]
    return {
        each.id
        for each in entries
        if (stem := _LABEL_SUFFIX.sub("", each.id.casefold())) != each.id.casefold()
        and stem in names
        and (folders is None or any(each.paths[0].resolve().is_relative_to(place) for place in places))
    }


def _readings(path: Path, folder: Path, is_results: bool) -> list[str]:
    """List the IDs that a file's name may stand for, the most literal first."""
    name = EXTENSION.sub("", relative := path.relative_to(folder).as_posix())
    name = (name.removesuffix(path.suffix) if name == relative and not path.is_dir() else name).casefold()
    name = re.sub(r"\.(geo)?json$", "", name) if is_drawing(path) else name  # before .zip or .gz
    stems = [name, _RESULTS.sub("", name)] if is_results else [name]
    if not is_drawing(path):
        return [*stems, relative.casefold()]  # an unusual suffix stays in an ID
    return stems + [EXTENSION.sub("", _ROI_SET.sub("", stem)).removesuffix(".ome") for stem in stems]


def _chosen(paths: list[Path], id_: str) -> Path:
    """Of several files, the one that rulesight did not write holds the corrections. Those that it wrote agree."""
    if len(paths) > 1:
        paths = [path for path in paths if not _is_other_json(path)] or paths
        paths = [path for path in paths if not _is_written(path)] or [min(paths, key=is_drawing)]
    if other := next((path for path in paths if path.resolve() != paths[0].resolve()), None):
        raise InputError(f"{paths[0]} and {other} would share the ID '{id_}'. Move one of them out of the folder.")
    return paths[0]


def _is_other_json(path: Path) -> bool:
    """Many programs leave a JSON file of settings beside an image."""
    if path.suffix.lower() == ".json":
        with suppress(OSError), path.open("rb") as file:
            return not re.search(rb'"(Feature|FeatureCollection|coordinates)"', file.read(2**16))
    return False


def _is_written(path: Path) -> bool:
    if not is_drawing(path):
        return is_written_labels(path) or bool(class_names(path))
    # Both are slow to import.
    from rulesight.io.exchange.outlines import is_written_geojson
    from rulesight.io.exchange.rois import is_written_rois

    return is_written_rois(path) or is_written_geojson(path)
