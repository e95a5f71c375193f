"""The files of `segment` in a folder of results: where they lie, and whether they are ours and current."""

import csv
import hashlib
import json
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from rulesight.atomic import PARTIAL_PREFIX, atomic_path
from rulesight.errors import RunError
from rulesight.io.images.labels import is_written_labels
from rulesight.runs.folder import CONFIG, PREVIEW, REPORT
from rulesight.runs.results import PARTS, WAITING, ResultsFolder, remove_results, results_folder
from rulesight.runs.writer import writing_to
from rulesight.tasks.segment.answer import IMAGES, OBJECTS, SPOTS, Question
from rulesight.tasks.segment.batch.edits import is_saved_again, keeping_edits
from rulesight.tasks.segment.batch.request import OBJECTS_HEADER, SPOTS_HEADER
from rulesight.tasks.segment.batch.summary import IMAGES_HEADER, Summary
from rulesight.tasks.segment.images.listed import ImageList, ListedImage
from rulesight.tasks.segment.settings import PredictOptions, SegmentConfig
from rulesight.tasks.segment.sizes import SIZES, SIZES_COLUMNS

SETTINGS = Path(PARTS, "settings")  # from which the viewer fills its form
_REPLACING = Path(PARTS, "replacing.txt")
_SUFFIXES = {"labels": ".tif", "cells": ".tif", "nuclei": ".tif", "rois": ".zip", "geojson": ".geojson"}
_CONFIG_TITLE = "# The settings with which rulesight made these results. Give this file to --config to repeat them."
# Text near the start of each file, by which we know it for ours.
_SIGNATURES = {
    OBJECTS: OBJECTS_HEADER,
    IMAGES: IMAGES_HEADER,
    SPOTS: SPOTS_HEADER,
    SIZES: ",".join(SIZES_COLUMNS),
    REPORT: '<meta name="generator" content="rulesight">',
    "plots/*.svg": '/svg" data-generator="rulesight" width=',  # Editors rearrange these when they save a plot.
    "report_files/*.js": "rulesightPart(",
    CONFIG: _CONFIG_TITLE,
}


def kinds_of(options: PredictOptions) -> list[str]:
    """List the folders in which each image gets a file."""
    return [kind for kind in _SUFFIXES if kind == "labels" or getattr(options, kind)]


def _is_our_file(path: Path, kind: str) -> bool:
    # The last two modules take long to import, and most batches need neither.
    if kind == "rois":
        from rulesight.io.exchange.rois import is_written_rois

        return is_written_rois(path)
    if kind == "geojson":
        from rulesight.io.exchange.outlines import is_written_geojson

        return is_written_geojson(path)
    return is_written_labels(path)


def _is_signed(path: Path, signature: str) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return signature.encode() in file.read(1024)


def _kind_of(out: Path, path: Path) -> str | None:
    kind = path.relative_to(out).parts[0]
    return kind if _SUFFIXES.get(kind) == path.suffix else None


def _recognise(out: Path, signatures: Mapping[str, str], read: set[Path], path: Path) -> bool | None:
    """A file that another program saved again, such as corrected labels, is no longer ours. Nor is an input."""
    name = path.relative_to(out).as_posix()
    if kind := _kind_of(out, path):
        return _is_our_file(path, kind) and path.resolve() not in read
    if texts := [text for pattern, text in signatures.items() if fnmatchcase(name, pattern)]:
        is_ours = any(_is_signed(path, text) for text in texts) or (path.suffix == ".csv" and is_saved_again(out, path))
        return is_ours and path.resolve() not in read
    return False if path.resolve() in read else None


def state_of(paths: Iterable[Path]) -> list[tuple[str, int, int]]:
    """Give the name, size and time of each file, and of all files in each folder."""
    files = (file for path in paths for file in (sorted(path.rglob("*")) if path.is_dir() else [path]))
    return [(str(file), (stat := file.stat()).st_size, stat.st_mtime_ns) for file in files if file.is_file()]


class Stamps(NamedTuple):
    """Digests of the settings that each step depends on, with those of the steps before it."""

    outlining: str
    measuring: str
    writing: str


