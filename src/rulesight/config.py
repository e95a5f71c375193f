"""Checked, frozen settings and their TOML form. It imports neither torch nor NumPy, so that `--help` is quick."""

import difflib
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self, TypeVar, get_args, get_origin

import tomli_w
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic._internal._model_construction import ModelMetaclass
from pydantic_core import ErrorDetails

from rulesight.errors import ConfigError

MAX_BYTES = 2**20
MAX_DEPTH = 32
MAX_VALUES = 100_000
THREADS_HELP = "The cores to compute on. Left out, all of them, but at most 8 for one network."

T = TypeVar("T")
POSITIONAL = "positional"
FILE_ONLY = "file only"
Positional = Annotated[T, POSITIONAL]
"""Marks a field that the command line takes without a flag: `images: Positional[tuple[Path, ...]]`."""
FileOnly = Annotated[T, FILE_ONLY]
"""Marks a field that has no flag, and is given in a config file or in Python."""


class Bare(NamedTuple):
    """Marks a field whose flag may come without a value, and then stands for this one."""

    value: Any


def _known_axes(value: str) -> str:
    letters = value.upper()
    if len(set(letters)) < len(letters) or not set("YX") <= set(letters) <= set("TZCYXS"):
        raise ValueError(f"{value!r} must name Y, X and any of T, Z, C and S (colour), each once")
    return letters


Axes = Annotated[str, AfterValidator(_known_axes)]
Device = Literal["auto", "cpu", "cuda", "mps"]


class _RaisesConfigError(ModelMetaclass):
    # Pydantic would call an `__init__` for nested models too, where an error would lose its key and break unions.
    # It never calls the class itself, so only the user's own call passes through here.
    def __call__(cls, /, *args: Any, **values: Any) -> Any:
        try:
            return super().__call__(*args, **values)
        except ValidationError as error:
            raise ConfigError(_explain(error, cls)) from None


class Settings(BaseModel, metaclass=_RaisesConfigError):
    """A group of settings. A bad value raises a one-line ConfigError that names its key.

    Validators raise ValueError. A union of Settings needs `Field(discriminator=...)`, or else the message
    may speak of the wrong member.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)
    heading: ClassVar[str | None] = None  # in `--help`, above the fields that this very class declares

    @model_validator(mode="before")
    @classmethod
    def _complete_groups(cls, values: Any) -> Any:
        """Fill a partly given group from its field's default, which may differ from its class's defaults."""
        if not isinstance(values, dict):
            return values
        completed = dict(values)
        for name, field in cls.model_fields.items():
            is_group = isinstance(field.default, Settings) and type(field.default) is field.annotation
            if is_group and isinstance(values.get(name), dict):
                completed[name] = overlay(field.default.model_dump(), values[name])
        return completed

    @model_validator(mode="before")
    @classmethod
    def _choices_in_any_case(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        fields = cls.model_fields
        return values | {name: _as_choice(values[name], fields[name].annotation) for name in values.keys() & fields}

    def replace(self, **changes: Any) -> Self:
        """Return a copy with other values. Unlike `model_copy`, this checks them."""
        return type(self)(**{**dict(self), **changes})

    @classmethod
    def from_toml(cls, path: str | Path, /, **overrides: Any) -> Self:
        """Read a config file. `overrides` win over it, key by key."""
        return cls._from_table(read_toml(Path(path)), path, overrides)

    @classmethod
    def _from_table(cls, values: dict[str, Any], path: str | Path, overrides: dict[str, Any]) -> Self:
        try:
            return cls(**overlay(cls._yielding_to(values, overrides), overrides))
        except ConfigError as error:
            raise ConfigError(f"{error} (config file: {path})") from None

    @classmethod
    def _yielding_to(cls, values: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
        """Drop the values of a file that only follow from others, which `overrides` replace."""
        return values

    def to_toml(self) -> str:
        """Write every setting that is not None. Paths become absolute, so that the file works from any folder."""
        return tomli_w.dumps(with_paths_as(Path.absolute, self.model_dump(exclude_none=True)))


class TrainConfig(Settings):
    """The settings that every task's training shares."""

    heading = "How should the training run?"
    task: ClassVar[str]

    out: Path = Field(description="The run folder to write.")
    val: Path | None = Field(default=None, description="Data on which the best checkpoint is chosen.")
    seed: int = Field(default=0, ge=0, lt=2**63, description="The seed of all random draws.")
    steps: int | None = Field(default=None, ge=1, description="Steps of every stage, in place of each stage's own.")
    init: Path | None = Field(default=None, description="An earlier run whose weights to start from.")
    # These two describe one call and not the run, so they are never stored.
    resume: bool = Field(default=False, exclude=True, description="Continue the run in the run folder.")
    overwrite: bool = Field(default=False, exclude=True, description="Replace the run in the run folder.")
    device: Device = Field(default="auto", description="Where to compute; auto takes a GPU if there is one.")
    threads: int | None = Field(default=None, ge=1, le=1024, description=THREADS_HELP)
    bf16: bool = Field(default=False, description="Train in bfloat16 mixed precision.")
    tensorboard: bool = Field(default=True, description="Write curves and pictures for TensorBoard.")
    wandb: str | None = Field(default=None, min_length=1, description="A Weights & Biases project to log to as well.")
    histograms: bool = Field(default=False, description="Log histograms of the gradients at each validation.")

    @model_validator(mode="after")
    def _resume_or_overwrite(self) -> Self:
        if self.resume and self.overwrite:
            raise ValueError("resume and overwrite exclude each other; give one of them")
        return self


