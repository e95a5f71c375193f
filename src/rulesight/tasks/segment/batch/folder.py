"""The files in an output folder, and the rules for replacing or keeping earlier ones."""

import csv
import hashlib
import json
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from rulesight.atomic import PARTIAL_PREFIX, atomic_path
from rulesight.errors import RunError
from rulesight.io.images.labels import is_written_labels
from rulesight.runs.folder import PREVIEW, REPORT
from rulesight.runs.results import PARTS, WAITING, check_results_out, lock_results, replace_results
from rulesight.runs.writer import writing_to
from rulesight.tasks.segment.batch.request import OBJECTS_HEADER, SPOTS_HEADER
from rulesight.tasks.segment.batch.summary import IMAGES_HEADER, Summary
from rulesight.tasks.segment.images.listed import ImageList, ListedImage
from rulesight.tasks.segment.plates.experiment import EXPERIMENT_TABLES
from rulesight.tasks.segment.settings import PredictOptions, SegmentConfig
from rulesight.tasks.segment.sizes import SIZES, SIZES_COLUMNS
from rulesight.tasks.segment.tracks.time_lapse import TRACK_TABLES

OBJECTS, IMAGES, SPOTS = "objects.csv", "images.csv", "spots.csv"
SETTINGS = Path(PARTS, "settings")  # from which the viewer fills its form
_REPLACING = Path(PARTS, "replacing.txt")
# Text near the start of each file, by which we know it for ours.
_SIGNATURES = {OBJECTS: OBJECTS_HEADER, IMAGES: IMAGES_HEADER, REPORT: '<meta name="generator" content="rulesight">'}
_SIGNATURES |= {SPOTS: SPOTS_HEADER, SIZES: ",".join(SIZES_COLUMNS)} | EXPERIMENT_TABLES | TRACK_TABLES
_SUFFIXES = {"labels": ".tif", "cells": ".tif", "rois": ".zip", "geojson": ".geojson"}
_WITHOUT_EFFECT = {"report", "workers", "scheduler", "plate_map", "controls", "track", "track_distance"}
_NAMING_FILES = {"region", "boundaries", "superpixels", "parents", "truth"}  # the files count, not their spelling


def _is_ours(path: Path, kind: str) -> bool:
    # The last two modules take long to import, and most batches need neither.
    if kind == "rois":
        from rulesight.io.exchange.rois import is_written_rois

        return is_written_rois(path)
    if kind == "geojson":
        from rulesight.io.exchange.geojson import is_written_geojson

        return is_written_geojson(path)
    return is_written_labels(path)


