"""Rules: what the user knows about the objects, as scores from 0 to 1."""

from rulesight.tasks.segment.rules.base import Rule
from rulesight.tasks.segment.rules.rod import Rod
from rulesight.tasks.segment.rules.shape import Ellipse
from rulesight.tasks.segment.rules.size import Size
from rulesight.tasks.segment.rules.support import Support

__all__ = ["Ellipse", "Rod", "Rule", "Size", "Support"]
