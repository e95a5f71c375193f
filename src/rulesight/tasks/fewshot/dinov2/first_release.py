"""The model of runs that the first release stored. They still predict as they did, and can be given new classes."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from rulesight.io.photos import Mask, Photo
from rulesight.tasks.fewshot.config import PromptSettings
from rulesight.tasks.fewshot.dinov2.model import DESIGN, PromptedDino, Prompts
from rulesight.tasks.fewshot.dinov2.pixels import N_CONTRASTS, blurred, contrasts
from rulesight.tiling import Scores, Tiling, Window

_REACH = 7
_NEIGHBOURS = [(y * step, x * step) for step in (1, 3, _REACH) for y in (-1, 0, 1) for x in (-1, 0, 1) if y or x]
_COLOUR_TOLERANCE = 0.1
_ROUNDS = 4


class FirstDino(PromptedDino):
    """Scores every pixel of each tile, and averages the chances among its neighbours."""

    def __init__(self, backbone: Any, settings: PromptSettings, n_further: int = 0) -> None:
        super().__init__(backbone, settings, n_further)
        self.prompts = Prompts(self.prompts.width, N_CONTRASTS, hidden=16)
        self.tiling = Tiling(self.pixels_in(36), self.pixels_in(3), snug=True)

    def weights(self) -> dict[str, Tensor]:
        return {name: values for name, values in super().weights().items() if name != DESIGN}

    def pixel_features(self, image: Tensor) -> Tensor:
        return contrasts(image, (1, 3, 9))

    @torch.no_grad()
    def classify(self, photo: Photo) -> Mask:
        def chances(window: Window) -> Scores:
            image = torch.from_numpy(photo.rgb(window)).to(self.backbone.device)
            scores = self.prompts.dense(self.tokens(self.enlarged(image)), self.pixel_features(image))
            return follow_edges(scores.softmax(0), image).cpu().numpy()

        return self.tiling.best_classes(chances, photo.shape)


def follow_edges(chances: Tensor, image: Tensor) -> Tensor:
    """Average class chances (C, Y, X) among neighbours of like colour, so that classes change where the image does."""

    def neighbours(maps: Tensor) -> list[Tensor]:
        padded, (height, width) = functional.pad(maps, (_REACH,) * 4, mode="replicate"), maps.shape[1:]
        return [padded.narrow(1, _REACH + y, height).narrow(2, _REACH + x, width) for y, x in _NEIGHBOURS]

    guide = (image + blurred(image, 1)) / 2
    distances = torch.stack([(each - guide).square().sum(0) for each in neighbours(guide)])
    weights = (-distances / (2 * _COLOUR_TOLERANCE**2)).softmax(0)
    for _ in range(_ROUNDS):
        around, chances = neighbours(chances), torch.zeros_like(chances)
        for each, weight in zip(around, weights, strict=True):
            chances.addcmul_(each, weight)
    return chances
