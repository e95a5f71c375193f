"""A trained run, ready to map classes."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from rulesight.io.photos import Mask, Photo, photo_from_array
from rulesight.runs.folder import RunFolder
from rulesight.runs.weights import from_tensor, restoring
from rulesight.tasks.fewshot.config import FewshotConfig
from rulesight.tasks.fewshot.dinov2.model import PromptedDino
from rulesight.tasks.fewshot.seggpt.model import PromptedSegGpt
from rulesight.tasks.fewshot.supports import Plan
from rulesight.training.devices import pick_device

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

    def __init__(self, model: Model, plan: Plan, config: FewshotConfig, folder: RunFolder) -> None:
        self.model, self.plan, self.config, self.folder = model, plan, config, folder

    @classmethod
    def load(cls, folder: RunFolder, device: str = "auto") -> Self:
        config, weights = folder.read_config(FewshotConfig), folder.read_weights()
        with restoring(folder.path):
            plan = Plan.from_plain(from_tensor(weights["plan"]))
            model = MODELS[config.model or ""].from_weights(weights, config)
        return cls(model.to(pick_device(device)), plan, config, folder)

    def predict(self, image: NDArray[Any]) -> ClassMap:
        """Map one image of any size: grey (Y, X), or (Y, X, 3) with an optional alpha. Floats run from 0 to 1."""
        return ClassMap(self.classify(photo_from_array(image)), self.plan.classes.names)

    def classify(self, photo: Photo) -> Mask:
        return self.plan.indices[self.model.classify(photo)]