@dataclass(frozen=True)
class Outputs:
    """Where one image's results go. Its record is written last, and so marks it as finished."""

    out: Path
    id: str
    settings: str  # the stamp of all steps
    files: str | None = None  # a digest of its files' state; None takes them as unchanged
    outlines: str = ""  # a digest of all that its outlines depend on

    def file(self, kind: str) -> Path:
        return self.out / kind / f"{self.id}{_SUFFIXES[kind]}"

    def _part(self, suffix: str = "") -> Path:
        return self.out / PARTS / f"{_part_name(self.id)}{suffix}"

    @property
    def rows(self) -> Path:
        """The image's part of objects.csv."""
        return self._part(".csv")

    @property
    def spots(self) -> Path:
        """Its part of spots.csv."""
        return self._part("-spots.csv")

    def piece(self, t: int, number: int) -> Path:
        """Where all objects of a time point or tile are stored, whichever are kept."""
        return self._part() / f"{self.outlines}-{t}-{number}"

    def scratch(self, name: str) -> Path:
        return self._part() / name

    def finished(self) -> list[Summary] | None:
        """Give the summary of each time point, if the results are current and all there."""
        try:
            record = json.loads(self._part(".json").read_bytes())
            sizes = {name: (self.out / name).stat().st_size for name in record["sizes"]}
            if record["settings"] == self.settings and self.files in (None, record["files"]):
                return [Summary(**summary) for summary in record["frames"]] if sizes == record["sizes"] else None
        except (OSError, ValueError, KeyError, TypeError):
            pass
        return None

    def reopen(self) -> None:
        """Mark the image as unfinished, just before new files take the place of its earlier ones."""
        self._part(".json").unlink(missing_ok=True)

    def finish(self, time_points: Sequence[Summary], options: PredictOptions) -> None:
        kinds = kinds_of(options)
        unwanted = ((self.file(kind), kind) for kind in _SUFFIXES if kind not in kinds)
        remove_results(self.out, [path for path, kind in unwanted if path.exists() and _is_our_file(path, kind)])
        # The sizes expose a file that a power cut left empty, so no image needs to wait for the disk.
        files = [path for path in (self.rows, self.spots, *map(self.file, kinds)) if path.exists()]
        sizes = {path.relative_to(self.out).as_posix(): path.stat().st_size for path in files}
        record = {"settings": self.settings, "files": self.files, "sizes": sizes, "frames": [*map(vars, time_points)]}
        with atomic_path(self._part(".json"), durable=False) as temporary:
            temporary.write_text(json.dumps(record))
        for path in self._part().glob("*"):
            if not path.name.startswith(self.outlines):
                path.unlink()


def _part_name(image: str) -> str:
    return hashlib.sha256(ascii(image).encode()).hexdigest()[:24]


def count_others(out: Path, images: Iterable[str]) -> int:
    """Count the finished images in the folder that have none of these IDs."""
    return len({path.stem for path in (out / PARTS).glob("*.json")} - set(map(_part_name, images)))


def holds_results(out: Path) -> bool:
    """Tell whether an earlier batch finished an image here, even if its records have been deleted since."""
    if count_others(out, ()):
        return True
    if not _is_signed(out / IMAGES, IMAGES_HEADER):
        return False
    with (out / IMAGES).open(encoding="utf-8", errors="replace", newline="") as file:
        return any(row.get("status") != "failed" for row in csv.DictReader(file))


def _holds_only_failures(out: Path) -> bool:
    """A batch in which every image failed left nothing that its corrected call should have to overwrite."""
    names = {path.name for path in out.glob("*")} - {PREVIEW, *_SIGNATURES}
    return names == {PARTS} and not any(out.glob(f"{PARTS}/*/*")) and not holds_results(out)


def _ids(listed: ImageList) -> list[str]:
    return [item.source.id if isinstance(item, ListedImage) else item.id for item in listed.items]


def _recogniser(out: Path, questions: Sequence[Question], read: set[Path]) -> Callable[[Path], bool | None]:
    signatures = _SIGNATURES | {name: text for each in questions for name, text in each.signatures.items()}
    return partial(_recognise, out, signatures, read)


