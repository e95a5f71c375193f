"""Endless variety from few real images: crops that are turned, dimmed, crowded, set on other grounds or restained."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from torch.nn import functional

from rulesight.tasks.segment.arrays.label_maps import LabelMaps
from rulesight.tasks.segment.arrays.native import components, distance_to_zero, smooth, spread_labels
from rulesight.tasks.segment.learn.pretraining.kinds import Kind, LabelledImage
from rulesight.tasks.segment.learn.synthetic.looks.stained import EOSIN, HAEMATOXYLIN
from rulesight.tasks.segment.learn.synthetic.painter import NARROW_GAP, WIDE_GAP
from rulesight.tasks.segment.learn.synthetic.scatter import overlap_windows
from rulesight.tasks.segment.learn.synthetic.stream import Batch
from rulesight.tasks.segment.learn.synthetic.textures import Field, direction, log_uniform, texture
from rulesight.tasks.segment.settings import Arrangement, Description

_HALO = 4  # pixels round an object that still show its light
_FAINTEST = 0.1
_ROD_ZOOM = 1.35  # the working grid enlarges objects that are said to be rods

Labels = NDArray[np.int32]


class Crop(NamedTuple):
    colours: Field  # (3, side, side)
    labels: Labels
    description: Description


def _cut(
    image: LabelledImage, side: int, zoom: float, rng: np.random.Generator, on_objects: float = 0.8
) -> tuple[Field, Labels]:
    """Cut a turned square, with the chance `on_objects` round an object. Beyond its edges, the image is mirrored."""
    labels = image.labels
    sides = np.array(labels.shape)
    margin = np.minimum(sides / 2, side / 2.5 / zoom)
    spots = rng.uniform(0, sides, (200, 2)).astype(int)
    hits = spots[labels[tuple(spots.T)] > 0]
    centre = hits[0] + rng.normal(0, side / 5, 2) if len(hits) and rng.random() < on_objects else spots[0]
    centre = np.rint(centre.clip(margin, sides - margin))
    # Interpolation smooths the noise, so crops at their own size are turned only by right angles.
    angle = rng.integers(4) * np.pi / 2 if zoom == 1 else rng.uniform(0, 2 * np.pi)
    stretch = np.exp(rng.normal(0, 0.08) * (zoom != 1)) ** np.array([1, -1]) * [1, rng.choice([-1, 1])]
    matrix = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]) * stretch / zoom
    steps, ends = np.arange(side) - side // 2, sides[:, None, None]
    places = matrix[:, :1, None] * steps[:, None] + matrix[:, 1:, None] * steps + centre[:, None, None] + 0.5
    places = ends - abs(places % (2 * ends) - ends)
    grid = torch.from_numpy((2 * places / ends - 1)[::-1].astype(np.float32)).movedim(0, -1)
    colours = functional.grid_sample(torch.from_numpy(image.colours)[None], grid[None], "bilinear", "border", False)
    return colours[0].expand(3, -1, -1).numpy().copy(), labels[tuple(np.minimum(places.astype(int), ends - 1))]


def _ground(colours: Field, labels: Labels) -> Field:
    """Give the smooth light of the ground, continued under the objects."""
    is_open = (distance_to_zero(labels == 0) > _HALO - 1).astype(np.float32)
    usual = (colours * is_open).sum((1, 2)) / (is_open.sum() + 1e-3)
    near = np.stack([smooth(plane * is_open, 5) for plane in colours])
    return (near + 0.02 * usual[:, None, None]) / (smooth(is_open, 5) + 0.02)


def _gains(rng: np.random.Generator, count: int) -> NDArray[np.float32]:
    """Draw a contrast for each object: about the same for most, and far less for some."""
    dimmed = np.where(rng.random(count) < rng.uniform(0, 0.6), rng.uniform(0.3, 0.7, count), 1)
    return (dimmed * np.exp(rng.normal(0, 0.15, count))).astype(np.float32)


def _dimmed(colours: Field, labels: Labels, rng: np.random.Generator) -> Field:
    ground, gains = _ground(colours, labels), _gains(rng, int(labels.max()) + 1)
    near = (2 - distance_to_zero(labels == 0) / _HALO).clip(0, 1)
    return ground + (colours - ground) * (1 + near * (smooth(gains[spread_labels(labels)], 1) - 1))


def _cutouts(colours: Field, labels: Labels) -> list[Field]:
    """Give each whole object as (5, h, w): its light above the ground, its mask, and the share of its halo."""
    contrast, nearest = colours - _ground(colours, labels), spread_labels(labels)
    halo, cutouts = (1.5 - 1.5 * distance_to_zero(labels == 0) / _HALO).clip(0, 1), []
    for label, box in enumerate(ndimage.find_objects(labels), 1):
        if box and all(part.start >= _HALO and part.stop <= len(labels) - _HALO for part in box):
            window = tuple(slice(part.start - _HALO, part.stop + _HALO) for part in box)
            masks = labels[window] == label, halo[window] * (nearest[window] == label)
            # A faint object would not be seen on another ground.
            if np.abs(contrast[:, *window][:, masks[0]]).mean() > _FAINTEST:
                cutouts.append(np.concatenate([contrast[:, *window], masks], dtype=np.float32))
    return cutouts


def _crowded(colours: Field, labels: Labels, cutouts: list[Field], rng: np.random.Generator) -> tuple[Field, Labels]:
    """Paste objects, most of them against others. They lie behind those that are there."""
    ground, colours, labels = _ground(colours, labels), colours.copy(), labels.copy()
    area = np.mean([cutout[3].sum() for cutout in cutouts]) + 1
    gains = _gains(rng, int(np.clip(log_uniform(rng, 0.04, 0.6) * labels.size / area, 1, 50)))
    touching, centres = rng.uniform(0.3, 0.95), list(np.argwhere(labels[::8, ::8])[::7] * 8)
    for label, gain in enumerate(gains, int(labels.max()) + 1):
        cutout = np.rot90(cutouts[rng.integers(len(cutouts))], int(rng.integers(4)), (1, 2))[:, :: rng.choice([-1, 1])]
        is_beside = bool(centres) and rng.random() < touching
        start = centres[rng.integers(len(centres))] if is_beside else rng.uniform(0, labels.shape)
        heading, most_hidden = rng.normal(size=2), rng.uniform(0.03, 0.18)
        # The object slides away from its neighbour until it is nearly clear of all others.
        for away in range(0, 60, 3):
            centre = start + away * heading / np.hypot(*heading)
            window, own = overlap_windows(labels.shape, cutout.shape[1:], centre)
            mask, is_free = cutout[3][own] > 0, labels[window] == 0
            if np.count_nonzero(mask & is_free) > max((1 - most_hidden) * np.count_nonzero(mask), 8):
                seen = mask & is_free
                light = gain * cutout[:3, *own] * cutout[4][own] * np.where(is_free, 1, 0.3)
                colours[:, *window] = np.where(seen, ground[:, *window], colours[:, *window]) + light
                labels[window][seen] = label
                centres.append(centre)
                break
    return colours, labels


def _polarity(colours: Field, labels: Labels) -> float:
    """Give how much brighter than their surroundings the objects are, in spreads."""
    grey, inside = colours.mean(0), labels > 0
    around = (distance_to_zero(~inside) < 10) & ~inside
    return float((grey[inside].mean() - grey[around].mean()) / (grey.std() + 1e-6)) if around.any() else 0


def _clutter(grounds: Sequence[LabelledImage], side: int, rng: np.random.Generator) -> Field:
    """Give a pattern with a spread of about 1: smooth noise and, where one can be cut, a bare real ground."""
    noise = sum(rng.uniform(0.1, 0.7) * texture(rng, (side, side), grain) for grain in (1, 2.5, 6, 20))
    for _ in range(2 * bool(grounds)):
        colours, labels = _cut(
            grounds[int(rng.integers(len(grounds)))], side, log_uniform(rng, 0.6, 1.5), rng, on_objects=0
        )
        if not labels.any():
            detail = colours[1] - smooth(colours[1], 6)
            return 0.6 * noise + rng.choice([-0.8, 0.8]) * (detail / (detail.std() + 1e-3)).clip(-3, 3)
    return np.asarray(noise)


def _restained(
    glow: Field, labels: Labels, grounds: Sequence[LabelledImage], rng: np.random.Generator
) -> tuple[Field, Arrangement]:
    """Show bright objects on a dark ground as another kind of imaging would. Give the colours, and how they look."""
    inside, luck = labels > 0, rng.random()
    glow = glow - np.median(glow[~inside])
    glow = (glow / (np.quantile(glow[inside], 0.7) + 0.02)).clip(-0.3, 3)
    look: Arrangement
    if luck < 0.25:  # in tissue that glows too
        tissue = np.exp(rng.uniform(0.05, 0.2) * _clutter(grounds, len(labels), rng))
        light, look = smooth(tissue * (1 + log_uniform(rng, 0.5, 2) * glow), rng.uniform(0.4, 1.4))[None], "bright"
    elif luck < 0.6:  # in a stained section
        weave, clefts = (_clutter(grounds, len(labels), rng) for _ in range(2))
        clefts = (rng.uniform(1, 3) * (smooth(clefts, 1) + rng.uniform(0.5, 2.5))).clip(0, 1)
        tissue = np.exp(rng.uniform(0.15, 0.4) * weave) * clefts * (1 - rng.uniform(0.2, 0.9) * smooth(inside * 1.0, 1))
        amounts = [log_uniform(rng, 0.7, 2) * (glow + rng.uniform(0.1, 0.5) * tissue), rng.uniform(0.2, 1) * tissue]
        absorbances = np.transpose([HAEMATOXYLIN, EOSIN]) * np.exp(rng.normal(0, 0.15, (3, 2)))
        light, look = np.exp(-np.tensordot(absorbances, [smooth(each, 0.7) for each in amounts], 1)), "dark"
    elif luck < 0.82:  # in phase contrast, with its halo
        path = np.tanh(glow * rng.uniform(0.5, 2))
        light, look = np.exp(rng.uniform(0.6, 1.2) * smooth(path, log_uniform(rng, 2, 8)) - path)[None], "dark"
    else:  # in relief, as in differential interference contrast
        relief = np.tensordot(direction(rng, 2), np.gradient(smooth(glow, rng.uniform(0.6, 1.3))), 1)
        light, look = (relief + rng.uniform(-0.08, 0.08) * glow)[None], "any"
    low, high = np.quantile(light[:, ::3, ::3], [0.005, 0.997])
    light = (light - low) / (high - low + 1e-3) + log_uniform(rng, 0.005, 0.04) * texture(rng, labels.shape, 0.5)
    return np.broadcast_to(light, (3, *labels.shape)).astype(np.float32), look


def _has_two_stains(image: LabelledImage) -> bool:
    """Green and blue without any red are taken for a cell stain and a nuclear stain."""
    return len(image.colours) == 3 and float(np.ptp(image.colours[0, ::8, ::8])) < 1e-3


def varied_crop(
    kind: Kind, image: LabelledImage, side: int, rng: np.random.Generator, grounds: Sequence[LabelledImage] = ()
) -> Crop:
    """Give a crop and what a user might say of it. Its objects may be moved on to bare parts of `grounds`."""
    objects, shape, diameters, _ = kind.description
    if np.ptp(np.log(diameters)) < 1.2 and rng.random() < 0.5:  # Users state wider ranges than labels have.
        widening = rng.uniform(1, 1.5)
        diameters = diameters[0] / widening, diameters[1] * widening
    zoom = 1.0 if rng.random() < 0.25 else float(np.exp(rng.normal(0, 0.25)))
    # Users guess the range, and do not always name the shape.
    low, high = sorted(np.multiply(diameters, zoom**0.6 * np.exp(rng.normal(0, 0.15, 2))).tolist())
    if shape == "rod" and rng.random() < 0.3:
        shape, zoom, low, high = "any", zoom / _ROD_ZOOM, low / _ROD_ZOOM, high / _ROD_ZOOM
    elif shape != "rod" and rng.random() < 0.4:
        shape = ("any", "any", "convex", "round")[rng.integers(4)]
    colours, labels = _cut(image, side, zoom, rng)
    if _has_two_stains(image) and rng.random() < 0.6:
        stains = colours[[1, 1, 2]] / np.quantile(image.colours[[1, 1, 2], ::4, ::4], 0.998, (1, 2))[:, None, None]
        said = Description("any" if rng.random() < 0.6 else "bright", shape, (low, high), nuclei=True)
        return Crop(stains.astype(np.float32), labels, said)
    if objects == "tiled":
        return Crop(colours, labels, Description("any" if rng.random() < 0.15 else objects, shape, (low, high)))

    polarity, luck = _polarity(colours, labels), rng.random()
    is_clear = abs(polarity) > 0.5 or objects == "any"
    if luck < 0.4 and is_clear and 0 < np.mean(labels > 0) < 0.4 and (cutouts := _cutouts(colours, labels)):
        if luck < 0.15 and grounds:
            other, others = _cut(grounds[int(rng.integers(len(grounds)))], side, log_uniform(rng, 0.7, 1.5), rng, 0)
            if not others.any():
                level = _ground(colours, labels).mean((1, 2), keepdims=True)
                colours = level + (other - other.mean((1, 2), keepdims=True)) * np.float32(log_uniform(rng, 0.3, 1))
                labels = others
        colours, labels = _crowded(colours, labels, cutouts, rng)
    elif luck < 0.6 and is_clear and 0 < np.mean(labels > 0) < 0.6:
        colours = _dimmed(colours, labels, rng)
    if polarity > 1.2 and 0.01 < np.mean(labels > 0) < 0.85 and rng.random() < 0.5:
        colours, objects = _restained(colours.mean(0), labels, grounds, rng)
    elif objects == "any" and abs(polarity) > 0.8 and rng.random() < 0.6:
        objects = "bright" if polarity > 0 else "dark"
    if rng.random() < 0.25:
        objects = "any"
    return Crop(colours, labels, Description(objects, shape, (low, high)))


def targets_of(crop: Crop, *, fills_image: bool) -> Field:
    """Give foreground, boundary, depth, and where they are known (4, side, side)."""
    labels, is_tiled = crop.labels, crop.description.objects == "tiled"
    away = distance_to_zero(labels == 0)
    boundary = LabelMaps.from_labels(spread_labels(labels)).contacts & (away <= (WIDE_GAP if is_tiled else NARROW_GAP))
    known = np.ones_like(boundary)
    if fills_image:  # Wide parts without a label are cells that nobody outlined.
        unlabelled = components(away > 1)
        known = ~np.isin(unlabelled, unlabelled[away > WIDE_GAP])
    return np.stack([labels > 0, boundary, LabelMaps.from_labels(labels).depth, known], dtype=np.float32)


class RealCrops:
    """Draws batches from those images of some kinds that are held out, or from the others."""

    def __init__(self, kinds: Sequence[Kind], *, held_out: bool = False) -> None:
        chosen = (kind._replace(images=[each for each in kind.images if each.held_out == held_out]) for kind in kinds)
        self.kinds = [kind for kind in chosen if kind.images]
        self._grounds = [[each for each in kind.images if _cover(each) < 0.1] for kind in self.kinds]
        self._grounds = [images for images in self._grounds if images]
        # A kind with many objects from many specimens has more to teach, but far less than in proportion.
        weights = np.array(
            [_objects(kind) ** 0.35 * len({each.source for each in kind.images}) ** 0.15 for kind in self.kinds]
        )
        self._chances = weights / weights.sum()

    def draw(self, count: int, side: int, rng: np.random.Generator) -> Batch:
        rows = []
        for number in rng.choice(len(self.kinds), count, p=self._chances):
            kind = self.kinds[number]
            grounds = self._grounds[rng.integers(len(self._grounds))] if self._grounds else ()
            crop = varied_crop(kind, kind.images[rng.integers(len(kind.images))], side, rng, grounds)
            targets = targets_of(crop, fills_image=kind.description.objects == "tiled")
            rows.append((crop.colours, targets, crop.description.for_network()))
        return Batch(*(torch.from_numpy(np.stack(part)) for part in zip(*rows, strict=True)))


def _cover(image: LabelledImage) -> float:
    return np.count_nonzero(image.labels) / image.colours[0].size


def _objects(kind: Kind) -> int:
    return 1 + sum(int(image.labels.max()) for image in kind.images)
