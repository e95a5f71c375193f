"""What a run learns from and is judged by, made of the user's own images.

The user's labels count where there are any. Elsewhere the model teaches itself: the mean of its evidence over eight
views is better than any one of them. Lessons and exams never share an object.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample

from rulesight.metrics.instances import InstanceScores
from rulesight.tasks.segment.arrays.label_maps import LabelMaps
from rulesight.tasks.segment.arrays.labels import renumbered
from rulesight.tasks.segment.arrays.native import distance_to_zero, spread_labels
from rulesight.tasks.segment.graph import Evidence, Regions, WorkingImage
from rulesight.tasks.segment.images.dataset import Dataset, first_pixels
from rulesight.tasks.segment.learn.networks.evidence import ReadyEvidence
from rulesight.tasks.segment.learn.networks.run_model import Model
from rulesight.tasks.segment.model.rater import shared_pixels

_PIXELS = {2: 1_200_000, 3: 400_000}  # of unlabelled tiles to learn from; exams take half as many
_VIEWS = 8
_HELD_OUT_SHARE = 0.25
_NEAR = 5  # working pixels round an outline, in which it also tells what is not its object
_GUESS = 0.1  # the weight of the model's own labels beside the user's outlines
_OTHER_SIZE = 1.4  # a ratio of areas that is no chance, but another idea of where an object ends
_TIE, _SEEN_TILES = 1e-4, 4
_IOUS, _CLOSEST = (0.5, 0.6, 0.7, 0.8), 0.9

Labels = NDArray[np.int32]
Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Lesson:
    tile: WorkingImage
    labels: Labels
    targets: NDArray[np.float32]  # (4, *sides): foreground, boundary, depth, and how much each pixel counts


@dataclass(frozen=True)
class Exam:
    tile: WorkingImage
    labels: Labels
    zone: Mask  # where the labels are complete


def _regions_in_views(model: Model, tile: WorkingImage, views: int) -> Regions:
    network, channels = model.evidence, tile.channels
    if isinstance(network, ReadyEvidence):
        return Regions.of(tile, network.read(channels, views))
    # The small network has no views of its own, so it reads mirror images.
    mirrors = [(), (-1, -2), (-1,), (-2,)][:views]
    read = [np.flip(list(vars(network.read(np.flip(channels, axes))).values()), axes) for axes in mirrors]
    return Regions.of(tile, Evidence(*np.mean(read, axis=0)))


def _labels_of(model: Model, regions: Regions) -> Labels:
    """An object that a rule merely leaves out is no background, and must not be taught as such."""
    return model.decide(regions, model.reward.unselective()).astype(np.int32)[regions.superpixels]


def found_labels(model: Model, tile: WorkingImage, views: int = 1) -> Labels:
    return _labels_of(model, _regions_in_views(model, tile, views))


def _targets(labels: Labels) -> NDArray[np.float32]:
    return LabelMaps.from_labels(labels).targets().astype(np.float32) / np.float32(255)


def _own_lesson(model: Model, tile: WorkingImage) -> Lesson:
    """Blend the steady evidence with the objects that were chosen from it, and so with what the rules say."""
    regions = _regions_in_views(model, tile, _VIEWS)
    labels = _labels_of(model, regions)
    targets, is_dropped = _targets(labels), (regions.superpixels > 0) & (labels == 0)
    targets[:3] = (targets[:3] + np.stack(list(vars(regions.evidence).values())) * ~is_dropped) / 2
    return Lesson(tile, labels, targets)


def _given_lesson(model: Model, tile: WorkingImage, given: Labels) -> Lesson:
    if not model.config.partial:
        # The evidence of tiled objects has no background, so unlabelled walls go to the nearest cell.
        labels = spread_labels(given) if model.config.objects == "tiled" else given
        return Lesson(tile, labels, _targets(labels))
    guessed = found_labels(model, tile, _VIEWS // 2)
    is_replaced = np.bincount(guessed.ravel(), given.ravel() > 0) > 0.3 * np.bincount(guessed.ravel())
    labels = np.where(given > 0, given + guessed.max(), guessed * ~is_replaced[guessed])
    labels = renumbered(spread_labels(labels) if model.config.objects == "tiled" else labels)
    targets = _targets(labels)
    # Beyond the rim of an outline, only what the model finds is taught. What it does not find stays unknown.
    targets[3] = np.where(distance_to_zero(given == 0) < _NEAR, 1, _GUESS * (distance_to_zero(labels == 0) < _NEAR))
    return Lesson(tile, labels, targets)


def _outlines_otherwise(model: Model, labelled: Sequence[tuple[WorkingImage, Labels]]) -> bool:
    """Tell whether the user draws much tighter or wider than the model, by the objects that both have."""
    ratios = []
    for tile, given in labelled:
        shared = shared_pixels(given, found_labels(model, tile))
        partners = shared.argmax(axis=1)[1:]
        ratios.append((shared.sum(1)[1:] / shared.sum(0)[partners].clip(1))[partners > 0])
    found = np.concatenate([np.zeros(0), *ratios])
    return len(found) > 0 and not 1 / _OTHER_SIZE < np.median(found) < _OTHER_SIZE


def _leave_out_guessed_rims(lesson: Lesson, is_own: bool) -> None:
    is_rim = np.maximum(distance_to_zero(lesson.labels > 0), distance_to_zero(lesson.labels == 0)) < _NEAR
    lesson.targets[3][is_rim & (is_own | (lesson.targets[3] < 1))] = 0


def _last_quarters(all_labels: Sequence[Labels]) -> list[Mask]:
    """Give the zones that hold the last quarter of all objects, taken tile by tile along the longest axis."""
    counts = [len(np.unique(labels[labels > 0])) for labels in all_labels]
    wanted = np.diff(np.floor(_HELD_OUT_SHARE * np.cumsum([0, *counts]))).astype(int)
    zones = []
    for labels, count in zip(all_labels, wanted.tolist(), strict=True):
        place = np.indices(labels.shape, sparse=True)[np.argmax(labels.shape)] + np.zeros_like(labels)
        ids = renumbered(labels)
        centres = np.bincount(ids.ravel(), place.ravel())[1:] / np.bincount(ids.ravel())[1:]
        last = np.argsort(-centres, kind="stable")[:count]
        is_last = np.isin(ids, last + 1)
        start = centres[last].min(initial=np.inf) if len(centres) else (1 - _HELD_OUT_SHARE) * max(labels.shape)
        zones.append(is_last | ((ids == 0) & (place >= start)))
    return zones


@dataclass(frozen=True)
class Course:
    """The lessons from the user's labels and from the model's own, and the exams that judge every stage."""

    given: list[Lesson] = field(default_factory=list)
    own: list[Lesson] = field(default_factory=list)
    exams: list[Exam] = field(default_factory=list)
    seen: list[Exam] = field(default_factory=list)  # some of the labels that are learned from
    is_held_out: bool = True  # false if there are too few objects to keep any back

    @classmethod
    def of(cls, model: Model, dataset: Dataset) -> Self:
        config, budget = model.config, _PIXELS[model.config.ndim or 2]
        learned, others = (
            [(tile, tile.labels * (tile.region is None or tile.region)) for tile in tiles if tile.labels is not None]
            for tiles in (dataset.tiles, dataset.held_out if dataset.holds_out else [])
        )
        given = [_given_lesson(model, tile, labels) for tile, labels in learned]
        unlabelled = first_pixels([tile for tile in dataset.tiles if tile.labels is None], budget // (1 + bool(given)))
        own = [_own_lesson(model, tile) for tile in unlabelled]
        if _outlines_otherwise(model, learned):  # The model's own outlines would teach the opposite.
            for number, lesson in enumerate(own + given):
                _leave_out_guessed_rims(lesson, is_own=number < len(own))
        if not given and dataset.holds_out:
            others = [(tile, found_labels(model, tile, _VIEWS)) for tile in first_pixels(dataset.held_out, budget // 2)]
        is_partial = config.partial and bool(given)

        def exam(tile: WorkingImage, labels: Labels, zone: Mask | bool) -> Exam:
            return Exam(tile, labels * zone, (labels > 0 if is_partial else np.ones(labels.shape, bool)) & zone)

        seen = [exam(tile, labels, True) for tile, labels in learned[:_SEEN_TILES]]
        if any(labels.any() for _, labels in others):
            return cls(given, own, [exam(tile, labels, True) for tile, labels in others], seen)
        lessons, answers = given, [labels for _, labels in learned]
        if not any(labels.any() for labels in answers):  # Else nothing could pass but a model that finds nothing.
            lessons, answers = given + own, answers + [each.labels for each in own]
        zones = _last_quarters(answers)
        if not any(labels[zone].any() for labels, zone in zip(answers, zones, strict=True)):
            whole = [exam(lesson.tile, labels, True) for lesson, labels in zip(lessons, answers, strict=True)]
            return cls(given, own, whole, is_held_out=False)
        exams = [exam(each.tile, labels, zone) for each, labels, zone in zip(lessons, answers, zones, strict=True)]
        for lesson, each in zip(lessons, exams, strict=True):
            lesson.targets[3] *= distance_to_zero(~each.zone) > 2
        return cls(given, own, [each for each in exams if each.zone.any()], seen)

    @property
    def has_users_objects(self) -> bool:
        return any(np.any(exam.tile.labels) for exam in self.exams)

    @property
    def n_examined(self) -> int:
        return sum(len(np.unique(exam.labels[exam.labels > 0])) for exam in self.exams)

    def score(self, model: Model) -> float:
        """Score the exams.

        A correction may be slight, or concern nothing that was held out. So the closest fits and the other labels
        break a tie.
        """
        held_out = _matched(model, self.exams)
        ties = held_out.f1(_CLOSEST) + _mean_f1(_matched(model, self.seen)) if self.seen else 0
        return _mean_f1(held_out) + _TIE * ties


def _mean_f1(scores: InstanceScores) -> float:
    return float(np.mean([scores.f1(iou) for iou in _IOUS]))


def _matched(model: Model, exams: Sequence[Exam]) -> InstanceScores:
    """Match the objects that lie a good part in the exams' zones."""
    scores = InstanceScores()
    for exam in exams:
        found = found_labels(model, exam.tile)
        inside, sizes = (np.bincount(found.ravel(), weights) for weights in (exam.zone.ravel(), None))
        scores.add(found * (inside > 0.4 * sizes)[found], exam.labels)
    return scores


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
