"""A trained run, ready to propose boxes."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from rulesight.io.photos import Photo, photo_from_array
from rulesight.nn.pretrained import restored
from rulesight.runs.folder import RunFolder
from rulesight.runs.weights import below, restoring
from rulesight.tasks.locate.config import EvaluateOptions, LocateConfig
from rulesight.tasks.locate.model import Model, Proposals, Proposer
from rulesight.tasks.locate.retired import TELLING_WEIGHT, GridModel
from rulesight.training.processes import pick_device


@dataclass(frozen=True)
class Boxes:
    """The boxes of one image, the best first.

    Attributes:
        boxes: (N, 4): x1, y1, x2, y2 in pixels from 0, with x2 and y2 exclusive.
        scores: (N,), from 0 to 1.
    """

    boxes: NDArray[np.int64]
    scores: NDArray[np.float32]


def in_pixels(shares: NDArray[np.floating], shape: tuple[int, ...]) -> NDArray[np.int64]:
    """Round boxes to whole pixels of an image, and to at least one."""
    size = np.array(shape[1::-1])
    starts = np.minimum(np.rint(shares[:, :2] * size), size - 1)
    return np.hstack([starts, np.maximum(np.rint(shares[:, 2:] * size), starts + 1)]).astype(np.int64)


class LocatePredictor:
    """Proposes boxes with the networks of a run. Get one from `rulesight.load`."""

    def __init__(self, model: Proposer, config: LocateConfig, folder: RunFolder) -> None:
        self.model, self.config, self.folder = model, config, folder

    @classmethod
    def load(cls, folder: RunFolder, device: str = "auto") -> Self:
        config, weights = folder.read_config(LocateConfig), folder.read_weights()
        with restoring(folder.path):
            design = GridModel if TELLING_WEIGHT in weights else Model
            model = design(restored(below("backbone", weights)), config)
            model.own_parts().load_state_dict(below("own", weights))
        return cls(model.to(pick_device(device)), config, folder)

    def predict(self, image: NDArray[Any], *, boxes: int | None = None) -> Boxes:
        """Give the best `boxes` boxes, or all of the tree's, for a grey (Y, X) or colour (Y, X, 3 or 4) image."""
        photo = photo_from_array(image)
        found = self.propose(photo, EvaluateOptions(boxes=boxes).boxes)
        return Boxes(in_pixels(found.boxes.numpy(), photo.shape), found.scores.numpy())

    def propose(self, photo: Photo, count: int | None = None) -> Proposals:
        return self.model.propose(photo, count)