class ResultOptions(Settings):
    """The flags of `predict` that every task has."""

    heading = "What should be written?"

    report: bool = Field(default=True, description="Write report.html.")
    overwrite: bool = Field(default=False, exclude=True, description="Replace earlier results in the folder.")


def _as_choice(value: Any, annotation: Any) -> Any:
    """Spell text as the choice of a type that differs from it only in letter case. Leave anything else as it is."""
    if type(value) in (list, tuple) and get_origin(annotation) is tuple:
        return [_as_choice(item, annotation) if isinstance(item, str) else item for item in value]
    for argument in get_args(annotation) if isinstance(value, str) else ():
        if get_origin(annotation) is not Literal:
            value = _as_choice(value, argument)
        elif isinstance(argument, str) and argument.casefold() == value.casefold():
            return argument
    return value


def overlay(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Lay `changes` over `base`. Tables merge key by key; any other value replaces the old one."""
    merged = dict(base)
    for key, value in changes.items():
        both_tables = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = overlay(merged[key], value) if both_tables else value
    return merged


def read_toml(path: Path) -> dict[str, Any]:
    """Read a TOML file of bounded size, or raise a ConfigError that names it."""
    try:
        with path.open("rb") as file:
            return parse_toml(file.read(MAX_BYTES + 1), path)
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None


def parse_toml(content: bytes, path: Path) -> dict[str, Any]:
    too_deep = f"{path} is nested deeper than {MAX_DEPTH} levels, the limit for a config file."
    if len(content) > MAX_BYTES:
        raise ConfigError(f"{path} is larger than 1 MiB, the limit for a config file.")
    try:
        values = tomllib.loads(content.decode("utf-8-sig"))
    except ValueError as error:
        raise ConfigError(f"{path} is not valid TOML in UTF-8: {error}.") from None
    except RecursionError:
        raise ConfigError(too_deep) from None

    level: list[Any] = [values]
    count = 0
    for _ in range(MAX_DEPTH + 1):
        containers = [item.values() if isinstance(item, dict) else item for item in level if type(item) in (dict, list)]
        level = [child for container in containers for child in container]
        count += len(level)
    if level:
        raise ConfigError(too_deep)
    if count > MAX_VALUES:
        raise ConfigError(f"{path} holds more than {MAX_VALUES:,} values, the limit for a config file.")
    return values


def with_paths_as(spell: Callable[[Path], object], value: Any) -> Any:
    """Turn every path in nested settings into text."""
    if isinstance(value, dict):
        return {key: with_paths_as(spell, item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [with_paths_as(spell, item) for item in value]
    return str(spell(value)) if isinstance(value, Path) else value


def _explain(error: ValidationError, root: type) -> str:
    # A misspelt key also counts as a missing one, and the spelling is the cause.
    problem: ErrorDetails = min(error.errors(), key=lambda details: details["type"] != "extra_forbidden")
    key, neighbours = _locate(root, problem["loc"])
    if problem["type"] == "extra_forbidden":
        close = difflib.get_close_matches(str(problem["loc"][-1]), neighbours, n=1)
        hint = f"Did you mean {close[0]!r}?" if close else f"Known here: {', '.join(neighbours)}."
        return f"Unknown setting {key!r}. {hint}"
    if problem["type"] == "missing":
        return f"The setting {key!r} is required."
    reason = " ".join(problem["msg"].removeprefix("Value error, ").split()).rstrip(".")
    subject = f"Bad value for {key!r}" if key else "Bad settings"
    shows_input = problem["type"] != "value_error" and isinstance(problem["input"], str | int | float)
    return f"{subject}: {reason[:1].lower()}{reason[1:]}" + (
        f" (got {problem['input']!r:.60})." if shows_input else "."
    )


def _locate(root: type, location: tuple[int | str, ...]) -> tuple[str, list[str]]:
    """Turn pydantic's location into a key such as `rules[0].weight`, and list the keys allowed in its table."""
    key, names = "", list[str]()
    groups = _groups_in(root)
    for position, part in enumerate(location):
        if isinstance(part, int):
            key += f"[{part}]"
            continue
        is_last = position == len(location) - 1
        # Inside a union, pydantic inserts the member's tag or class name, which is no key.
        members = [g for g in groups if part in (g.__name__, *(field.default for field in g.model_fields.values()))]
        if members and len(groups) > 1 and not is_last:
            groups = members
            continue
        names = list(dict.fromkeys(name for group in groups for name in group.model_fields))
        if part in names or (is_last and groups):
            key += f".{part}"
            fields = [group.model_fields[part] for group in groups if part in group.model_fields]
            groups = [inner for field in fields for inner in _groups_in(field.annotation)]
    return key.removeprefix("."), names


def _groups_in(annotation: Any) -> list[type[Settings]]:
    if isinstance(annotation, type) and issubclass(annotation, Settings):
        return [annotation]
    return [group for argument in get_args(annotation) for group in _groups_in(argument)]
