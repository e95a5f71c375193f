"""What the user left out of the description, or got wrong: try the ready model with each answer, and take the best."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from rulesight.io.images.image import Image
from rulesight.tasks.segment.graph import Floats
from rulesight.tasks.segment.images.listed import LoadedImage
from rulesight.tasks.segment.images.survey import with_colour, with_walls
from rulesight.tasks.segment.images.tiles import busiest_window
from rulesight.tasks.segment.images.working import spacing_of
from rulesight.tasks.segment.model.evidence import OnnxNetwork
from rulesight.tasks.segment.model.segmenter import Networks, Segmenter
from rulesight.tasks.segment.model.weights import ReadyWeights
from rulesight.tasks.segment.rules.selection import Shape
from rulesight.tasks.segment.settings import Arrangement, Description, SegmentConfig, working_pixel

MOST_IMAGES = 3
_SIDE = 224  # working pixels that are looked at in each image
_SMALLEST = 8.0  # pixels; each further scale is twice the one before
_SPREAD = 1.8  # from the middle of a trial's range to its ends
_LONG = 2.0  # the aspect from which objects may be rods
_RAGGED = 1.13  # the perimeter, over that of a circle, from which they are not round
_WRONG_SIZE = 2.5
_ABOUT_AS_GOOD = 0.8  # of a merit
_GOOD, _BETTER = 0.65, 0.2  # the quality of a description that is worth advising, and its gain in merit


class _Trial(NamedTuple):
    """One value for each object that was found."""

    rating: Floats
    cover: Floats  # its share of all the pixels
    diameter: Floats
    aspect: Floats
    raggedness: Floats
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

    def quantile(self, values: Floats, share: float = 0.5) -> float:
        weights = self.rating * (self.is_whole + 0.01)
        return float(np.quantile(values, share, weights=weights, method="inverted_cdf")) if self.merit else 0.0


def _best(trials: Sequence[_Trial]) -> _Trial:
    return max(trials, key=lambda trial: trial.merit)


@dataclass(frozen=True)
class Trials:
    """Segments the busiest part of some images, or of the middle slices of stacks, under one description after another.

    The images hold only the channels that are segmented.
    """

    images: Sequence[Image]
    weights: ReadyWeights
    _unets: dict[Description, OnnxNetwork] = field(default_factory=dict)  # On the working grid, most scales share one.
    _done: dict[SegmentConfig, _Trial] = field(default_factory=dict)

    def _try(self, config: SegmentConfig, **said: Any) -> _Trial:
        # The user's rules may hold sizes, or need a stack.
        said = {"evidence": "ready", "objects": config.objects or "any", "ndim": 2, "rules": (), "views": 1} | said
        config = config.replace(walls=config.walls if said["objects"] == "tiled" else None, **said)
        if config not in self._done:
            self._done[config] = _Trial(*np.hstack([np.zeros((len(_Trial._fields), 0)), *self._columns(config)]))
        return self._done[config]

    def _columns(self, config: SegmentConfig) -> Iterator[Floats]:
        parts = []
        for image in self.images[:MOST_IMAGES]:
            plane = image.pixels if image.pixels.ndim == 3 else image.pixels[len(image.pixels) // 2]
            plane = plane[: len(plane) - image.data_bar]
            sides = np.rint(_SIDE * working_pixel(config) / spacing_of(image, config)[-2:]).astype(int).tolist()
            pixels, size = plane[busiest_window(plane[..., 0], sides)], image.pixel_size and image.pixel_size[-2:]
            parts.append(replace(image, pixels=pixels, pixel_size=size, data_bar=0))
        config = with_walls(config, parts).completed()
        model = Segmenter(config, Networks.ready(config, self.weights, self._unets))
        loaded = (LoadedImage(part, channel="1", nuclei="2") if config.nuclei else LoadedImage(part) for part in parts)
        lit = [working for working in map(model.working, loaded) if working is not None]
        for regions in map(model.regions, lit):
            choice = model.choose(regions)
            found = model.reward.objects(regions.graph, choice.node_objects)
            cover = found.size / np.prod(regions.image.grid.extent) / len(lit)
            contrast = found.intensity - found._along(1, regions.graph.edges.intensity) / found.perimeter
            form = found.diameter, found.aspect, found.perimeter / (np.pi * found.diameter)
            yield np.stack([choice.ratings, cover, *form, contrast, found.cut_off < 0.15])

    def _at_scale(self, config: SegmentConfig, middle: float) -> _Trial:
        return self._try(config, diameter=(middle / _SPREAD, middle * _SPREAD))

    def _at_all_scales(self, config: SegmentConfig, shape: Shape) -> list[_Trial]:
        longest = max((max(image.pixels.shape[-3:-1]) for image in self.images), default=1)
        middles = _SMALLEST * 2.0 ** np.arange(max(int(np.log2(longest / 3 / _SMALLEST)), 0) + 1)
        return [self._at_scale(config.replace(shape=shape, rules=()), middle) for middle in middles.tolist()]

    def shape(self, config: SegmentConfig, *, knows_size: bool) -> Shape:
        """Look for objects of any shape. If some are long, see whether they are better rated as rods."""

        def trials(shape: Shape) -> list[_Trial]:
            return [self._try(config, shape=shape)] if knows_size else self._at_all_scales(config, shape)

        found = _best(trials("any"))
        if any(each.quantile(each.aspect, 0.75) > _LONG for each in trials("any")):
            rods = _best(trials("rod"))
            if rods.merit > _ABOUT_AS_GOOD * found.merit and rods.quantile(rods.aspect) > _LONG:
                return "rod"
        return "any" if found.quantile(found.raggedness) > _RAGGED else "round"

    def diameters(self, config: SegmentConfig, roughly_as: Shape) -> tuple[int, int] | None:
        """Give a range in pixels, or None if no scale shows objects. The scale is chosen for the shape `roughly_as`."""
        best = _best(trials := self._at_all_scales(config, roughly_as))
        if not best.merit:
            return None
        closer = self._at_scale(config, max(best.quantile(best.diameter), 4))
        closer = closer if closer.merit else best
        low, middle, high = (closer.quantile(closer.diameter, share) for share in (0.05, 0.5, 0.95))
        # A trial misses what is far smaller than its range, so a finer one that does about as well has a say.
        finer = [each for each in trials if middle / 3 < each.quantile(each.diameter) < middle]
        lows = [each.quantile(each.diameter, 0.05) for each in finer if each.merit > _ABOUT_AS_GOOD * best.merit]
        return max(round(min(low, *lows, middle / 1.8)), 2), max(round(max(high, middle * 1.4)), 4)

    def objects(self, config: SegmentConfig) -> Arrangement:
        """Find objects of any brightness, and see whether they fill the image, or nearly all stand out the same way."""
        found = self._try(config, objects="any")
        if not found.merit:  # What is far brighter than all else counts as dirt, unless the objects are called bright.
            return "any" if config.evidence == "ready" and not self._try(config, objects="bright").merit else "bright"
        if found.cover.sum() > 0.6 and self._try(config, objects="tiled").quality >= found.quality - 0.01:
            return "tiled"
        brighter = float(np.average(found.contrast > 0, weights=found.rating))
        polarity: Arrangement = "bright" if brighter > 0.5 else "dark"
        is_clear = max(brighter, 1 - brighter) > 0.8 and not (config.nuclei and polarity == "dark")
        is_clear = is_clear and self._try(config, objects=polarity).quality > found.quality - 0.06
        return "any" if config.evidence == "ready" and not is_clear else polarity

    def with_look(self, config: SegmentConfig) -> SegmentConfig:
        """Fill in the colour, the objects and the walls, as far as they are left out and matter."""
        config = with_colour(config, self.images)
        return with_walls(config.replace(objects=config.objects or self.objects(config)), self.images)

    def advice(self, config: SegmentConfig) -> str | None:
        """Name the change of the description under which the objects are rated far better, if there is one."""
        low, high = config.diameter_px
        others: list[dict[str, Any]] = [{"shape": "rod"}]
        others += [{"objects": each} for each in ("bright", "dark", "any") if each != config.objects]
        factors = [each for each in (_WRONG_SIZE**power for power in (-2, -1, 1, 2)) if high * each > _SMALLEST]
        others += [{"diameter": self._in_its_unit(config, low * each, high * each)} for each in factors]
        best, said = max(((self._try(config, **each), each) for each in others), key=lambda pair: pair[0].merit)
        if best.quality < _GOOD or best.merit < self._try(config).merit + _BETTER:
            return None
        if "diameter" not in said:
            ((name, value),) = said.items()
            return f"the description: the model is far surer with --{name} {value}"
        typical = best.quantile(best.diameter)
        found, unit = np.array([typical / 1.6, typical * 1.5]), "um" * config.in_micrometres
        flag = " ".join(f"{float(f'{each:.2g}'):g}{unit}" for each in found * (config.pixel_um if unit else 1))
        return f"the size: the model is far surer with --diameter {flag}"

    @staticmethod
    def _in_its_unit(config: SegmentConfig, *pixels: float) -> tuple[float | str, ...]:
        return tuple(f"{each * (config.pixel_um or 1)}um" if config.in_micrometres else each for each in pixels)


def with_look(config: SegmentConfig, images: Sequence[Image], weights: ReadyWeights) -> SegmentConfig:
    return Trials(images, weights).with_look(config)
