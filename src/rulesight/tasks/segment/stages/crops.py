"""Batches cut from lessons at any angle and at slightly other sizes, so that few objects go a long way."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample

from rulesight.tasks.segment.stages.lessons import Lesson

_SIDE = {2: 128, 3: 32}  # On smaller crops, the ready network learns to lean on their padding, which an image lacks.
_GROUND_SHARE = 0.1  # how often a crop lies round a pixel of the ground, beside one of an object


class Crops:
    """Draws crops round the pixels that count most."""

    def __init__(self, lessons: Sequence[Lesson]) -> None:
        self.lessons = lessons
        weights = [each.targets[3] ** 4 * np.where(each.labels > 0, 1, _GROUND_SHARE) for each in lessons]
        self.totals = np.cumsum(np.concatenate([np.zeros(1), *(each.ravel() for each in weights)]))[1:]
        self.starts = np.cumsum([0, *(each.labels.size for each in lessons)])

    def draw(self, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """Give an image (3, *sides) and its targets (4, *sides)."""
        pixel = np.searchsorted(self.totals, rng.random() * self.totals[-1])
        number = np.searchsorted(self.starts, pixel, "right") - 1
        lesson, shape = self.lessons[number], np.array(self.lessons[number].labels.shape)
        ndim, side = len(shape), _SIDE[len(shape)]
        margin = np.minimum(7 * side // 16, shape / 2)
        centre = np.unravel_index(pixel - self.starts[number], shape) + rng.uniform(-side / 3, side / 3, ndim)
        angle, turn = rng.uniform(0, 2 * np.pi), np.eye(ndim)
        turn[-2:, -2:] = [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]
        turn *= rng.choice([-1, 1], ndim) * side * np.exp(rng.normal(0, 0.1))
        # Torch counts the axes from x, and places from -1 to 1.
        placed = np.column_stack([turn[:, ::-1], 2 * centre.clip(margin, shape - margin) - shape]) / shape[:, None]
        grid = affine_grid(torch.tensor(placed[None, ::-1].copy()).float(), [1, 1, *[side] * ndim], False)
        sharpest = "bicubic" if ndim == 2 else "bilinear"
        image = grid_sample(torch.from_numpy(lesson.tile.channels)[None], grid, sharpest, "reflection", False)[0]
        targets = grid_sample(torch.from_numpy(lesson.targets)[None], grid, "bilinear", "zeros", False)[0]
        noise = rng.normal(rng.normal(0, 0.02), rng.uniform(0, 0.02), image.shape[1:]).astype(np.float32)
        return (image * np.exp(rng.normal(0, 0.12)) + torch.from_numpy(noise)).expand(3, *image.shape[1:]), targets


def draw_batch(sources: Sequence[Crops], rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """Take one crop from each source. The less of a batch is known, the more that part counts."""
    images, targets = (torch.stack(parts) for parts in zip(*(source.draw(rng) for source in sources), strict=True))
    targets[:, 3] /= targets[:, 3].mean().clamp(min=0.02)
    return images, targets
