"""Lengths as users give them: in pixels, or with a unit."""

import math
import re
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator

NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"
_MICROMETRES = {"nm": 1e-3, "um": 1.0, "μm": 1.0, "micron": 1.0, "microns": 1.0, "mm": 1e3}


def _to_length(value: Any) -> Any:
    """Give a number of pixels, or micrometres as text such as "8um"."""
    if not isinstance(value, str):
        return value
    # Case folding also turns the micro sign into a Greek mu.
    match = re.fullmatch(r"\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*([^\W\d]*)\s*", value.casefold())
    if match is None or match[2] not in ("", "px", *_MICROMETRES) or not math.isfinite(number := float(match[1])):
        raise ValueError(f"{value!r} is no length; write pixels as 15, or a size with a unit as 6.5um")
    return f"{number * _MICROMETRES[match[2]]:.12g}um" if match[2] in _MICROMETRES else number


def number_of(length: float | str) -> float:
    return float(length.removesuffix("um")) if isinstance(length, str) else length


def _ordered_and_positive(value: tuple[float | str, float | str]) -> tuple[float | str, float | str]:
    if type(value[0]) is not type(value[1]):
        raise ValueError("give both diameters in pixels or both with a unit, as in 8um 20um")
    low, high = map(number_of, value)
    if min(low, high) <= 0:
        raise ValueError(f"diameters must be positive, not {low:g} and {high:g}")
    if low > high:
        raise ValueError(f"the range is reversed; give the smaller diameter first: {high:g} {low:g}")
    return value


def _positive(length: float | str) -> float | str:
    if number_of(length) <= 0:
        raise ValueError(f"it must be positive, not {length}")
    return length


Length = Annotated[float | str, BeforeValidator(_to_length)]
Diameters = Annotated[tuple[Length, Length], AfterValidator(_ordered_and_positive)]
PositiveLength = Annotated[Length, AfterValidator(_positive)]
