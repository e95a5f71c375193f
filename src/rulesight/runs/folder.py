"""Reading a run, from its folder or its model file. Nothing in it is executed."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import BaseModel, ValidationError

from rulesight.config import Settings, parse_toml, read_toml
from rulesight.errors import ConfigError, RunError

if TYPE_CHECKING:
    from torch import Tensor

    from rulesight.runs.arrays import Arrays

Curves = dict[str, dict[str, list[tuple[int, float]]]]


def read_rows(path: Path) -> list[dict[str, Any]]:
    """Read the whole lines of the file; none if it is absent."""
    try:
        # What follows the last line break is empty, or a line that a kill cut short.
        *lines, _ = path.read_bytes().split(b"\n")
        return [{**row, "stage": str(row["stage"]), "step": int(row["step"])} for row in map(json.loads, lines)]
    except FileNotFoundError:
        return []
    except OSError as error:
        raise RunError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, KeyError, TypeError, RecursionError):
        raise RunError(f"{path} is damaged. Delete it to go on without the earlier curves.") from None


def read_curves(path: Path) -> Curves:
    """Group the rows by stage and by scalar."""
    curves: Curves = {}
    for row in read_rows(path):
        stage, step = row.pop("stage"), row.pop("step")
        for name, value in row.items():
            curves.setdefault(stage, {}).setdefault(name, []).append((step, value))
    return curves


FORMAT_VERSION = 5  # `migrations` knows the earlier ones

INFO = "run.json"
CONFIG = "config.toml"
MODEL = "model.safetensors"
METRICS = "metrics.jsonl"
REPORT = "report.html"
VALIDATION = "validation.json"
PREVIEW = "preview.png"  # a look at the inputs, which leaves a folder free for the run itself
CHECKPOINTS = "checkpoints"
TENSORBOARD = "tensorboard"
REPLACEMENT = "replacement"  # where `overwrite` trains, so that the finished run stays whole until the new one is

S = TypeVar("S", bound=Settings)


class RunInfo(BaseModel, frozen=True):
    """The content of run.json.

    Attributes:
        fingerprint: A digest of the training data.
        versions: The versions of the packages that began the run.
        stages: The stages begun so far, in their order.
        results: The files that the task wrote after the model, relative to the folder.
    """

    format_version: int
    task: str
    seed: int
    fingerprint: str
    versions: dict[str, str]
    stages: tuple[str, ...] = ()
    results: tuple[str, ...] = ()


def _packed_in(path: Path) -> dict[str, str]:
    from rulesight.runs.arrays import read_metadata  # `--help` would wait for NumPy

    try:
        return read_metadata(path)
    except RunError:
        return {}


def is_model_file(path: Path) -> bool:
    return path.is_file() and INFO in _packed_in(path)


class RunFolder:
    """The folder of one training run, or the file saved from it. A failure to read is a RunError that names it."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)

    def content(self, name: str) -> bytes:
        """Give run.json or config.toml as it is stored."""
        if not self.path.is_file():
            return (self.path / name).read_bytes()
        if (text := _packed_in(self.path).get(name)) is None:
            raise RunError(
                f"{self.path} is not a run: it is no saved model, or a damaged one. "
                "Give the --out folder of a training, or a file that `save` wrote."
            )
        return text.encode()

    @property
    def info(self) -> RunInfo:
        """The content of run.json, once it is known to be of a format that this release reads."""
        path = self.path / INFO
        try:
            content = json.loads(self.content(INFO))
            if content["format_version"] > FORMAT_VERSION:
                raise RunError(
                    f"{path} has format {content['format_version']}, but this rulesight reads up to format "
                    f"{FORMAT_VERSION}. Upgrade rulesight."
                )
            return RunInfo.model_validate(content)
        except (FileNotFoundError, NotADirectoryError):
            reason = f"it has no {INFO}" if self.path.is_dir() else "there is no such folder"
            raise RunError(f"{self.path} is not a run: {reason}. Give the --out folder of a training.") from None
        except OSError as error:
            raise RunError(f"Cannot read {path}: {error.strerror}.") from None
        except (ValidationError, ValueError, KeyError, TypeError, RecursionError):
            raise RunError(f"{path} is damaged, or rulesight did not write it.") from None

    def read_config(self, config_class: type[S]) -> S:
        """Read the settings of the run, inferred ones too."""
        task = self.info.task
        wanted = getattr(config_class, "task", task)
        if task != wanted:
            raise RunError(f"{self.path / INFO} describes a run of {task!r}, not of {wanted!r}.")
        try:
            return config_class(**self.read_settings())
        except ConfigError as error:
            raise RunError(
                f"{error} (config file: {self.path if self.path.is_file() else self.path / CONFIG})"
            ) from None

    def read_settings(self) -> dict[str, Any]:
        """Read config.toml in today's form, unchecked."""
        from rulesight.runs.migrations import migrated_settings

        info, path = self.info, self.path
        try:
            settings = parse_toml(self.content(CONFIG), path) if path.is_file() else read_toml(path / CONFIG)
        except ConfigError as error:
            raise RunError(str(error)) from None
        return migrated_settings(info.task, info.format_version, info.stages, settings)

    def read_arrays(self) -> "Arrays":
        """Read the trained model in today's form, without torch, and verify its checksum."""
        from rulesight.runs.arrays import read_arrays
        from rulesight.runs.migrations import migrated_weights

        arrays = read_arrays(self.finished_model())
        return migrated_weights(self.info.task, arrays, self.read_settings())

    def read_weights(self) -> "dict[str, Tensor]":
        """Read the same as tensors on the CPU."""
        from rulesight.runs.weights import tensors_of  # It imports torch, which takes seconds.

        return tensors_of(self.read_arrays())

    def finished_model(self) -> Path:
        """Give the path of the weights, which only a finished run has."""
        task, path = self.info.task, self.path if self.path.is_file() else self.path / MODEL
        if not path.exists():
            raise RunError(f"{path} is missing. If the run of `{task}` is unfinished, repeat it with --resume.")
        return path

    def read_curves(self) -> Curves:
        """Read `curves[stage][name]`, a list of (step, value). Names of validation scalars begin with `val/`."""
        return {} if self.path.is_file() else read_curves(self.path / METRICS)
