"""What the network learns from the user's images: lessons, and the varied crops that are drawn from them.

Without feedback the model teaches itself, as the mean of its evidence over eight views is better than any one of them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample

from rulesight.tasks.segment.arrays.label_maps import LabelMaps
from rulesight.tasks.segment.arrays.native import distance_to_zero
from rulesight.tasks.segment.graph import Evidence, Regions, WorkingImage
from rulesight.tasks.segment.images.dataset import Dataset, first_pixels
from rulesight.tasks.segment.images.tiles import busiest_window
from rulesight.tasks.segment.learn.networks.evidence import ReadyEvidence
from rulesight.tasks.segment.learn.networks.run_model import Model
from rulesight.tasks.segment.teaching.answers import Answer
from rulesight.tasks.segment.teaching.feedback import Example, Feedback, Labels, Mask

_PIXELS = {2: 1_200_000, 3: 400_000}  # of tiles without feedback to learn from; exams take half as many
_VIEWS = 8
_HELD_OUT_SHARE = 0.25
_SIDE = {2: 128, 3: 32}  # On smaller crops, the ready network learns to lean on their padding, which an image lacks.
_EXCERPT = {2: (768, 768), 3: (48, 96, 96)}
_GROUND_SHARE = 0.2  # how often a crop lies round a pixel of the ground, beside one of an object


@dataclass(frozen=True)
class Lesson:
    image: WorkingImage
    labels: Labels
    targets: NDArray[np.float32]  # (4, *sides): foreground, boundary, depth, and how much each pixel counts

    @classmethod
    def of(cls, image: WorkingImage, answer: Answer) -> Self:
        targets = LabelMaps.from_labels(answer.labels).targets().astype(np.float32) / np.float32(255)
        targets[3] = answer.weights
        return cls(image, answer.labels, targets)

    def excerpt(self) -> Example:
        """Give the part with most to learn, to be scored where it is known."""
        window = busiest_window(self.targets[0] * self.targets[3], _EXCERPT[self.labels.ndim])
        return Example(self.image.crop(window), Feedback.of_labels(self.labels[window], self.targets[3][window] > 0))


def _maps_of(evidence: Evidence) -> NDArray[np.float32]:
    return np.stack([evidence.foreground, evidence.boundary, evidence.depth])


def _regions_in_views(model: Model, tile: WorkingImage, views: int) -> Regions:
    network, channels = model.evidence, tile.channels
    if isinstance(network, ReadyEvidence):
        return Regions.of(tile, network.read(channels, views))
    # The small network has no views of its own, so it reads mirror images.
    mirrors = [(), (-1, -2), (-1,), (-2,)][:views]
    read = [np.flip(_maps_of(network.read(np.flip(channels, axes))), axes) for axes in mirrors]
    return Regions.of(tile, Evidence(*np.mean(read, axis=0)))


def _labels_of(model: Model, regions: Regions) -> Labels:
    """An object that a rule merely leaves out is no background, and must not be taught as such."""
    return model.decide(regions, model.reward.unselective()).astype(np.int32)[regions.superpixels]


def found_labels(model: Model, tile: WorkingImage, views: int = 1) -> Labels:
    return _labels_of(model, _regions_in_views(model, tile, views))


def _own_lesson(model: Model, tile: WorkingImage) -> Lesson:
    """Blend the steady evidence with the objects that were chosen from it, and so with what the rules say."""
    labels = _labels_of(model, regions := _regions_in_views(model, tile, _VIEWS))
    lesson = Lesson.of(tile, Answer(labels, np.ones(labels.shape, np.float32)))
    is_dropped = (regions.superpixels > 0) & (labels == 0)
    lesson.targets[:3] = (lesson.targets[:3] + _maps_of(regions.evidence) * ~is_dropped) / 2
    return lesson


def _last_quarter(labels: Labels) -> Mask:
    """Give the zone at the end of the longest axis that holds a quarter of the objects, each of them whole."""
    place = np.indices(labels.shape, sparse=True)[np.argmax(labels.shape)] + np.zeros_like(labels)
    centres = np.bincount(labels.ravel(), place.ravel())[1:] / np.bincount(labels.ravel())[1:]
    last = np.argsort(-centres, kind="stable")[: int(_HELD_OUT_SHARE * len(centres))]
    return np.isin(labels, last + 1) | ((labels == 0) & (place >= centres[last].min(initial=np.inf)))


def own_lessons(model: Model, dataset: Dataset) -> tuple[list[Lesson], list[Example]]:
    """Give lessons from the model's steadiest reading, and exams that share no object with them."""
    budget = _PIXELS[model.config.ndim or 2]
    lessons = [_own_lesson(model, tile) for tile in first_pixels(dataset.tiles, budget)]
    if dataset.holds_out:
        others = first_pixels(dataset.held_out, budget // 2)
        return lessons, [Example(tile, Feedback.of_labels(found_labels(model, tile, _VIEWS))) for tile in others]
    exams = []
    for lesson in lessons:
        if (zone := _last_quarter(lesson.labels)).any():
            lesson.targets[3] *= distance_to_zero(~zone) > 2
            exams.append(Example(lesson.image, replace(Feedback.of_labels(lesson.labels), zone=zone)))
    return lessons, exams


class Crops:
    """Draws crops round the pixels that count most: turned, mirrored, zoomed and lit in another way."""

    def __init__(self, lessons: Sequence[Lesson]) -> None:
        self.lessons = lessons
        weights = [each.targets[3] ** 2 * np.where(each.labels > 0, 1, _GROUND_SHARE) for each in lessons]
        self.totals = np.cumsum(np.concatenate([each.ravel() for each in weights]))
        self.starts = np.cumsum([0, *(each.labels.size for each in lessons)])

    def batch(self, size: int, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """Give images (B, 3, *sides) and targets (B, 4, *sides). The less is known, the more that part counts."""
        images, targets = (torch.stack(parts) for parts in zip(*(self._draw(rng) for _ in range(size)), strict=True))
        targets[:, 3] /= targets[:, 3].mean().clamp(min=0.02)
        return images, targets

    def _draw(self, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        pixel = np.searchsorted(self.totals, rng.random() * self.totals[-1])
        number = np.searchsorted(self.starts, pixel, "right") - 1
        lesson, shape = self.lessons[number], np.array(self.lessons[number].labels.shape)
        ndim, side = len(shape), _SIDE[len(shape)]
        margin = np.minimum(7 * side // 16, shape / 2)
        centre = np.unravel_index(pixel - self.starts[number], shape) + rng.uniform(-side / 3, side / 3, ndim)
        angle, turn = rng.uniform(0, 2 * np.pi), np.eye(ndim)
        turn[-2:, -2:] = [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]
        turn *= rng.choice([-1, 1], ndim) * side * np.exp(rng.normal(rng.normal(0, 0.15), 0.08, ndim))
        # Torch counts the axes from x, and places from -1 to 1.
        placed = np.column_stack([turn[:, ::-1], 2 * centre.clip(margin, shape - margin) - shape]) / shape[:, None]
        grid = affine_grid(torch.tensor(placed[None, ::-1].copy()).float(), [1, 1, *[side] * ndim], False)
        sharpest = "bicubic" if ndim == 2 else "bilinear"
        image = grid_sample(torch.from_numpy(lesson.image.channels)[None], grid, sharpest, "reflection", False)[0]
        targets = grid_sample(torch.from_numpy(lesson.targets)[None], grid, "bilinear", "zeros", False)[0]
        return torch.from_numpy(_relit(image.numpy(), rng)).expand(3, *image.shape[1:]), targets


def _relit(image: NDArray[np.float32], rng: np.random.Generator) -> NDArray[np.float32]:
    """Vary the light only a little, as the user may tell their objects by it."""
    bent = np.sign(image) * np.abs(image) ** float(np.exp(rng.normal(0, 0.2)))
    gains = np.exp(rng.normal(rng.normal(0, 0.15), 0.05, (len(image),) + (1,) * (image.ndim - 1)))
    noise = rng.normal(rng.normal(0, 0.03), 0.03 * rng.random() ** 2, image.shape[1:])
    return (bent * gains + noise).astype(np.float32)
