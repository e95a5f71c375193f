"""The kinds of imaging. A look turns a brush into light (B, 1 or 3, *sides), about 0 to 1, or into two stains."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from torch import Tensor

from rulesight.tasks.segment.learn.synthetic.brush import Brush
from rulesight.tasks.segment.learn.synthetic.layouts import Placement
from rulesight.tasks.segment.learn.synthetic.looks.bubbles import bubbles
from rulesight.tasks.segment.learn.synthetic.looks.cells import cells
from rulesight.tasks.segment.learn.synthetic.looks.cluttered import glowing, grainy
from rulesight.tasks.segment.learn.synthetic.looks.fluorescence import fluorescence
from rulesight.tasks.segment.learn.synthetic.looks.grains import grains
from rulesight.tasks.segment.learn.synthetic.looks.lit import lit
from rulesight.tasks.segment.learn.synthetic.looks.ringed import ringed
from rulesight.tasks.segment.learn.synthetic.looks.stained import stained
from rulesight.tasks.segment.learn.synthetic.looks.transmitted import transmitted
from rulesight.tasks.segment.learn.synthetic.looks.walled import walled
from rulesight.tasks.segment.learn.synthetic.looks.zoned import glandular, smeared, textured
from rulesight.tasks.segment.settings import Arrangement


class Look(NamedTuple):
    paint: Callable[[Brush], Tensor]
    share: float  # of pretraining's images
    serves: Mapping[Arrangement, float]  # its share of the images for one description
    placements: Mapping[Placement, float]  # how often it takes each
    ndims: tuple[int, ...] = (2,)
    called_tiled: float = 0.3  # how often its objects are, where they fill most of the image
    shapes: tuple[float, ...] = (1, 1, 1, 1)  # how much it favours each of SHAPES


_FEW_RODS, _MOSTLY_ROUND = (1, 0.1, 1, 1), (1, 0.02, 0.3, 0.3)
TWO_STAINS = Look(
    cells,
    3.4,
    {"bright": 1.5, "any": 1},
    {"scattered": 1.5, "spreading": 6, "pressed": 1.2, "tiled": 1},
    shapes=(1.5, 0.1, 0.5, 1),
)
LOOKS = (
    Look(
        fluorescence,
        1.8,
        {"bright": 7, "dark": 1, "any": 1},
        {"scattered": 8, "piled": 1.5, "spreading": 0.6, "packed": 0.7, "pressed": 0.8},
        (2, 3),
        called_tiled=0,
    ),
    TWO_STAINS,
    Look(glowing, 1.2, {"bright": 1, "any": 0.3}, {"scattered": 1}, called_tiled=0, shapes=_MOSTLY_ROUND),
    Look(grainy, 1.3, {"bright": 0.4, "dark": 0.3, "any": 0.3}, {"sparse": 1}, called_tiled=0),
    Look(
        stained,
        3.0,
        {"dark": 3, "any": 1},
        {"scattered": 7, "piled": 1.8, "spreading": 0.1, "packed": 0.1, "pressed": 0.4},
        called_tiled=0,
        shapes=(1.5, 0.15, 1.3, 0.4),
    ),
    Look(
        glandular,
        0.6,
        {"dark": 0.2, "any": 0.3},
        {"scattered": 3, "piled": 3, "spreading": 2, "pressed": 1},
        shapes=_FEW_RODS,
    ),
    Look(
        smeared,
        0.7,
        {"dark": 0.8, "any": 0.3},
        {"scattered": 6, "piled": 2, "spreading": 1, "pressed": 1.5, "packed": 0.5},
        shapes=_MOSTLY_ROUND,
    ),
    Look(textured, 0.5, {"dark": 0.4, "any": 0.3}, {"scattered": 6, "piled": 2, "spreading": 1}),
    Look(
        transmitted,
        4.2,
        {"dark": 4, "any": 4},
        {"scattered": 3, "piled": 0.5, "spreading": 5.5, "packed": 1.8, "pressed": 0.9},
    ),
    Look(
        lit,
        1.8,
        {"bright": 2.5, "dark": 1.5, "any": 3},
        {"scattered": 3.5, "piled": 5, "spreading": 0.3, "packed": 0.3, "pressed": 1},
    ),
    Look(
        bubbles,
        0.7,
        {"dark": 0.3, "any": 0.5},
        {"scattered": 2, "piled": 2, "pressed": 6},
        called_tiled=0.5,
        shapes=_MOSTLY_ROUND,
    ),
    Look(
        ringed,
        0.8,
        {"bright": 0.5, "dark": 0.5, "any": 1},
        {"scattered": 4, "piled": 3, "spreading": 2, "packed": 0.2, "pressed": 2},
        (2, 3),
    ),
    Look(walled, 2.6, {"tiled": 1}, {"tiled": 4, "pressed": 1}, (2, 3), called_tiled=0.88),
    Look(grains, 0.7, {"tiled": 0.25}, {"tiled": 6, "pressed": 1}, called_tiled=0.85),
)
