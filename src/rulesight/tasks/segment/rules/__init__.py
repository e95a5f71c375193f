"""Rules: what the user knows about the objects, as scores from 0 to 1."""

from rulesight.tasks.segment.rules.appearance import Support
from rulesight.tasks.segment.rules.base import Rule
from rulesight.tasks.segment.rules.shape import Ellipse
from rulesight.tasks.segment.rules.size import Size

__all__ = ["Ellipse", "Rule", "Size", "Support"]
