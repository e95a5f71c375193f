"""What the user said enters, and checked settings leave. It is quick to import, as `--help` waits for it.

`training` has those of `train`, with the groups in `learner`. `options` has those of `predict`, `measure` and
`evaluate`, with the user's `selection` and `questions`, and those on `plates` and `tracks`. `find` and `pretraining`
have their own. Several take `lengths`. From them follows the `description` that the painter and the ready network
are told.
"""

from rulesight.tasks.segment.settings.description import LENGTH, SHAPES, USUAL_DIAMETER, Description, Recipe
from rulesight.tasks.segment.settings.options import (
    EvaluateOptions,
    ExportOptions,
    MeasureSettings,
    PredictOptions,
    Reading,
)
from rulesight.tasks.segment.settings.questions import Measuring, Questions
from rulesight.tasks.segment.settings.selection import Selection
from rulesight.tasks.segment.settings.training import (
    Appearance,
    Arrangement,
    NetworkSettings,
    Polarity,
    PolicySettings,
    SegmentConfig,
    working_pixel,
)
