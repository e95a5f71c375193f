"""Which rules a run uses."""

from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field

from rulesight.tasks.segment.rules import Ellipse, Rod, Rule, Size, Support

Shape = Literal["round", "rod", "convex", "any"]
AnyRule = Annotated[Size | Ellipse | Rod | Support, Field(discriminator="kind")]


def with_defaults(rules: Sequence[Rule], shape: Shape, *, tiled: bool) -> tuple[Rule, ...]:
    """Add each rule that the shape implies and whose kind is not given."""
    of_shape: dict[str, list[Rule]] = {"round": [Ellipse()], "rod": [Rod()], "convex": [Ellipse()], "any": []}
    defaults = (Size(), *of_shape[shape], Support(contact=0) if tiled else Support())
    given = {rule.kind for rule in rules}
    return (*(rule for rule in defaults if rule.kind not in given), *rules)


def check_rules(rules: Sequence[Rule], shape: Shape, diameter: tuple[float, float], ndim: int | None) -> None:
    """Raise a ValueError if no object could satisfy all the rules. `ndim` is None until images have been read."""
