"""The objects that an image may hold: those of several readings, each of which errs in another way."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, sparse

from rulesight.tasks.segment.arrays import native
from rulesight.tasks.segment.arrays.labels import renumbered
from rulesight.tasks.segment.arrays.resampling import resize
from rulesight.tasks.segment.graph import Evidence, Floats, Indices, Regions, WorkingImage
from rulesight.tasks.segment.model.decide import Search
from rulesight.tasks.segment.model.rater import N_FEATURES, best_ious, shared_pixels
from rulesight.tasks.segment.model.segmenter import Segmenter
from rulesight.tasks.segment.rules.greedy_merging import membership
from rulesight.tasks.segment.settings import working_pixel
from rulesight.tasks.segment.teaching.feedback import Labels, Mask
from rulesight.tiling import Window

LEAST_MERIT = 0.05  # of a candidate that is offered to the user
SAME = 0.7  # the IoU from which two outlines count as one
_BOLDER = 12.0  # the factor on the odds of the foreground
_FAINTEST = 0.05
_LESS_THAN_PLAIN = 0.85  # Of rivals that are rated alike, that of the plain reading has the truest size.
_ZOOMS = 0.7, 1.4
_MOST_REREAD = 2**20  # pixels; a larger image is read only once
_SUREST = 0.04  # no rating is surer than this on a kind of image that the rater has not met
_SHIFT, _TREND, _DETAIL = 1.0, 4.0, 2.0  # the prior variances of the logits that a taste adds
_NEWTON_STEPS = 8
_MOST_OVERLAP = 0.25  # the share of a candidate that better ones may have taken


class Patch(NamedTuple):
    """Some pixels within a window of an image."""

    window: Window
    mask: Mask

    @classmethod
    def ball(cls, centre: Indices, radius: float, shape: tuple[int, ...]) -> "Patch":
        window = window_round(centre, centre + 1, int(radius) + 1, shape)
        squares = sum((along - at) ** 2 for along, at in zip(np.ogrid[window], centre, strict=True))
        return cls(window, np.asarray(squares <= radius**2))

    def middle(self) -> Indices:
        """Give the pixel that lies deepest inside."""
        depth = native.distance_to_zero(np.pad(self.mask, 1))
        return np.add(np.unravel_index(depth.argmax(), depth.shape), [part.start - 1 for part in self.window])

    def is_free_in(self, labels: Labels) -> bool:
        return bool((labels[self.window][self.mask] > 0).mean() <= _MOST_OVERLAP)

    def paint(self, labels: Labels, label: int) -> None:
        """Leave the pixels that other objects have."""
        labels[self.window][self.mask & (labels[self.window] == 0)] = label


def window_round(start: Indices, stop: Indices, margin: int, shape: tuple[int, ...]) -> Window:
    return tuple(map(slice, np.maximum(start - margin, 0).tolist(), np.minimum(stop + margin, shape).tolist()))


def middle_diameter(segmenter: Segmenter) -> float:
    """Give the middle of the stated range, in working pixels."""
    return float(np.sqrt(np.prod(segmenter.config.diameter_px))) / working_pixel(segmenter.config)


def bolder(evidence: Evidence, factor: float) -> Evidence:
    """Multiply the odds of the foreground."""
    chance, factor = evidence.foreground, float(factor)
    return replace(evidence, foreground=factor * chance / (1 + (factor - 1) * chance))


def _with_the_faintest(plain: Regions) -> Regions:
    """Let faint objects count as clear ones. Their outlines stay as tight as the plain evidence has them."""
    image = plain.image
    if image.superpixels is None:
        image = replace(image, superpixels=Regions.of(image, replace(plain.evidence, faintest=_FAINTEST)).superpixels)
    return Regions.of(image, bolder(plain.evidence, _BOLDER))


def _evenly_lit(image: WorkingImage, diameter: float) -> NDArray[np.float32]:
    """Stretch the contrast of each place by itself, so that faint objects look like clear ones."""
    grey = native.smooth(image.pixels, 1.0)
    mean = native.smooth(grey, diameter)
    spread = np.sqrt(native.smooth((grey - mean) ** 2, diameter))
    gain = np.clip(0.22 / (spread + 1e-3), 1, 5)
    return (image.channels - mean) * gain + np.maximum(mean, 0.2)


def _other_evidence(segmenter: Segmenter, image: WorkingImage) -> Iterator[Evidence]:
    read, shape = segmenter.networks.read, image.pixels.shape
    yield read(_evenly_lit(image, middle_diameter(segmenter)))
    for zoom in _ZOOMS:
        sides = tuple(max(round(zoom * side), 1) for side in shape)
        zoomed = read(np.stack([resize(plane, sides) for plane in image.channels]))
        maps = zoomed.foreground, zoomed.boundary, zoomed.depth
        foreground, boundary, depth = (resize(each, shape) for each in maps)
        yield replace(zoomed, foreground=foreground, boundary=boundary, depth=depth)


def flooded_from(dots: Indices, evidence: Evidence, foreground: Mask) -> Labels:
    """Part the foreground among the dots, by a watershed. Dot k gets the label k + 1."""
    seeds = np.zeros(evidence.depth.shape, np.int32)
    seeds[*dots.T] = np.arange(1, len(dots) + 1)
    inside = foreground | (seeds > 0)
    return native.watershed(native.smooth(0.5 * evidence.boundary - evidence.depth, 0.8), seeds, inside)


def _looks(image: WorkingImage, diameter: float) -> list[NDArray[np.float32]]:
    """Give maps of what the rater does not see: each colour, the contrast to the surroundings, and the texture."""
    fine = native.smooth(image.pixels, 1.0)
    texture = np.abs(fine - native.smooth(image.pixels, 2.5))
    return [*image.channels, fine - native.smooth(image.pixels, diameter / 2), texture]


@dataclass(frozen=True)
class _Reading:
    """K groups of the superpixels of one reading."""

    superpixels: Labels
    boxes: Indices  # (N, 2, ndim): where each superpixel starts and stops
    members: sparse.csr_array  # (K, N)
    merits: Floats
    features: Floats
    centres: Floats  # this and the next are in working pixels
    covariances: Floats

    @classmethod
    def of(cls, segmenter: Segmenter, regions: Regions, looks: list[Floats], chosen: Indices | None) -> "_Reading":
        """Any objects that were `chosen` come first."""
        judge, grid, superpixels = segmenter.judge(regions).of_single_objects(), regions.image.grid, regions.superpixels
        members = Search(judge).objects._members
        if chosen is not None and chosen.any():
            members = sparse.vstack([membership(chosen)[1:], members], format="csr")
        objects, windows = judge.objects(members), ndimage.find_objects(superpixels)
        boxes = np.array([[(part.start, part.stop) for part in window] for window in windows[:1] + windows])
        verdicts = judge.verdicts(objects)
        sums = members @ np.column_stack([np.bincount(superpixels.ravel(), each.ravel()) for each in looks])
        features = np.column_stack([verdicts.features, sums * grid.pixel**objects.ndim / objects.size[:, None]])
        merits, centres = judge.with_own_rules(objects, verdicts.merits), (objects.centre - grid.origin) / grid.pixel
        return cls(superpixels, boxes.mT, members, merits, features, centres - 0.5, objects.covariance / grid.pixel**2)


class Candidates:
    """K rival objects of one image. The first `n_found` are those that the segmenter finds, in their order.

    Attributes:
        regions: The plain reading.
        choice: What the segmenter makes of that.
        merits: (K,), about the chance that each is a true object.
        features: (K, F): what the rater sees of each, and then `n_looks` columns on its look.
    """

    def __init__(self, segmenter: Segmenter, image: WorkingImage, dots: Indices | None = None) -> None:
        """With `dots` (n, ndim), some readings have superpixels that part these."""
        self.regions = plain = segmenter.regions(image)
        self.choice = segmenter.choose(plain, segmenter.reward.unselective() if dots is not None else None)
        self.n_found, ndim = self.choice.count, image.pixels.ndim
        own = [plain]
        if segmenter.config.objects != "tiled":
            own += _with_the_faintest(plain), Regions.of(image, bolder(plain.evidence, _BOLDER))
        others = _other_evidence(segmenter, image) if ndim == 2 and image.pixels.size <= _MOST_REREAD else ()
        readings = [*own, *(Regions.of(image, each) for each in others)]
        for each in own[::2] if dots is not None and len(dots) and image.superpixels is None else ():
            flooded = flooded_from(np.asarray(dots), each.evidence, each.superpixels > 0)
            readings.append(Regions.of(replace(image, superpixels=renumbered(flooded)), each.evidence))
        looks = _looks(image, middle_diameter(segmenter))
        self._readings = [
            _Reading.of(segmenter, each, looks, self.choice.node_objects if each is plain else None)
            for each in readings
            if each.graph.n_nodes > 1
        ]
        self._starts, self.n_looks = np.cumsum([0, *(len(each.merits) for each in self._readings)]), len(looks)
        self.merits, self.features = self._joined("merits"), self._joined("features", N_FEATURES + len(looks))
        self._centres, self._covariances = self._joined("centres", ndim), self._joined("covariances", ndim, ndim)

    def _joined(self, name: str, *sides: int) -> Floats:
        return np.concatenate([np.zeros((0, *sides)), *(getattr(each, name) for each in self._readings)])

    @property
    def found(self) -> Labels:
        return self.choice.node_objects.astype(np.int32)[self.regions.superpixels]

    def holding(self, points: Indices) -> sparse.coo_array:
        """Give the matrix (K, n) with an entry where a candidate holds one of the points (n, ndim)."""
        parts = [each.members[:, each.superpixels[*points.T]] for each in self._readings]
        return sparse.coo_array(sparse.vstack(parts) if parts else (0, len(points)))

    def shares_in(self, mask: Mask) -> Floats:
        """Give the share (K,) of each candidate that lies in the mask."""

        def shares(reading: _Reading) -> Floats:
            inside, sizes = (np.bincount(reading.superpixels.ravel(), each) for each in (mask.ravel(), None))
            return reading.members @ inside / (reading.members @ sizes)

        return np.concatenate([np.zeros(0), *map(shares, self._readings)])

    def best_ious(self, labels: Labels) -> Floats:
        ious = (best_ious(each.members, shared_pixels(each.superpixels, labels)) for each in self._readings)
        return np.concatenate([np.zeros(0), *ious])

    def rewards(self, numbers: Indices, points: Indices) -> Floats:
        """Rate candidates as the objects that were meant by a point on each. People aim near the middle."""
        offsets = points - self._centres[numbers]
        squares = np.vecdot(offsets, np.linalg.solve(self._covariances[numbers], offsets[..., None])[..., 0])
        merits = self.merits[numbers] * np.where(numbers < self._starts[:2][-1], 1, _LESS_THAN_PLAIN)
        return merits / (1 + (squares / 2.5) ** 2)  # `squares` is 4 on the outline of an ellipse.

    def patch(self, number: int) -> Patch:
        place = int(np.searchsorted(self._starts, number, "right")) - 1
        reading, row = self._readings[place], number - self._starts[place]
        nodes = reading.members.indices[slice(*reading.members.indptr[row : row + 2])]
        boxes = reading.boxes[nodes]
        window = window_round(boxes[:, 0].min(0), boxes[:, 1].max(0), 0, reading.superpixels.shape)
        return Patch(window, np.isin(reading.superpixels[window], nodes))

    def fill(self, labels: Labels, ranked: Indices, most: float = np.inf) -> Indices:
        """Paint candidates in this order where they are free, under new labels. Give those that were painted."""
        painted, highest = list[int](), int(labels.max())
        for number in ranked.tolist():
            if len(painted) >= most:
                break
            if (patch := self.patch(number)).is_free_in(labels):
                painted.append(number)
                patch.paint(labels, highest + len(painted))
        return np.array(painted, np.int64)


class Taste:
    """What the user counts as an object: a Gaussian process on the candidates' features, added to the rater's logits.

    It is fitted to M verdicts by Laplace's approximation (Rasmussen and Williams, 2006, section 3.4).
    """

    def __init__(self, images: Sequence[Candidates]) -> None:
        """Candidates are counted through all the images."""
        n_looks = min(each.n_looks for each in images)  # Grey images may lie beside coloured ones.
        features = np.vstack(
            [np.hstack([each.features[:, :N_FEATURES], each.features[:, -n_looks:]]) for each in images]
        )
        merits = np.concatenate([each.merits for each in images]).clip(_SUREST, 1 - _SUREST)
        self._priors = np.log(merits / (1 - merits))
        self.starts = np.cumsum([0, *(len(each.merits) for each in images)])
        weights = np.append(merits, 1e-9)[:, None] / (merits.sum() + 1e-9)
        features = features - (weights[:-1] * features).sum(0)
        spreads = np.sqrt((weights[:-1] * features**2).sum(0)) + 1e-3
        # The look weighs as much as all that the rater has seen.
        groups = np.repeat([N_FEATURES, n_looks], [N_FEATURES, n_looks])
        self._places = (features / spreads).clip(-4, 4) / np.sqrt(2 * groups)
        self.learn(np.zeros(0, np.int64), np.zeros(0))

    def _kernel(self, ones: Indices, others: Indices) -> Floats:
        first, second = self._places[ones], self._places[others]
        products = first @ second.T
        distances = (first**2).sum(1)[:, None] + (second**2).sum(1) - 2 * products
        return _SHIFT + _TREND * products + _DETAIL * np.exp(-distances)

    def learn(self, numbers: Indices, verdicts: Floats, weights: Floats | float = 1.0) -> None:
        """Take 1 for each right candidate and 0 for each wrong one, in place of any earlier verdicts."""
        kernel, added = self._kernel(numbers, numbers), np.zeros(len(numbers))
        for _ in range(_NEWTON_STEPS):
            chances = native.logistic(self._priors[numbers] + added)
            curvatures = weights * np.maximum(chances * (1 - chances), 0.05)  # The floor damps the steps.
            self._inverse = np.linalg.inv(kernel + np.diag(1 / curvatures))
            self._pull = self._inverse @ (added + weights * (verdicts - chances) / curvatures)
            added = kernel @ self._pull
        self._judged = numbers

    def chances(self, numbers: Indices) -> Floats:
        blocks = np.array_split(numbers, len(numbers) // 4096 + 1)
        added = np.concatenate([self._kernel(block, self._judged) @ self._pull for block in blocks])
        return native.logistic(self._priors[numbers] + added)

    def worth_asking(self, numbers: Indices) -> Floats:
        """Give how much doubt about all these candidates a verdict on each of them would remove."""
        known, chances = self._kernel(numbers, self._judged), self.chances(numbers)
        covariance, doubts = self._kernel(numbers, numbers) - known @ self._inverse @ known.T, chances * (1 - chances)
        return covariance**2 @ doubts * doubts / (1 + doubts * covariance.diagonal())
