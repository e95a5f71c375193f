"""What the user said enters, and checked settings leave. It is quick to import, as `--help` waits for it.

`training` has those of `train`, with the groups in `learner` and `embeddings`. `options` has those of `predict`,
`measure` and `evaluate`, with the user's `questions`, and `ready` those of `find` and `pretrain`. Several take
`lengths`. From them follow the `recipe` for synthetic images, and the `description` that the ready network is told.
"""

from rulesight.tasks.segment.config.description import LENGTH, SHAPES, USUAL_DIAMETER, Description
from rulesight.tasks.segment.config.options import (
    EvaluateOptions,
    ExportOptions,
    MeasureSettings,
    PredictOptions,
    Reading,
)
from rulesight.tasks.segment.config.questions import Criterion, Measuring, Questions
from rulesight.tasks.segment.config.recipe import Recipe
from rulesight.tasks.segment.config.training import (
    Appearance,
    Arrangement,
    NetworkSettings,
    Polarity,
    PolicySettings,
    SegmentConfig,
    working_pixel,
)
