"""What one question adds to the terminal and to the report."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Answer:
    """`template` names a file in report/templates, which gets what `shown` gives under the name `answer`."""

    lines: list[str]
    template: str
    shown: Callable[[], Mapping[str, Any]]  # called only for a report, as charts are slow to make
    warnings: list[str] = field(default_factory=list)
