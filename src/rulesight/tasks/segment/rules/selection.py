"""Which rules a run uses."""

from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import BeforeValidator, SerializeAsAny

from rulesight.tasks.segment.rules.base import Rule
from rulesight.tasks.segment.rules.circle import Circle
from rulesight.tasks.segment.rules.conflicts import find_conflict
from rulesight.tasks.segment.rules.context import Ring
from rulesight.tasks.segment.rules.hull import Convexity, Rectangle
from rulesight.tasks.segment.rules.kinds import to_rule
from rulesight.tasks.segment.rules.rod import Rod
from rulesight.tasks.segment.rules.shape import Ellipse
from rulesight.tasks.segment.rules.size import Alike, Size
from rulesight.tasks.segment.rules.support import Support
from rulesight.tasks.segment.rules.template import Template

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
