"""Writing a run: claiming its folder, deciding whether it may resume, keeping its files in step, and saving it."""

import json
import platform
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import tomli_w

from rulesight.atomic import PARTIAL_PREFIX, write_atomically
from rulesight.config import Settings, TrainConfig, with_paths_as
from rulesight.errors import RunError
from rulesight.runs.folder import (
    CHECKPOINTS,
    CONFIG,
    FORMAT_VERSION,
    INFO,
    METRICS,
    MODEL,
    PREVIEW,
    REPLACEMENT,
    REPORT,
    TENSORBOARD,
    VALIDATION,
    RunFolder,
    RunInfo,
    is_model_file,
    read_rows,
)
from rulesight.runs.locks import lock

FREE_KEYS = frozenset({"device", "threads", "tensorboard", "wandb", "histograms", "steps"})


def changed_settings(stored: Settings, current: Settings) -> list[str]:
    """Describe each setting that differs and would alter the model, as in `seed (was 0, now 1)`."""
    old, new = _flatten(stored.model_dump()), _flatten(current.model_dump())
    return [
        f"{key} (was {old.get(key)}, now {new.get(key)})"
        for key in {**old, **new}
        if old.get(key) != new.get(key)
        and key.rpartition(".")[2] not in FREE_KEYS
        # Runs and data may move: the fingerprint tells whether the data is the same.
        and not (_is_location(old.get(key)) and _is_location(new.get(key)))
    ]


