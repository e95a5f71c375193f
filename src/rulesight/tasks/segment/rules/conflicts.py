"""Finding rules that no object can satisfy together. Each rule bounds some quantities, and the bounds must meet."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from rulesight.tasks.segment.rules import (
    Aspect,
    Circle,
    Contrast,
    Count,
    Intensity,
    Length,
    Rectangle,
    Ring,
    Rod,
    Roundness,
    Rule,
)
from rulesight.tasks.segment.rules.template import Template, moments

Bounds = dict[str, tuple[float, float]]

# Between different kinds the geometry is approximate, and a near miss still scores well.
_MARGIN = 1.15
_FREE = (1e-6, np.inf)


def _capsule_diameter(width: float, length: float, ndim: int) -> float:
    straight = length / width - 1 if length > width else 0
    return width * (1 + straight * (4 / np.pi if ndim == 2 else 1.5)) ** (1 / ndim)


def _bounds_of_sides(rule: Rod | Rectangle, ndim: int) -> Bounds:
    (thinnest, widest), (shortest, longest) = rule.width or _FREE, rule.length or _FREE
    widest, shortest = min(widest, longest), max(shortest, thinnest)
    ends, slimness = ((thinnest, shortest), (widest, longest)), max(shortest / widest, 1)
    bounds = {"a width": (thinnest, widest), "a length": (shortest, longest)}
    if isinstance(rule, Rectangle):
        low, high = (2 * np.sqrt(width * length / np.pi) for width, length in ends)
        return bounds | {"a diameter": (low, high), "an aspect": (slimness, longest / thinnest)}
    low, high = (_capsule_diameter(width, length, ndim) for width, length in ends)
    # Bending lowers a rod's aspect, and it is roundest when it closes to a ring.
    bent = {"an aspect": (1, 1.2 * longest / thinnest), "a roundness": (0, min(2 * np.pi / slimness, 1))}
    return bounds | bent | {"a diameter": (low, high)}


def _bounds(rule: Rule, ndim: int) -> Bounds:
    match rule:
        case Rod() | Rectangle():
            return _bounds_of_sides(rule, ndim)
        case Aspect():
            return {"an aspect": rule.range}
        case Roundness():
            return {"an aspect": (1, 1 / rule.minimum), "a roundness": (rule.minimum, 1)}
        case Circle():
            # Part of the circle may be hidden, the more so the fewer votes it needs.
            low, high = rule.radius or _FREE
            size = (2 * low * rule.votes**2, 2 * high / rule.votes)
            return {"a radius": (low, high), "a diameter": size, "an aspect": (1, 1.2 / rule.votes**2)}
        case Template():
            aspects = [np.sqrt(np.linalg.cond(moments(polygon)[2])) for polygon in rule.outlines]
            return {"an aspect": (max(min(aspects) / 1.3, 1), max(aspects) * 1.3)}
        case Ring():
            centre = rule.centre or "the middle"
            angles = {"any": (0, 90), "radial": (0, 0), "tangential": (90, 90)}[rule.orientation]
            return {f"a distance from {centre}": rule.radius, f"an angle to the line from {centre}": angles}
        case Length():
            return {"a length": rule.range}
        case Count():
            return {"a count": rule.range}
        case Intensity():
            return {f"a mean in channel {rule.channel}" if rule.channel else "an intensity": rule.range}
        case Contrast():
            return {f"a contrast in channel {rule.channel}": rule.range}
    return {}


def _in_words(low: float, high: float) -> str:
    least, most = (f"{float(f'{value:.4g}'):g}" for value in (round(low, 2), round(high, 2)))
    if high == np.inf:
        return f"at least {least}"
    return least if least == most else f"at most {most}" if least == "0" else f"{least} to {most}"


def find_conflict(rules: Sequence[Rule], diameter: tuple[float, float], ndim: int) -> str | None:
    """Describe the first contradiction between two rules, or between a rule and the diameter."""
    for rule in rules:
        if isinstance(rule, Rod | Rectangle) and rule.width and rule.length and rule.width[0] > rule.length[1]:
            return f"the rule {rule.kind!r} has a width above its length; swap them"
    claims = [(f"the rule {rule.kind!r}", _bounds(rule, ndim)) for rule in rules]
    for (one, first), (other, second) in combinations([*claims, ("--diameter", {"a diameter": diameter})], 2):
        for quantity in (quantity for quantity in first if quantity in second):
            lows, highs = zip(first[quantity], second[quantity], strict=True)
            if max(lows) > min(highs) * (1 if one == other else _MARGIN):
                return (
                    f"{one} needs {quantity} of {_in_words(*first[quantity])}, but "
                    f"{f'a second {other[4:]}' if one == other else other} needs {_in_words(*second[quantity])}; "
                    "an object must satisfy both, so change one of them"
                )
    return None
