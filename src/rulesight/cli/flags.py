"""Flags made from the fields of a config. They collect text, and the config itself converts and checks it."""

import inspect
from argparse import SUPPRESS, Action, ArgumentParser, BooleanOptionalAction, Namespace, _ActionsContainer
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

from pydantic.fields import FieldInfo

from rulesight.config import FILE_ONLY, POSITIONAL, Bare, Settings, overlay
from rulesight.errors import ConfigError
from rulesight.runs.folder import CONFIG, INFO, RunFolder

PREFIX = "setting."
METAVARS = {int: "N", float: "X", Path: "PATH"}

S = TypeVar("S", bound=Settings)


class OneOrTwo(Action):
    """A flag such as `--spots A B`. The parser hands over its values one by one."""

    def __call__(self, parser: ArgumentParser, namespace: Namespace, values: Any, option_string: Any = None) -> None:
        setattr(namespace, self.dest, [*getattr(namespace, self.dest, []), *values])


def add_config_flags(parser: ArgumentParser, config_class: type[Settings]) -> None:
    """Add `--config` and a flag for each field. A nested group gets flags such as `--learner.steps`."""
    parser.add_argument("--config", type=Path, metavar="FILE", help="A TOML file of settings. Flags override it.")
    add_flags(parser, config_class)


def add_flags(parser: ArgumentParser, settings_class: type[Settings]) -> None:
    """Add a flag for each field, under the `heading` of the class that first declares it. Required ones come first."""
    bases = [base for base in reversed(settings_class.__mro__) if issubclass(base, Settings)]
    for heading in reversed(dict.fromkeys(vars(base).get("heading") for base in bases)):
        section_of(parser, heading)
    declared = {name: base for base in reversed(bases) for name in inspect.get_annotations(base)}
    own_first = list(declared)
    for name, field in sorted(
        settings_class.model_fields.items(), key=lambda item: (not item[1].is_required(), own_first.index(item[0]))
    ):
        section = section_of(parser, None if field.is_required() else vars(declared[name]).get("heading"))
        _add_field(parser, section, name, field, field.get_default(call_default_factory=True))


def section_of(parser: ArgumentParser, heading: str | None) -> _ActionsContainer:
    """Give the part of the help that has this heading, and add it if it is new."""
    if heading is None:
        return parser
    known = (group for group in parser._action_groups if group.title == heading)
    return next(known, None) or parser.add_argument_group(heading)


def given_flags(arguments: Namespace) -> dict[str, Any]:
    """Collect the values of the flags that `add_flags` added and the user gave."""
    given: dict[str, Any] = {}
    for destination, value in vars(arguments).items():
        if destination.startswith(PREFIX):
            for key in reversed(destination.removeprefix(PREFIX).split(".")):
                value = {key: value}
            given = overlay(given, value)
    return given


def config_from_flags(arguments: Namespace, config_class: type[S]) -> S:
    """Lay the given flags over the config file, if there is one."""
    if (path := arguments.config) is None:
        return settings_from_flags(arguments, config_class, ", on the command line or through --config")
    if path.name == CONFIG and path.with_name(INFO).exists():  # A run's own file may be of an earlier format.
        return config_class._from_table(RunFolder(path.parent).read_settings(), path, given_flags(arguments))
    return config_class.from_toml(path, **given_flags(arguments))


def settings_from_flags(arguments: Namespace, settings_class: type[S], where: str = "") -> S:
    given = given_flags(arguments)
    missing = [
        name.upper() if POSITIONAL in field.metadata else _flag(name)
        for name, field in settings_class.model_fields.items()
        if field.is_required() and name not in given
    ]
    if missing:
        raise ConfigError(f"Give {' and '.join(missing)}{where}.")
    return settings_class(**given)


def _add_field(parser: ArgumentParser, section: _ActionsContainer, key: str, field: FieldInfo, default: Any) -> None:
    if FILE_ONLY in field.metadata:
        return
    if isinstance(default, Settings):
        group = parser.add_argument_group(key.replace("_", "-"), field.description)
        for name, inner in type(default).model_fields.items():
            _add_field(parser, group, f"{key}.{name}", inner, getattr(default, name))
        return

    kind = _bare(field.annotation)
    description = (field.description or "").replace("%", "%%")
    # A flag that is not given must stay absent, or its default would override the config file.
    options: dict[str, Any] = {"default": SUPPRESS, "help": description}
    if POSITIONAL in field.metadata:
        count = "*" if get_origin(kind) is tuple else "?"
        section.add_argument(PREFIX + key, nargs=count, metavar=key.upper(), **options)
        return

    if field.is_required():
        options["help"] += " (required)"
    elif default not in (None, ()) and default is not False and not field.exclude:
        shown = " ".join(map(str, default)) if isinstance(default, tuple) else default
        options["help"] += f" (default: {shown})"
    if kind is bool:
        options["action"] = "store_true" if field.exclude else BooleanOptionalAction
    elif get_origin(kind) is tuple and ... in get_args(kind):
        options |= {"nargs": "+", "metavar": _metavar(get_args(kind)[0])}
        is_short = any(getattr(mark, "max_length", None) == 2 for mark in field.metadata)  # such as two channels
        if is_short:
            options["action"] = OneOrTwo
        elif get_args(kind)[0] is str:  # one name for each flag, so that a path after it is not taken for a name
            options |= {"nargs": None, "action": "append", "metavar": "NAME"}
        if get_origin(get_args(kind)[0]) is Literal:  # choices add up, as in `--drop small --drop large`
            options["action"] = "extend"
    elif get_origin(kind) is tuple:
        names = tuple(map(_metavar, get_args(kind)))
        options |= {"nargs": len(names), "metavar": ("LO", "HI") if len(names) == 2 else names}
        if get_args(kind) == (str, str):
            options["metavar"] = "NAME"
    else:
        options["metavar"] = _metavar(kind)
    if isinstance(field.json_schema_extra, dict) and "metavar" in field.json_schema_extra:
        metavar = field.json_schema_extra["metavar"]
        options["metavar"] = tuple(metavar) if isinstance(metavar, list) else metavar
    for mark in field.metadata:
        options |= {"nargs": "?", "const": mark.value} if isinstance(mark, Bare) else {}
    section.add_argument(_flag(key), dest=PREFIX + key, **options)


def _flag(key: str) -> str:
    return "--" + key.replace("_", "-")


def _bare(annotation: Any) -> Any:
    """Strip `Annotated` and `| None` from a type."""
    if get_origin(annotation) is Annotated:
        return _bare(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return _bare(next(member for member in get_args(annotation) if member is not NoneType))
    return annotation


def _metavar(annotation: Any) -> str:
    kind = _bare(annotation)
    return "{" + ",".join(get_args(kind)) + "}" if get_origin(kind) is Literal else METAVARS.get(kind, "TEXT")
