"""The public names for using and writing rules. See docs/rules.md and docs/own-rules.md."""

from typing import TYPE_CHECKING, Any

from rulesight.tasks.segment import rules as _built_in
from rulesight.tasks.segment.rules import *  # noqa: F403
from rulesight.tasks.segment.rules.base import within

if TYPE_CHECKING:
    from rulesight.tasks.segment.graph import Objects

__all__ = ["Objects", "within"]
__all__ += _built_in.__all__


def __getattr__(name: str) -> Any:
    if name != "Objects":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from rulesight.tasks.segment.graph import Objects  # It imports SciPy, which is slow.

    return Objects


def __dir__() -> list[str]:
    return __all__
