"""Candidate objects enter, and scores from 0 to 1 leave: what the user knows about the objects.

`base` defines a rule. The built-in ones are in `size`, `shape`, `rod`, `template` and `context`. `selection` reads them
from a config and adds the defaults, and `conflicts` refuses those that contradict each other. `reward` applies them to
partitions, and `greedy_merging` looks for the partition that earns most.
"""

from rulesight.tasks.segment.rules.base import Rule
from rulesight.tasks.segment.rules.context import Contrast, Count, Intensity, Ring, Spacing, Support
from rulesight.tasks.segment.rules.rod import Length, Rod
from rulesight.tasks.segment.rules.shape import Aspect, Circle, Convexity, Ellipse, Rectangle, Roundness
from rulesight.tasks.segment.rules.size import Alike, Size
from rulesight.tasks.segment.rules.template import Template

__all__ = [
    "Alike",
    "Aspect",
    "Circle",
    "Contrast",
    "Convexity",
    "Count",
    "Ellipse",
    "Intensity",
    "Length",
    "Rectangle",
    "Ring",
    "Rod",
    "Roundness",
    "Rule",
    "Size",
    "Spacing",
    "Support",
    "Template",
]
