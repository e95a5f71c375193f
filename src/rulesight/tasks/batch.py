"""Working through input files, of which one bad one stops no other, and what the commands then print."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from rulesight.errors import InputError, is_out_of_memory

if TYPE_CHECKING:
    from rulesight.training import Engine

Progress = Callable[[int, int], None]
Row = Sequence[object]

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass
class Outcome:
    """What `predict` or `evaluate` did.

    Attributes:
        n_done: The inputs that gave a result.
        failures: One line for each input that gave none.
        scores: What `evaluate --json` prints.
    """

    n_done: int = 0
    failures: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    text: str = ""
    scores: dict[str, Any] = field(default_factory=dict)
    report: Path | None = None

    def each(
        self, items: Sequence[Item], work: Callable[[Item], Result], on_progress: Progress | None = None
    ) -> Iterator[tuple[Item, Result]]:
        """Yield the items with their results. One that raises an InputError becomes a failure."""
        for done, item in enumerate(items):
            if on_progress:
                on_progress(done, len(items))
            try:
                result = work(item)
            except InputError as error:
                self.failures.append(str(error))
            else:
                self.n_done += 1
                yield item, result

    def require_some(self) -> None:
        if not self.n_done:
            others = f" ({len(self.failures) - 1} more failed, and none is left.)" * (len(self.failures) > 1)
            raise InputError(self.failures[0] + others)

    def tell(self, engine: "Engine") -> None:
        """Pass on what went wrong in reading the training data, and stop if nothing is left of it."""
        self.require_some()
        for warning in self.warnings:
            engine.note(f"Warning: {warning}")
        for failure in self.failures:
            engine.fail(failure)

    def to_text(self) -> str:
        return self.text

    def to_dict(self) -> dict[str, Any]:
        return _without_nan(self.scores)


@contextmanager
def within_memory(path: Path) -> Iterator[None]:
    """Let an input that is too large fail by name, so that the others go on."""
    try:
        yield
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        raise InputError(f"{path} does not fit in memory. Divide it, or use a machine with more memory.") from None


def _without_nan(value: Any) -> Any:
    """JSON has no NaN, so a score without a value becomes null."""
    if isinstance(value, dict):
        return {key: _without_nan(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_without_nan, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 'es' if noun.endswith(('s', 'x')) else 's'}"


def cell_text(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.3f}" if math.isfinite(value) else "n/a"
    return "n/a" if value is None else str(value)


def text_table(rows: Iterable[Row]) -> str:
    """Align the first column to the left and the others to the right."""
    cells = [list(map(cell_text, row)) for row in rows]
    first, *others = (max(map(len, column)) for column in zip(*cells, strict=True))
    return "\n".join("  ".join([row[0].ljust(first), *map(str.rjust, row[1:], others)]) for row in cells)


def spread_indices(length: int, count: int) -> list[int]:
    """Choose up to `count` positions that are spread evenly over `length`."""
    count = min(count, length)
    return [(2 * index + 1) * length // (2 * count) for index in range(count)]


def spread(items: Sequence[Item], count: int) -> list[Item]:
    return [items[index] for index in spread_indices(len(items), count)]


def hold_out(items: Sequence[Item], count: int) -> tuple[list[Item], list[Item]]:
    """Give the items to learn from, and at least one to judge by. A single one has to serve for both."""
    spared = spread_indices(len(items), max(count, 1))
    rest = [item for index, item in enumerate(items) if index not in spared]
    return rest or list(items), [items[index] for index in spared]
