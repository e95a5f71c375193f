"""A trained run, ready to brighten and segment."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rulesight.io.photos import Photo, photo_from_array, to_bytes
from rulesight.runs.folder import RunFolder
from rulesight.runs.weights import restoring
from rulesight.tasks.enhance.config import EnhanceConfig, PredictOptions
from rulesight.tasks.enhance.model import Model
from rulesight.training.processes import pick_device


@dataclass(frozen=True)
class Enhancement:
    """The result for one image.

    Attributes:
        image: (Y, X, 3) in 8 bits, after the passes.
        labels: (Y, X), each pixel's index into `names`.
        passes: How many were made. With tiles, it is their mean.
    """

    image: NDArray[np.uint8]
    labels: NDArray[np.uint8]
    names: tuple[str, ...]
    passes: float


class EnhancePredictor:
    """Brightens and segments with the networks of a run. Get one from `rulesight.load`."""

    def __init__(self, model: Model, config: EnhanceConfig, folder: RunFolder) -> None:
        self.model, self.config, self.folder = model, config, folder

    @classmethod
    def load(cls, folder: RunFolder, device: str = "auto") -> Self:
        config, weights = folder.read_config(EnhanceConfig), folder.read_weights()
        with restoring(folder.path):
            model = Model.from_weights(weights, config)
        return cls(model.to(pick_device(device)), config, folder)

    def predict(self, image: NDArray[Any], *, passes: int | None = None, tile: int | None = None) -> Enhancement:
        """Brighten and segment one image: grey (Y, X), or (Y, X, 3) with an optional alpha. Floats run from 0 to 1.

        Args:
            passes: A fixed count, in place of the policy's.
            tile: Let the policy decide for each tile of this side.
        """
        return self.enhance(photo_from_array(image, may_be_dark=True), PredictOptions(passes=passes, tile=tile))

    def enhance(self, photo: Photo, options: PredictOptions) -> Enhancement:
        image, passes = self.model.brighten(self.tensor_of(photo), options.passes, options.tile)
        return Enhancement(
            to_bytes(image[0].cpu().numpy()), self.model.segment(image), self.model.classes.names, passes
        )

    def tensor_of(self, photo: Photo) -> Tensor:
        return torch.from_numpy(photo.rgb())[None].to(next(self.model.parameters()).device)
