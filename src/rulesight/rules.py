"""The public names for using and writing rules. See docs/rules.md."""

from typing import TYPE_CHECKING, Any

from rulesight.tasks.segment.rules import (
    Alike,
    Aspect,
    Circle,
    Convexity,
    Count,
    Ellipse,
    Intensity,
    Rectangle,
    Ring,
    Rod,
    Roundness,
    Rule,
    Size,
    Support,
    Template,
)
from rulesight.tasks.segment.rules.base import within

if TYPE_CHECKING:
    from rulesight.tasks.segment.graph.objects import Objects

__all__ = [
    "Alike",
    "Aspect",
    "Circle",
    "Convexity",
    "Count",
    "Ellipse",
    "Intensity",
    "Objects",
    "Rectangle",
    "Ring",
    "Rod",
    "Roundness",
    "Rule",
    "Size",
    "Support",
    "Template",
    "within",
]


def __getattr__(name: str) -> Any:
    if name != "Objects":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from rulesight.tasks.segment.graph.objects import Objects  # It imports SciPy and torch, which take seconds.

    return Objects


def __dir__() -> list[str]:
    return __all__
