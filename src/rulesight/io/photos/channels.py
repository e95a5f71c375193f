"""How raw channels become the picture that a pretrained network sees."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from rulesight.errors import InputError
from rulesight.io.images.image import errors_naming
from rulesight.io.photos.photo import Photo, photo_of, white_of
from rulesight.io.photos.planes import Plane

_QUANTILES = 0.001, 0.998
_TOP = 2**16 - 1
_COLOURS = {1: [0], 2: [0, 1, 0]}  # two stains are shown in magenta and green
_DIM, _CLIPPED = 1 / 3, 0.5  # the white of a dim image, and the share of white in a bright one


@dataclass(frozen=True)
class Channels:
    """The channels of the training images, and the values that count as black and white in each.

    The levels are the same for every image, so that one which lacks a stain stays dark. Photographs need none.

    Attributes:
        white: That of the training images' type, by which an image of another type is converted.
    """

    names: tuple[str, ...] = ()
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()
    white: float = 1
    dtype: str = ""

    @classmethod
    def of(cls, planes: Sequence[Plane]) -> Self:
        first, counts = planes[0], {each.pixels.shape[-1] for each in planes}
        if len(counts) > 1 and 2 in counts:
            odd = next(each for each in planes if each.pixels.shape[-1] != first.pixels.shape[-1])
            raise InputError(
                f"{first.subject} and {odd.subject} differ in their number of channels. "
                "Name those that all images have with --channel."
            )
        if len(counts) > 1 or all(map(_is_photograph, planes)):
            return cls()
        samples = [_sample(each) for each in planes]
        white = max(white_of(each[None]) for each in samples if each.dtype == first.pixels.dtype)
        names = first.channel_names if len(set(first.channel_names)) == first.pixels.shape[-1] else ()
        unscaled = cls(names, white=white, dtype=first.pixels.dtype.name)
        pairs = zip(planes, samples, strict=True)
        values = [sample[:, unscaled._order(plane)] * unscaled._gain(plane) for plane, sample in pairs]
        lows, highs = np.stack([np.quantile(each, _QUANTILES, axis=0) for each in values], 1)
        low, high = lows.min(0), highs.max(0)
        # A stain may be too sparse to reach the quantile, or wholly absent.
        high = np.where(high > low, high, np.max([each.max(0) for each in values], 0))
        return replace(unscaled, low=tuple(low.tolist()), high=tuple(np.where(high > low, high, low + 1).tolist()))

    @classmethod
    def from_plain(cls, values: dict[str, Any]) -> Self:
        lists: dict[str, Any] = {key: tuple(values[key]) for key in ("names", "low", "high")}
        return cls(**values | lists)

    @property
    def n_further(self) -> int:
        return max(len(self.low) - 3, 0)

    def photo(self, plane: Plane) -> Photo:
        with errors_naming(plane.subject):
            photo = self._scaled(plane) if self.low else photo_of(plane.pixels)
        warnings = tuple(f"{plane.subject}: {each}" for each in plane.warnings + photo.warnings)
        return replace(photo, nodata=plane.nodata, warnings=warnings)

    def _scaled(self, plane: Plane) -> Photo:
        count, needed = plane.pixels.shape[-1], len(self.low)
        is_grey_as_colour = count == 1 and needed == 3
        if count != needed and not is_grey_as_colour:
            names = f" ({', '.join(self.names)})" * bool(self.names)
            raise InputError(
                f"has {count} channel{'s' * (count > 1)}, but the run learned from {needed}{names}. "
                "Give such an image, or choose with --channel."
            )
        scaled, gain = np.empty((*plane.pixels.shape[:2], needed), np.uint16), self._gain(plane)
        for index, (own, low, high) in enumerate(zip(self._order(plane) * 3, self.low, self.high, strict=False)):
            values = (plane.pixels[..., own].astype(np.float32) * gain - low) / (high - low)
            scaled[..., index] = np.rint(_TOP * values.clip(0, 1))
        sample = _sample(replace(plane, pixels=scaled)) / _TOP
        warnings = self._renamings(plane)
        if np.quantile(sample, _QUANTILES[1], axis=0).max() < _DIM or (sample == 1).mean() > _CLIPPED:
            warnings += (
                "It is far darker or brighter than the training images. Image it as they were, or label one like it.",
            )
        further = scaled[..., 3:] if self.n_further else None
        return Photo(scaled[..., _COLOURS.get(needed, slice(3))], _TOP, warnings, further=further)

    def _order(self, plane: Plane) -> list[int]:
        """Place the channels whose names the run knows, and fill the gaps with the others in their order."""
        own, known = ([name.casefold() for name in names] for names in (plane.channel_names, self.names))
        if not len(set(own)) == len(set(known)) == plane.pixels.shape[-1]:
            return list(range(plane.pixels.shape[-1]))
        others = (index for index, name in enumerate(own) if name not in known)
        return [own.index(name) if name in own else next(others) for name in known]

    def _renamings(self, plane: Plane) -> tuple[str, ...]:
        own = plane.channel_names and [plane.channel_names[index] for index in self._order(plane)]
        pairs = [f"{a} for {b}" for a, b in zip(own, self.names, strict=False) if a.casefold() != b.casefold()]
        warning = f"Its channels have other names, so we take {', '.join(pairs)}. If that is wrong, give --channel."
        return (warning,) * bool(pairs)

    def _gain(self, plane: Plane) -> float:
        if plane.pixels.dtype.name == self.dtype:
            return 1.0
        own = white_of(_sample(plane)[None])
        # Counts that were only saved in another wide type, as Fiji's 32 bits are, keep their meaning.
        are_counts = min(own, self.white) > 1 and min(plane.pixels.itemsize, np.dtype(self.dtype).itemsize) > 1
        return 1.0 if are_counts else self.white / own


def _is_photograph(plane: Plane) -> bool:
    return plane.pixels.dtype == np.uint8 and (plane.is_rgb or plane.pixels.shape[-1] == 1)


def _sample(plane: Plane) -> NDArray[Any]:
    """Give evenly spread pixels (N, C) that hold data."""
    every = (slice(None, None, max(1, min(plane.pixels.shape[:2]) // 512)),) * 2
    pixels = plane.pixels[every]
    has_data = np.ones(pixels.shape[:2], bool) if plane.nodata is None else ~plane.nodata[every]
    return pixels[has_data] if has_data.any() else pixels[0]
