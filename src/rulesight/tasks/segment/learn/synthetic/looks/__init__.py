"""The kinds of imaging, one module each. A look turns a brush into light (B, 1 or 3, *sides), about 0 to 1."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from torch import Tensor

from rulesight.tasks.segment.learn.synthetic.brush import Brush
from rulesight.tasks.segment.learn.synthetic.layouts import Placement
from rulesight.tasks.segment.learn.synthetic.looks import fluorescence, lit, ringed, stained, transmitted, walled
from rulesight.tasks.segment.settings import Arrangement


class Look(NamedTuple):
    paint: Callable[[Brush], Tensor]
    share: float  # of pretraining's images
    serves: Mapping[Arrangement, float]  # its share of the images for one description
    placements: Mapping[Placement, float]  # how often it takes each
    ndims: tuple[int, ...] = (2,)


LOOKS = (
    Look(
        fluorescence.fluorescence,
        3.4,
        {"bright": 7, "dark": 1, "any": 1},
        {"scattered": 8, "piled": 1.2, "spreading": 1.2, "packed": 0.5},
        (2, 3),
    ),
    Look(stained.stained, 2.2, {"dark": 3, "any": 1}, {"scattered": 7, "piled": 2.5, "spreading": 0.2, "packed": 0.1}),
    Look(
        transmitted.transmitted,
        3.6,
        {"dark": 4, "any": 4},
        {"scattered": 3.8, "piled": 0.7, "spreading": 4.3, "packed": 1.2},
    ),
    Look(
        lit.lit,
        2.8,
        {"bright": 2.5, "dark": 1.5, "any": 3},
        {"scattered": 2.5, "piled": 6.7, "spreading": 0.5, "packed": 0.3},
    ),
    Look(
        ringed.ringed,
        1.3,
        {"bright": 0.5, "dark": 0.5, "any": 1},
        {"scattered": 4, "piled": 3.5, "spreading": 2.3, "packed": 0.2},
        (2, 3),
    ),
    Look(walled.walled, 2.1, {"tiled": 1}, {"tiled": 1}, (2, 3)),
)