def _flatten(table: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in table.items():
        if isinstance(value, dict):
            flat |= _flatten(value, f"{prefix}{key}.")
        elif isinstance(value, tuple) and any(isinstance(item, dict) for item in value):
            flat |= _flatten({f"{key}[{index}]": item for index, item in enumerate(value)}, prefix)
        else:
            flat[prefix + key] = value
    return flat


def _is_location(value: Any) -> bool:
    return isinstance(value, Path) or (isinstance(value, tuple) and any(isinstance(item, Path) for item in value))


LOCK = ".lock"
RECORDED_PACKAGES = ("rulesight", "torch", "lightning-fabric", "numpy", "scipy", "scikit-image", "bioimage-cpp")
# A folder that is no run but holds one of these is someone's data, which the run would write over.
RESERVED = (CONFIG, MODEL, METRICS, REPORT, VALIDATION, CHECKPOINTS, TENSORBOARD, "labels", "objects.csv", "images.csv")


def check_out(config: TrainConfig) -> None:
    """Raise a RunError unless training may write to `config.out`. This changes nothing."""
    out = config.out
    with writing_to(out):
        if not out.exists():
            return
        if not out.is_dir():
            raise RunError(f"{out} is a file. Give a folder as --out.")
        names = {entry.name for entry in out.iterdir() if not entry.name.startswith((LOCK, PARTIAL_PREFIX))} - {PREVIEW}
    if not names:
        return
    if config.overwrite and config.init is not None and config.init.resolve() == out.resolve():
        raise RunError(f"--overwrite would delete {out}, which --init starts from. Give another --out.")
    if not (config.resume or config.overwrite):
        raise RunError(f"{out} is not empty. Give another --out, or add --resume or --overwrite.")
    if INFO in names:
        task = RunFolder(out).info.task
        if config.resume and task != config.task:
            raise RunError(f"Cannot resume {out}: it is a run of {task!r}, not of {config.task!r}.")
    elif config.resume:
        raise RunError(f"Cannot resume {out}: it is not empty, and has no {INFO}. Give another --out.")
    elif clashes := sorted(names.intersection(RESERVED)):
        raise RunError(f"{out} is not a run, and training would write over its {clashes[0]}. Give another --out.")


def training_folder(config: TrainConfig) -> RunFolder:
    """Give the folder that holds the stages: `out`, or one inside it while a finished run is being replaced."""
    aside = config.out / REPLACEMENT
    replaces = (config.overwrite and (config.out / MODEL).exists()) or (config.resume and (aside / INFO).exists())
    return RunFolder(aside if replaces else config.out)


def across_formats(config: TrainConfig, note: Callable[[str], None]) -> TrainConfig | None:
    """Give the settings to train with. Checkpoints of an earlier format are not resumed, and None means: do nothing."""
    folder = training_folder(config)
    if not (config.resume and (folder.path / CONFIG).exists()) or folder.info.format_version == FORMAT_VERSION:
        return config
    if (folder.path / MODEL).exists():
        note(f"{config.out} was finished by an earlier version, and stays as it is. To go on, give it to --init.")
        return None
    note(f"{config.out} was begun by an earlier version, so its training starts again.")
    return config.replace(resume=False, overwrite=True)


def write_model_file(run: RunFolder, config: Settings, path: Path) -> None:
    """Save a run in one file, with run.json and config.toml among its metadata. It names none of the user's files."""
    from rulesight.runs.arrays import write_arrays  # `--help` would wait for NumPy

    if path.exists() and not is_model_file(path):
        raise RunError(f"{path} exists, is no saved model, and is kept. Give the model another name.")
    info = run.info.model_copy(update={"format_version": FORMAT_VERSION, "results": ()})
    settings = tomli_w.dumps(with_paths_as(lambda _: "omitted", config.model_dump(exclude_none=True)))
    write_arrays(path, run.read_arrays(), {INFO: info.model_dump_json(), CONFIG: settings})


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Turn a failure of the file system into a RunError."""
    try:
        yield
    except OSError as error:
        raise RunError(f"Cannot write {error.filename or path}: {error.strerror or error}.") from error


class RunWriter:
    """Holds the lock of a run folder, from its creation until `close`. The lock of a killed process clears itself."""

    def __init__(self, config: TrainConfig, fingerprint: str) -> None:
        self.folder, self._out = training_folder(config), config.out
        self._before_results: set[str] | None = None
        with writing_to(self._out), ExitStack() as stack:
            self._out.mkdir(parents=True, exist_ok=True)
            busy = f"Another training is using {self._out}. Wait for it, or give another --out."
            stack.enter_context(lock(self._out / LOCK, busy))
            self._claim(config, fingerprint)
            self._lock = stack.pop_all()

    @property
    def _path(self) -> Path:
        return self.folder.path

    def checkpoint_path(self, stage: str) -> Path:
        return self._path / CHECKPOINTS / stage / "checkpoint.pt"

    def rewind(self, stage: str, first_step: int) -> None:
        """Prepare to train `stage`: forget its rows from `first_step` on, and the later stages, which built on it."""
        stages = self._info.stages
        position = stages.index(stage) if stage in stages else len(stages)
        earlier, later = stages[:position], stages[position + 1 :]
        with writing_to(self._path):
            self._remove(self._files_of(later if first_step else (stage, *later)))
        kept = [
            row
            for row in read_rows(self._path / METRICS)
            if row["stage"] in earlier or (row["stage"] == stage and row["step"] < first_step)
        ]
        write_atomically(self._path / METRICS, "".join(json.dumps(row) + "\n" for row in kept).encode())
        self._write_info(stages=(*earlier, stage))

    def expect_results(self) -> None:
        """Call this once the model is written. Files that appear from now on are ours, for `overwrite` to remove."""
        if self._path != self._out:
            with writing_to(self._out):
                self._replace_finished_run()
        self._before_results = set(self._files())

    def close(self) -> None:
        with self._lock:
            if self._before_results is not None:
                results = set(self._files()) - self._before_results
                self._write_info(results=tuple(sorted(results.union(self._info.results))))

    def _claim(self, config: TrainConfig, fingerprint: str) -> None:
        check_out(config)  # Another run may have come and gone while the task read its inputs.
        is_run = (self._path / INFO).exists()
        if is_run:
            self._remove(path for path in self._files().values() if path.name.startswith(PARTIAL_PREFIX))
        if is_run and config.resume and (self.folder.info.stages or (self._path / CONFIG).exists()):
            self._info = self.folder.info
            self._check_resume(config, fingerprint)
        else:
            if is_run:
                self._clear(self.folder.info)
            versions = {"python": platform.python_version(), **{name: version(name) for name in RECORDED_PACKAGES}}
            self._info = RunInfo(
                format_version=FORMAT_VERSION,
                task=config.task,
                seed=config.seed,
                fingerprint=fingerprint,
                versions=versions,
            )
            self._write_info()
        write_atomically(self._path / CONFIG, config.to_toml().encode(errors="replace"))

    def _check_resume(self, config: TrainConfig, fingerprint: str) -> None:
        changes = changed_settings(self.folder.read_config(type(config)), config)
        if fingerprint != self._info.fingerprint:
            changes.insert(0, "the data")
        if changes:
            raise RunError(
                f"Cannot resume {self._out}, because of changes to {', '.join(changes)}. "
                "Undo them, or start anew with --overwrite."
            )

    def _replace_finished_run(self) -> None:
        """The old model stays usable until the last three moves."""
        aside, last = self._path, (CONFIG, MODEL, INFO)
        new = [*self._files_of(self._info.stages), *aside.glob(METRICS), *(aside / name for name in last)]
        self.folder = RunFolder(self._out)
        self._clear(self.folder.info, kept=last)
        for path in new:
            (target := self._out / path.relative_to(aside)).parent.mkdir(parents=True, exist_ok=True)
            path.replace(target)
            self._remove([path])

    def _clear(self, old: RunInfo, kept: Iterable[str] = ()) -> None:
        own = {CONFIG, MODEL, METRICS, REPORT, VALIDATION, *old.results}.difference(kept)
        self._remove(self._files_of(old.stages))
        self._remove(path for name, path in self._files().items() if name in own)

    def _files(self) -> dict[str, Path]:
        """List the folder. We remove only from this list, so that no name in run.json can lead out of the folder."""
        return {path.relative_to(self._path).as_posix(): path for path in self._path.rglob("*") if path.is_file()}

    def _files_of(self, stages: Iterable[str]) -> list[Path]:
        checkpoints = {self.checkpoint_path(stage) for stage in stages}
        events = tuple(f"{TENSORBOARD}/{stage}/events.out.tfevents." for stage in stages)
        return [path for name, path in self._files().items() if path in checkpoints or name.startswith(events)]

    def _remove(self, paths: Iterable[Path]) -> None:
        for path in paths:
            path.unlink(missing_ok=True)
            with suppress(OSError):  # The first folder that still holds something ends this.
                for parent in path.relative_to(self._path).parents[:-1]:
                    (self._path / parent).rmdir()

    def _write_info(self, **changes: Any) -> None:
        self._info = self._info.model_copy(update=changes)
        write_atomically(self._path / INFO, (json.dumps(self._info.model_dump(), indent=2) + "\n").encode())