@contextmanager
def claim(
    out: Path, listed: ImageList, options: PredictOptions, questions: Sequence[Question], n_done: Callable[[], int]
) -> Iterator[ResultsFolder]:
    """Hold `out` for one batch, unless a file of the user's is in the way. No unfinished file outlives the block."""
    named = [value for _, value in options if isinstance(value, Path)]
    read = {path.resolve() for path in (*named, *(path for entry in listed.entries for path in entry.paths))}
    with writing_to(out):
        overwrite = options.overwrite or _holds_only_failures(out)
    recognise = _recogniser(out, questions, read if out.exists() else set())
    needed = [OBJECTS, IMAGES] + ([REPORT] if options.report else []) + ([SPOTS] if options.spots else [])
    needed += [name for question in questions for name in question.needed]
    needed += [f"{kind}/{each.source.id}{_SUFFIXES[kind]}" for each in listed.entries for kind in kinds_of(options)]
    holding = results_folder(out, overwrite, (), n_done, resume=options.resume, recognise=recognise)
    with ExitStack() as afterwards, holding as folder, ExitStack() as before_replacing:
        afterwards.callback(_forget_its_images, out)
        before_replacing.callback(_remove_unfinished, out)
        with writing_to(out):
            for name in needed:
                folder.check_free(name)
            _remove_unfinished(out)
            if folder.place != out:
                _hold_to_its_images(out, _ids(listed), options)
        yield folder


def within_a_run(out: Path, questions: Sequence[Question]) -> ResultsFolder:
    """Give the folder of a training, which holds its lock and has checked it."""
    return ResultsFolder(out, _recogniser(out, questions, set()), resume=True)


def _hold_to_its_images(out: Path, images: Iterable[str], options: PredictOptions) -> None:
    """The earlier results go when a replacing batch ends, so a call with fewer images must not end it."""
    ids, record = set(map(ascii, images)), out / _REPLACING
    if not options.resume:
        record.write_text("\n".join(ids), "ascii")
    elif record.exists() and (others := set(record.read_text("ascii", "replace").splitlines()) - ids):
        raise RunError(
            f"An --overwrite of {out} was stopped, and this call lacks {len(others):,} of its images. Resume it "
            f"with all of them, or delete {out / WAITING} to go on with the earlier results."
        )


def _forget_its_images(out: Path) -> None:
    with suppress(OSError):
        if not (out / WAITING).exists():
            (out / _REPLACING).unlink()


def _remove_unfinished(out: Path) -> None:
    """A process that is killed cannot remove the files that it was writing."""
    leftovers = [path for place in (PARTS, *_SUFFIXES) for path in (out / place).rglob(f"{PARTIAL_PREFIX}*")]
    for path in *leftovers, *out.glob(f"{PARTIAL_PREFIX}*"):
        with suppress(OSError):
            path.unlink()


@contextmanager
def scratch_folder(folder: ResultsFolder) -> Iterator[Path]:
    """Give a folder in which the tables and the report grow, until `publish` moves them."""
    path = folder.place / PARTS / "tables"
    shutil.rmtree(path, ignore_errors=True)
    try:
        with writing_to(folder.out):
            path.mkdir(parents=True)
            yield path
    finally:
        shutil.rmtree(path, ignore_errors=True)


def publish(scratch: Path, folder: ResultsFolder) -> list[str]:
    """Let the files in `scratch` replace all that was drawn from the earlier tables. Give warnings."""
    out, names = (
        folder.out,
        sorted(path.relative_to(scratch).as_posix() for path in scratch.rglob("*") if path.is_file()),
    )
    free = [name for name in names if folder.is_free(name)]
    with keeping_edits(folder, scratch, free) as warnings:
        if folder.place == out:
            stale = folder.earlier - {out / name for name in free}
            remove_results(out, [path for path in stale if not _kind_of(out, path)])
        for name in free:
            (target := folder.file(name)).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(scratch / name, target)
    if taken := sorted(set(names) - set(free)):
        more = f" So it is with {len(taken) - 1:,} more." if len(taken) > 1 else ""
        warnings.append(f"{out / taken[0]} is another program's file, and is kept. Move it to get ours.{more}")
    return warnings


def write_settings(scratch: Path, place: Path, options: PredictOptions, config: SegmentConfig | None) -> None:
    """Write the config file that repeats the batch, and what the viewer starts from."""
    # Where a batch ran is no part of what it did.
    repeating = options.model_copy(update={"workers": None, "scheduler": None})
    (scratch / CONFIG).write_text(f"{_CONFIG_TITLE}\n{repeating.to_toml()}", "utf-8", "backslashreplace")
    read: dict[str, Any] = {
        name: getattr(options, name) or getattr(config, name, None)
        for name in ("channel", "nuclei", "project", "pattern")
    }
    said = config and {"diameter": config.diameter_px, "shape": config.shape, "objects": config.objects}
    with atomic_path(place / SETTINGS, durable=False) as temporary:
        temporary.write_text(json.dumps(read | {"description": said}))
