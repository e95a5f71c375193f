"""What the user left out of the description: try the ready model with each answer, and see which it rates best."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rulesight.io.images.image import Image
from rulesight.tasks.segment.graph import Floats
from rulesight.tasks.segment.images.listed import LoadedImage
from rulesight.tasks.segment.images.survey import with_colour, with_walls
from rulesight.tasks.segment.images.tiles import busiest_window
from rulesight.tasks.segment.images.working import spacing_of, to_working
from rulesight.tasks.segment.model.segmenter import Networks, Segmenter
from rulesight.tasks.segment.model.weights import ReadyWeights
from rulesight.tasks.segment.settings import Arrangement, SegmentConfig, working_pixel

MOST_IMAGES = 3
_SIDE = 224  # working pixels that are looked at in each image
_SMALLEST = 8.0  # pixels; each further scale is twice the one before
_SPREAD = 1.8  # from the middle of a trial's range to its ends


class _Trial(NamedTuple):
    """One value for each object that was found."""

    rating: Floats
    cover: Floats  # its share of all the pixels
    diameter: Floats
    contrast: Floats  # its inside less its outline
    is_whole: Floats

    @property
    def quality(self) -> float:
        """The mean rating, by area."""
        return float(self.rating @ self.cover / max(self.cover.sum(), 1e-9))

    @property
    def merit(self) -> float:
        """High for many well rated objects. At a wrong scale, a few good ones turn up by chance."""
        return float(self.quality * len(self.rating) + self.rating.sum()) / (len(self.rating) + 3)

    def diameters_at(self, *quantiles: float) -> list[float]:
        weights = self.rating * (self.is_whole + 0.01)
        return np.quantile(self.diameter, quantiles, weights=weights, method="inverted_cdf").tolist()


def _try(images: Sequence[Image], config: SegmentConfig, weights: ReadyWeights, objects: Arrangement) -> _Trial:
    """Segment the busiest part of each image, or of the middle slice of a stack."""
    # The user's rules may hold sizes, or need a stack.
    walls = config.walls if objects == "tiled" else None
    config = config.replace(evidence="ready", objects=objects, walls=walls, ndim=2, rules=(), views=1)
    parts = []
    for image in images[:MOST_IMAGES]:
        plane = image.pixels if image.pixels.ndim == 3 else image.pixels[len(image.pixels) // 2]
        sides = np.rint(_SIDE * working_pixel(config) / spacing_of(image, config)[-2:]).astype(int).tolist()
        pixel_size = image.pixel_size and image.pixel_size[-2:]
        parts.append(replace(image, pixels=plane[busiest_window(plane[..., 0], sides)], pixel_size=pixel_size))
    config = with_walls(config, parts).completed()
    model = Segmenter(config, Networks.ready(config, weights))
    loaded = (LoadedImage(part, channel="1", nuclei="2") if config.nuclei else LoadedImage(part) for part in parts)
    lit = [working for each in loaded if (working := to_working(each, model.config)) is not None]
    columns = [np.zeros((len(_Trial._fields), 0))]
    for regions in map(model.regions, lit):
        choice = model.choose(regions)
        found = model.reward.objects(regions.graph, choice.node_objects)
        cover = found.size / np.prod(regions.image.grid.extent) / len(lit)
        contrast = found.intensity - found._along(1, regions.graph.edges.intensity) / found.perimeter
        columns.append(np.stack([choice.ratings, cover, found.diameter, contrast, found.cut_off < 0.15]))
    return _Trial(*np.hstack(columns))


def infer_diameters(images: Sequence[Image], config: SegmentConfig, weights: ReadyWeights) -> tuple[int, int] | None:
    """Give a range in pixels, or None if no scale shows objects."""

    def at_scale(middle: float) -> _Trial:
        scaled = config.replace(diameter=(middle / _SPREAD, middle * _SPREAD), rules=())
        return _try(images, scaled, weights, config.objects or "any")

    longest = max(max(image.pixels.shape[-3:-1]) for image in images) if images else 1
    middles = _SMALLEST * 2.0 ** np.arange(max(int(np.log2(longest / 3 / _SMALLEST)), 0) + 1)
    best = max(map(at_scale, middles.tolist()), key=lambda trial: trial.merit)
    if not best.merit:
        return None
    closer = at_scale(max(*best.diameters_at(0.5), 4))
    low, middle, high = (closer if closer.merit else best).diameters_at(0.05, 0.5, 0.95)
    return max(round(min(low, middle / 1.5)), 2), max(round(max(high, middle * 1.4)), 4)


def infer_objects(images: Sequence[Image], config: SegmentConfig, weights: ReadyWeights) -> Arrangement:
    """Find objects of any brightness, and see whether they fill the image, or nearly all stand out the same way."""
    found = _try(images, config, weights, "any")
    if not found.merit:
        return "any" if config.evidence == "ready" else "bright"
    if found.cover.sum() > 0.6 and _try(images, config, weights, "tiled").quality >= found.quality - 0.01:
        return "tiled"
    brighter = float(np.average(found.contrast > 0, weights=found.rating))
    polarity: Arrangement = "bright" if brighter > 0.5 else "dark"
    is_clear = (
        max(brighter, 1 - brighter) > 0.8 and _try(images, config, weights, polarity).quality > found.quality - 0.06
    )
    return "any" if config.evidence == "ready" and not is_clear else polarity


def with_look(config: SegmentConfig, images: Sequence[Image], weights: ReadyWeights) -> SegmentConfig:
    """Fill in the colour, the objects and the walls, as far as they are left out and matter."""
    config = with_colour(config, images)
    return with_walls(config.replace(objects=config.objects or infer_objects(images, config, weights)), images)
