"""A trained run, ready to map classes."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from rulesight.io.photos import IGNORE, Mask, Photo
from rulesight.io.photos.channels import Channels
from rulesight.io.photos.planes import plane_from_array
from rulesight.runs.folder import MODEL, RunFolder
from rulesight.runs.weights import from_tensor, restoring
from rulesight.tasks.fewshot.config import FewshotConfig
from rulesight.tasks.fewshot.dinov2.model import PromptedDino
from rulesight.tasks.fewshot.seggpt.model import PromptedSegGpt
from rulesight.tasks.fewshot.supports import Plan
from rulesight.training.processes import pick_device

Model = PromptedDino | PromptedSegGpt
MODELS: dict[str, type[Model]] = {"dinov2": PromptedDino, "seggpt": PromptedSegGpt}


@dataclass(frozen=True)
class ClassMap:
    """The classes of one image.

    Attributes:
        labels: (Y, X), each pixel's index into `names`.
        names: The lines of the classes file. An ignored class keeps its index, and is never predicted.
    """

    labels: NDArray[np.uint8]
    names: tuple[str, ...]


class FewshotPredictor:
    """Maps classes with the prompts of a run. Get one from `rulesight.load`."""

    def __init__(self, model: Model, plan: Plan, channels: Channels, config: FewshotConfig, folder: RunFolder) -> None:
        self.model, self.plan, self.channels, self.config, self.folder = model, plan, channels, config, folder
        self.stamp: int | None = None  # by which a worker knows that it has loaded the same weights

    @classmethod
    def load(cls, folder: RunFolder, device: str = "auto") -> Self:
        config, weights = folder.read_config(FewshotConfig), folder.read_weights()
        with restoring(folder.path):
            plan = Plan.from_plain(from_tensor(weights["plan"]))
            channels = Channels.from_plain(from_tensor(weights["channels"]))
            model = MODELS[config.model or ""].from_weights(weights, config)
        predictor = cls(model.to(pick_device(device)), plan, channels, config, folder)
        predictor.stamp = (folder.path / MODEL).stat().st_mtime_ns
        return predictor

    def predict(self, image: NDArray[Any]) -> ClassMap:
        """Map one image of any size: grey (Y, X), or (Y, X, 3) with an optional alpha. Floats run from 0 to 1.

        A run that learned from a microscope's channels takes (Y, X, C), with those that it used, in their order.
        """
        plane = plane_from_array(image, has_alpha=len(self.channels.low) in (0, 1, 3))
        return ClassMap(self.classify(self.channels.photo(plane)), self.plan.classes.names)

    def classify(self, photo: Photo) -> Mask:
        mask = self.plan.indices[self.model.classify(photo)]
        if photo.nodata is not None:
            mask[photo.nodata] = IGNORE
        return mask
