"""The segmenter's head learns from features that the frozen backbone gives once."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from rulesight.metrics.semantic import ClassCounts
from rulesight.nn.resizing import resized
from rulesight.tasks.enhance.config import HeadSettings
from rulesight.tasks.enhance.samples import Sample, Split, close_up
from rulesight.tasks.enhance.segmenters import Head, TrainedSegmenter, pixel_loss, stage_features
from rulesight.training import Engine, Stage, Validation
from rulesight.training.supervised import Supervised

_BATCH = 2
_LEAST_SHARE = 0.65  # of an image's side, in a close-up

Example = tuple[list[Tensor], Tensor]  # the stages' maps, and a mask (1, Y, X)


def judged(counts: ClassCounts, **scalars: float) -> Validation:
    """The best weights are those with the highest mean of pixel accuracy and mIoU."""
    accuracy, mean_iou = 100 * counts.accuracy, 100 * counts.mean_iou
    return Validation((accuracy + mean_iou) / 2, {"pixel_accuracy": accuracy, "miou": mean_iou, **scalars})


class HeadLearner(Supervised[Sequence[Example]]):
    def __init__(self, head: Head, rate: float, class_weights: Tensor, held_out: Sequence[Example]) -> None:
        super().__init__(head, rate)
        self.class_weights, self.held_out = class_weights, held_out

    def _logits(self, network: nn.Module, maps: list[Tensor]) -> Tensor:
        return network([each.to(self.runtime.device, torch.float32) for each in maps])

    def loss(self, network: nn.Module, batch: Sequence[Example]) -> Tensor:
        device = self.runtime.device
        losses = [
            pixel_loss(self._logits(network, maps), mask.to(device), self.class_weights.to(device))
            for maps, mask in batch
        ]
        return torch.stack(losses).mean()

    @torch.no_grad()
    def validate(self) -> Validation:
        processes, counts = self.runtime.processes, ClassCounts.empty(len(self.class_weights))
        for maps, mask in processes.share(self.held_out):
            predicted = resized(self._logits(self.network, maps), mask.shape[1:]).max(1).indices
            counts += ClassCounts.between(predicted.cpu().numpy(), mask.numpy(), len(self.class_weights))
        return judged(ClassCounts(processes.total(counts.table)))


def fit_segmenter(
    segmenter: TrainedSegmenter, bright: Split, n_classes: int, settings: HeadSettings, engine: Engine
) -> None:
    @torch.no_grad()
    def example(image: Tensor, mask: Tensor) -> Example:
        maps = stage_features(segmenter.network, image.to(engine.device))
        return [each.to("cpu", torch.float16) for each in maps], mask

    def whole(sample: Sample) -> Example:
        return example(sample.image(engine.device), torch.from_numpy(sample.mask)[None])

    stage = Stage("segmenter", settings.steps, validate_every=150)
    if (result := engine.finished(stage)) is None:
        with engine.status("Computing features of the bright images"):
            examples, held_out = (list(map(whole, samples)) for samples in (bright.train, bright.held_out))
            # A mirrored close-up of each image shows the head its objects at another size and on the other side.
            crops = np.random.default_rng(engine.seed_for("close-ups"))
            for sample in bright.train:
                examples.append(
                    example(*(each.flip(-1) for each in close_up(sample, sample.photo.shape, _LEAST_SHARE, crops)))
                )
        areas = sum(np.bincount(mask.ravel(), minlength=n_classes)[:n_classes] for _, mask in examples) + np.ones(1)
        # mIoU counts small classes as much as large ones.
        weights = (areas / areas.sum() + 1e-3) ** -0.4
        learner = HeadLearner(
            segmenter.head, settings.rate, torch.tensor(weights / np.average(weights, weights=areas)).float(), held_out
        )
        result = engine.fit(
            stage, learner, lambda rng: [examples[index] for index in rng.integers(len(examples), size=_BATCH)]
        )
    segmenter.head.load_state_dict(result.weights)
