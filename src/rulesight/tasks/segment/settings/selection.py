"""Which objects the user keeps, and into which classes they fall."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from pydantic import Field, field_validator

from rulesight.config import Settings
from rulesight.tasks.segment.settings.lengths import NUMBER

Flag = Literal["border", "small", "large", "shape", "saturated", "recovered"]

MOST_CLASSES = 12  # their pairs make 66 columns
_SPELLINGS = str.maketrans({"≥": ">=", "≤": "<=", "≠": "!=", "\N{MINUS SIGN}": "-"})
_COMPARISON = re.compile(rf"(?:({NUMBER})\s*([<>]=?)\s*)?([a-z][\w.]*)(?:\s*([<>=!]=?)\s*({NUMBER}))?")
_NAMED = re.compile(r"([^<>=!:]+)[=:](?!=)(.*[<>=].*)")
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}


class Comparison(NamedTuple):
    """One column against a number."""

    column: str
    operator: str
    value: float

    def __str__(self) -> str:
        return f"{self.column}{self.operator}{self.value:.15g}"


class Criterion(NamedTuple):
    """Comparisons that must all hold, under a name that may be empty."""

    name: str
    comparisons: tuple[Comparison, ...]

    @classmethod
    def parse(cls, text: str) -> "Criterion":
        """Read what the user typed.

        Examples:
            >>> print(Criterion.parse("Ki-67: 50 < area_px <= 400 and C2_mean > 1e2"))
            ki_67=area_px>50 and area_px<=400 and c2_mean>100
        """
        rest, name = text.translate(_SPELLINGS).strip().casefold(), ""
        if named := _NAMED.fullmatch(rest):
            name, rest = re.sub(r"[\W_]+", "_", named[1]).strip("_"), named[2]
        comparisons = []
        for part in re.split(r"\sand\s|&&?", rest):
            match = _COMPARISON.fullmatch(part.strip())
            before, left, column, right, after = match.groups() if match else [""] * 5
            if not (left or right) or right == "!" or not all(math.isfinite(float(x)) for x in (before, after) if x):
                raise ValueError(f'{text!r} is not a column, one of > >= < <= == !=, and a number, as in "dab_od>0.2"')
            if left:
                comparisons.append(Comparison(column, _MIRRORED[left], float(before)))
            if right:
                comparisons.append(Comparison(column, "==" if right == "=" else right, float(after)))
        return cls(name, tuple(comparisons))

    @property
    def test(self) -> str:
        return " and ".join(map(str, self.comparisons))

    @property
    def columns(self) -> frozenset[str]:
        return frozenset(each.column for each in self.comparisons)

    def __str__(self) -> str:
        return f"{self.name}={self.test}" if self.name else self.test


def named_classes(texts: Sequence[str]) -> list[Criterion]:
    """Of several classes, one without a name is called after its column, with a number if others share that."""
    classes = list(map(Criterion.parse, texts))
    if len(classes) == 1:
        return classes
    totals, seen = Counter(each.comparisons[0].column for each in classes if not each.name), Counter[str]()
    for index, each in enumerate(classes):
        if not each.name:
            seen[column := each.comparisons[0].column] += 1
            classes[index] = each._replace(name=f"{column}_{seen[column]}" if totals[column] > 1 else column)
    return classes


class Selection(Settings):
    """What becomes of the objects once they are measured."""

    heading = "Which objects count?"

    keep: tuple[str, ...] = Field(
        default=(),
        description='Keep only the objects with, say, "c1_mean>60", or the spots with "snr>8". Repeatable.',
        json_schema_extra={"metavar": "TEST"},
    )
    drop: tuple[Flag, ...] = Field(default=(), description="Remove the objects that carry any of these flags.")
    positive: tuple[str, ...] = Field(
        default=(),
        description='Class the objects, as in "dab_od>0.2" or "ki67=c2_mean>100". Repeat it for double positives, '
        "or thrice on one column for an H-score.",
        json_schema_extra={"metavar": "[NAME=]TEST"},
    )

    @field_validator("keep", "drop", "positive", mode="before")
    @classmethod
    def _one_or_several(cls, value: Any) -> Any:
        if isinstance(value, Mapping):
            return [f"{name}={test}" for name, test in value.items()]
        return () if value is None else (value,) if isinstance(value, str) else value

    @field_validator("keep")
    @classmethod
    def _tests(cls, texts: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(Criterion.parse(text).test for text in texts)

    @field_validator("positive")
    @classmethod
    def _classes(cls, texts: tuple[str, ...]) -> tuple[str, ...]:
        if len(texts) > MOST_CLASSES:
            raise ValueError(f"give at most {MOST_CLASSES} classes")
        names = [each.name for each in named_classes(texts)]
        names += [f"{one}_{other}" for at, one in enumerate(names) for other in names[at + 1 :]]
        if twice := [name for name, count in Counter(names).items() if count > 1]:
            raise ValueError(f"two classes, or a class and a pair, would both be called {twice[0]!r}; rename one")
        return tuple(str(Criterion.parse(text)) for text in texts)
