"""Rules: what the user knows about the objects, as scores from 0 to 1."""

from rulesight.tasks.segment.rules.base import Rule
from rulesight.tasks.segment.rules.circle import Circle
from rulesight.tasks.segment.rules.context import Count, Intensity, Ring
from rulesight.tasks.segment.rules.hull import Convexity, Rectangle
from rulesight.tasks.segment.rules.rod import Rod
from rulesight.tasks.segment.rules.shape import Aspect, Ellipse, Roundness
from rulesight.tasks.segment.rules.size import Alike, Size
from rulesight.tasks.segment.rules.support import Support
from rulesight.tasks.segment.rules.template import Template

__all__ = [
    "Alike",
    "Aspect",
    "Circle",
    "Convexity",
    "Count",
    "Ellipse",
    "Intensity",
    "Rectangle",
    "Ring",
    "Rod",
    "Roundness",
    "Rule",
    "Size",
    "Support",
    "Template",
]
