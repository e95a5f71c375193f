"""Which rules a run uses. A config names only a rule's kind, so it can never make us import code."""

import difflib
import tomllib
from collections.abc import Iterator, Sequence
from importlib.metadata import entry_points
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, SerializeAsAny

from rulesight.errors import ConfigError
from rulesight.tasks.segment import rules
from rulesight.tasks.segment.rules.base import Rule
from rulesight.tasks.segment.rules.conflicts import find_conflict
from rulesight.tasks.segment.rules.context import Ring, Support
from rulesight.tasks.segment.rules.rod import Rod
from rulesight.tasks.segment.rules.shape import Circle, Convexity, Ellipse, Rectangle
from rulesight.tasks.segment.rules.size import Alike, Size
from rulesight.tasks.segment.rules.template import Template

ENTRY_POINTS = "rulesight.rules"


def _kind_of(rule_class: type[Rule]) -> Any:
    return rule_class.model_fields["kind"].default


BUILT_IN: dict[str, type[Rule]] = {
    _kind_of(rule_class): rule_class for name in rules.__all__ if (rule_class := getattr(rules, name)) is not Rule
}


def _defined(parent: type[Rule]) -> Iterator[tuple[str, type[Rule]]]:
    """List the subclasses that have a kind of their own, older siblings first."""
    for child in parent.__subclasses__():
        if isinstance(kind := _kind_of(child), str) and kind != _kind_of(parent):
            yield kind, child
        yield from _defined(child)


def _class_of(kind: Any) -> type[Rule]:
    # The newest definition wins, as when a notebook's cell is run again.
    known = dict(_defined(Rule)) | BUILT_IN
    if isinstance(kind, str) and kind in known:
        return known[kind]
    installed = entry_points(group=ENTRY_POINTS)
    names = sorted({*known, *installed.names})
    if not isinstance(kind, str):
        raise ValueError(f"a rule needs a kind, one of {', '.join(names)}")
    if kind not in installed.names:
        close = difflib.get_close_matches(kind.lower(), names, n=1)
        raise ConfigError(
            f"Unknown rule kind {kind!r:.60}. {f'Did you mean {close[0]!r}? ' if close else ''}"
            f"Known kinds: {', '.join(names)}. For a rule of your own, define its class in Python first, "
            f"or install the package that registers it under the entry points {ENTRY_POINTS!r}."
        )
    entry = installed[kind]
    try:
        loaded = entry.load()
    except Exception as error:  # another package's code may fail in any way
        reason = " ".join(f"{type(error).__name__}: {error}".split())
        raise ConfigError(f"Cannot load the rule {kind!r} from {entry.value} ({reason}). Mend its package.") from error
    if not (isinstance(loaded, type) and issubclass(loaded, Rule) and _kind_of(loaded) == kind):
        raise ConfigError(f"{entry.value} is registered as the rule {kind!r}, but is no Rule of that kind. Mend it.")
    return loaded


def _check_own(rule: Rule) -> None:
    """Refuse, before any training, a user's rule that a run could not bring back from its config.toml."""
    rule_class, name = type(rule), type(rule).__name__
    inherited = [_kind_of(base) for base in rule_class.__bases__ if issubclass(base, Rule)]
    if rule.kind != _kind_of(rule_class) or rule.kind in (*BUILT_IN, *inherited):
        raise ValueError(f'the class {name} needs a kind of its own; add a line such as kind: str = "my-rule"')
    if rule_class.__call__ is Rule.__call__:
        raise ValueError(f"the rule {rule.kind!r} scores nothing; define {name}.__call__(self, objects)")
    try:
        stored = rule.to_toml()
        survives = rule_class(**tomllib.loads(stored)).to_toml() == stored
    except (TypeError, ValueError, ConfigError):
        survives = False
    if not survives:
        raise ValueError(
            f"the settings of the rule {rule.kind!r} cannot be stored in TOML; "
            "use numbers, strings, booleans and tuples of them, and None only as a default"
        )


def to_rule(value: Any) -> Rule:
    """Take a rule, or build it from a table with its kind and settings."""
    if isinstance(value, dict):
        rule_class = _class_of(value.get("kind"))
        try:
            value = rule_class(**value)
        except ConfigError as error:
            raise ConfigError(f"In the rule {value['kind']!r}: {error}") from None
    if not isinstance(value, Rule):
        raise ValueError("give a table with a kind, as under [[rules]], or in Python a rule such as Convexity()")
    if type(value) not in BUILT_IN.values():
        _check_own(value)
    return value


Shape = Literal["round", "rod", "convex", "any"]
AnyRule = Annotated[SerializeAsAny[Rule], BeforeValidator(to_rule)]

_WHOLE_OUTLINE = (Circle, Ellipse, Rectangle, Rod, Template)


def with_defaults(rules: Sequence[Rule], shape: Shape, *, tiled: bool) -> tuple[Rule, ...]:
    """Add each default rule whose kind is not given. A rule for the whole outline replaces that of the shape."""
    of_shape: dict[str, list[Rule]] = {"round": [Ellipse()], "rod": [Rod()], "convex": [Convexity()], "any": []}
    # Convexity admits corners, which the ellipse would punish. Of a rod it only asks that it be straight.
    replacing = (*_WHOLE_OUTLINE, Convexity) if shape == "round" else _WHOLE_OUTLINE
    is_replaced = any(isinstance(rule, replacing) and rule.weight > 0 for rule in rules)
    # Tiled objects touch all round and are full of lines. Rods touch along their whole length.
    is_rod = shape == "rod" or any(isinstance(rule, Rod) for rule in rules)
    support = Support(contact=0, faint=0.6) if tiled else Support(contact=0) if is_rod else Support()
    size = Size(tolerance=0.15) if is_rod else Size()
    alike = [] if tiled else [Alike()]  # a section cuts its cells at every size
    defaults = (size, *alike, *([] if is_replaced else of_shape[shape]), support)
    given = {rule.kind for rule in rules}
    return (*(rule for rule in defaults if rule.kind not in given), *rules)


def _ndims(rule: Rule) -> tuple[int, ...]:
    return (len(rule.centre),) if isinstance(rule, Ring) and rule.centre else rule.ndims


def check_rules(rules: Sequence[Rule], shape: Shape, diameter: tuple[float, float], ndim: int | None) -> None:
    """Raise a ValueError if no object could satisfy all the rules. `ndim` is None until images have been read."""
    active = [rule for rule in with_defaults(rules, shape, tiled=False) if rule.weight > 0]
    for rule in active:
        if ndim is not None and ndim not in _ndims(rule):
            remedy = f"give its centre {ndim} coordinates" if isinstance(rule, Ring) else "remove it"
            raise ValueError(f"the rule {rule.kind!r} does not work on {ndim}D images; {remedy}")
    possible = [n for n in (2, 3) if ndim in (None, n) and all(n in _ndims(rule) for rule in active)]
    conflicts = [find_conflict(active, diameter, n) for n in possible]
    if conflicts and all(conflicts):
        raise ValueError(conflicts[0])