def _is_our_table(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return _SIGNATURES[path.name].encode() in file.read(1024)


def unless_taken(path: Path, warn: Callable[[str], None]) -> Path | None:
    """Give the path of a table that nobody asked for, unless a file of the user's own has that name."""
    if path.exists() and not _is_our_table(path):
        warn(f"{path} is another program's file, and is kept. Move it to get our table of that name.")
        return None
    return path


def _kinds(options: PredictOptions) -> list[str]:
    return ["labels", *["cells"] * bool(options.cells), *["rois"] * options.rois, *["geojson"] * options.geojson]


def _state_of(path: Path) -> list[tuple[str, int, int]]:
    """Give the name, size and time of a file, or of all files in a folder."""
    files = sorted(path.rglob("*")) if path.is_dir() else [path]
    return [(str(file), (stat := file.stat()).st_size, stat.st_mtime_ns) for file in files if file.is_file()]


@dataclass(frozen=True)
class Outputs:
    """Where one image's results go. Its record is written last, and so marks it as finished."""

    out: Path
    id: str
    stamp: str  # a digest of all that the results depend on

    @classmethod
    def of(cls, out: Path, entry: ListedImage, options: PredictOptions, model_stamp: str) -> "Outputs":
        files = list(map(_state_of, entry.paths))
        causes = model_stamp, options.model_dump(exclude=_WITHOUT_EFFECT | _NAMING_FILES), list(entry.maps), files
        return cls(out, entry.source.id, hashlib.sha256(ascii(causes).encode()).hexdigest())

    def file(self, kind: str) -> Path:
        return self.out / kind / f"{self.id}{_SUFFIXES[kind]}"

    def _part(self, suffix: str) -> Path:
        return self.out / PARTS / f"{hashlib.sha256(ascii(self.id).encode()).hexdigest()[:24]}{suffix}"

    @property
    def rows(self) -> Path:
        """The image's part of objects.csv."""
        return self._part(".csv")

    @property
    def spots(self) -> Path:
        """Its part of spots.csv."""
        return self._part("-spots.csv")

    def piece(self, t: int, number: int) -> Path:
        """Where a finished time point or tile waits for the others."""
        return self._part("") / f"{self.stamp[:16]}-{t}-{number}.npz"

    def finished(self) -> list[Summary] | None:
        """Give the summaries of an earlier call, if its results are current and all there."""
        try:
            record = json.loads(self._part(".json").read_bytes())
            sizes = {name: (self.out / name).stat().st_size for name in record["sizes"]}
            is_current = record["stamp"] == self.stamp and sizes == record["sizes"]
            summaries = [Summary(**summary) for summary in record["frames"]]
            return summaries if is_current and not any(each.has_failed for each in summaries) else None
        except (OSError, ValueError, KeyError, TypeError):
            return None

    def reopen(self) -> None:
        """Mark the image as unfinished, just before new files take the place of its earlier ones."""
        self._part(".json").unlink(missing_ok=True)

    def finish(self, time_points: Sequence[Summary], options: PredictOptions) -> None:
        self._remove(_SUFFIXES.keys() - _kinds(options))
        # The sizes expose a file that a power cut left empty, so no image needs to wait for the disk.
        files = [path for path in (self.rows, self.spots, *map(self.file, _SUFFIXES)) if path.exists()]
        sizes = {path.relative_to(self.out).as_posix(): path.stat().st_size for path in files}
        with atomic_path(self._part(".json"), durable=False) as temporary:
            temporary.write_text(
                json.dumps({"stamp": self.stamp, "sizes": sizes, "frames": list(map(vars, time_points))})
            )
        if not any(each.has_failed for each in time_points):  # else a resume needs the pieces of the others
            shutil.rmtree(self._part(""), ignore_errors=True)

    def discard(self) -> None:
        """Remove results that are out of date, lest they pass for new ones."""
        self.reopen()
        self._remove(_SUFFIXES)

    def _remove(self, kinds: Iterable[str]) -> None:
        for kind in kinds:
            if (path := self.file(kind)).exists() and _is_ours(path, kind):
                path.unlink()


def record_settings(out: Path, options: PredictOptions, config: SegmentConfig | None) -> None:
    read = {name: getattr(options, name) or getattr(config, name, None) for name in ("channel", "project", "pattern")}
    said = config and {"diameter": config.diameter_px, "shape": config.shape, "objects": config.objects}
    with atomic_path(out / SETTINGS, durable=False) as temporary:
        temporary.write_text(json.dumps(read | {"description": said}))


def count_finished(out: Path) -> int:
    return sum(1 for _ in (out / PARTS).glob("*.json"))


def holds_results(out: Path) -> bool:
    """Tell whether an earlier batch finished an image here, even if its records have been deleted since."""
    if count_finished(out):
        return True
    if not _is_our_table(out / IMAGES):
        return False
    with (out / IMAGES).open(encoding="utf-8", errors="replace", newline="") as file:
        return any(row.get("status") != "failed" for row in csv.DictReader(file))


def working_folder(out: Path, options: PredictOptions) -> Path:
    """Give the folder to write to. A batch that replaces another grows beside it, also when it is resumed."""
    with writing_to(out):
        replaces = options.overwrite and (holds_results(out) or (out / "labels").exists())
        is_apart = replaces or (options.resume and (out / WAITING).exists())
    return out / WAITING if is_apart else out


@contextmanager
def claim(out: Path, inputs: ImageList, options: PredictOptions) -> Iterator[set[Path]]:
    """Hold `out` for one batch, and yield our earlier results. No unfinished file outlives the block."""
    with ExitStack() as stack:
        try:
            earlier = _replaceable(out, inputs, options) if out.exists() else set()
            stack.enter_context(lock_results(out))
            _remove_unfinished(out)
        except OSError as error:
            raise RunError(f"Cannot use {error.filename}: {error.strerror}. Choose another --out.") from error
        stack.callback(_remove_unfinished, out)
        if options.overwrite:
            shutil.rmtree(out / WAITING, ignore_errors=True)
        if working_folder(out, options) != out:
            named = (item.source if isinstance(item, ListedImage) else item for item in inputs.items)
            stack.callback(_forget_an_empty_replacement, out)
            _hold_to_its_images(out, {ascii(each.id) for each in named}, options)
        yield earlier


def _hold_to_its_images(out: Path, ids: set[str], options: PredictOptions) -> None:
    """The earlier results go when a replacing batch ends, so a call with fewer images must not end it."""
    with writing_to(out):
        record = out / _REPLACING
        if options.overwrite:
            record.write_text("\n".join(ids), "ascii")
        elif record.exists() and (others := set(record.read_text("ascii", "replace").splitlines()) - ids):
            raise RunError(
                f"An --overwrite of {out} was stopped, and this call lacks {len(others):,} of its images. Resume it "
                f"with all of them, or delete {out / WAITING} to go on with the earlier results."
            )


def _forget_an_empty_replacement(out: Path) -> None:
    """A replacing batch that has finished nothing leaves the folder as it was."""
    with suppress(OSError):
        if not any(path.is_file() for path in (out / WAITING).rglob("*")):
            shutil.rmtree(out / WAITING, ignore_errors=True)
            (out / _REPLACING).unlink(missing_ok=True)


def _remove_unfinished(out: Path) -> None:
    """A process that is killed cannot remove the files that it was writing."""
    leftovers = [path for place in (PARTS, *_SUFFIXES) for path in (out / place).rglob(f"{PARTIAL_PREFIX}*")]
    for path in *leftovers, *out.glob(f"{PARTIAL_PREFIX}*"):
        with suppress(OSError):
            path.unlink()


def remove_summaries(out: Path, earlier: set[Path], options: PredictOptions) -> None:
    """Remove what was drawn from the earlier tables, once the new ones stand."""
    for name in _SIGNATURES.keys() - {OBJECTS, IMAGES, *[SPOTS] * bool(options.spots)}:
        if out / name in earlier:
            (out / name).unlink(missing_ok=True)


def replace_earlier(out: Path, earlier: set[Path]) -> None:
    """Put the batch that grew beside an earlier one in its place."""
    _remove_unfinished(out)
    for path in set((out / PARTS).iterdir()) - {out / PARTS / "lock", out / WAITING}:
        remove: Callable[[Path], None] = shutil.rmtree if path.is_dir() else Path.unlink
        remove(path)
    replace_results(out, earlier)


def _replaceable(out: Path, inputs: ImageList, options: PredictOptions) -> set[Path]:
    """List our earlier results, or raise a RunError if anything else is in the way."""
    check_results_out(out)
    # A batch in which every image failed left nothing that its corrected call should have to overwrite.
    all_failed = (out / PARTS).is_dir() and {path.name for path in (out / PARTS).iterdir()} <= {"lock"}
    harmless = {PREVIEW, PARTS, *_SIGNATURES} if all_failed and not holds_results(out) else {PREVIEW}
    if not (options.overwrite or options.resume) and any(path.name not in harmless for path in out.iterdir()):
        raise RunError(f"{out} is not empty. Choose another --out, or add --resume or --overwrite.")
    ours = [
        path for kind, suffix in _SUFFIXES.items() for path in out.glob(f"{kind}/**/*{suffix}") if _is_ours(path, kind)
    ]
    ours += [out / name for name in _SIGNATURES if _is_our_table(out / name)]
    read = {path.resolve() for entry in inputs.entries for path in entry.paths}
    read |= {options.plate_map.resolve()} if options.plate_map else set()
    earlier = {path for path in ours if path.resolve() not in read and not path.name.startswith(PARTIAL_PREFIX)}
    targets = [Outputs(out, entry.source.id, "").file(kind) for entry in inputs.entries for kind in _kinds(options)]
    tables = [OBJECTS, IMAGES, REPORT, *[SPOTS] * bool(options.spots), *list(TRACK_TABLES) * options.track]
    for target in [out / name for name in tables + list(EXPERIMENT_TABLES) * bool(options.plate_map)] + targets:
        if target not in earlier and target.exists():
            raise RunError(f"{target} is an input or another program's file, and is kept. Choose another --out.")
    return earlier
