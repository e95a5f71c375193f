"""One intensity scale for every image, whatever its bit depth, offset or gain, and for all its tiles."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rulesight.tasks.segment.arrays import native
from rulesight.tasks.segment.arrays.resampling import resize

_SAMPLES = 100_000  # pixels that percentiles are taken from
_BLANK_SPREADS = 7.0  # the largest of a billion values of noise lies about 6 spreads from the mean
_JPEG_STEP = 0.5  # grey levels; JPEG smooths noise away within its blocks, and leaves steps between them
_FEWEST_PEAKS = 8
_FEWEST_ROWS = 20  # of an image whose statistics say anything
_OUTLYING = 8.0  # times the range of all but the outer 3% of the pixels

Levels = tuple[float, float]  # the values that become 0 and 1


class IntensitySample(NamedTuple):
    """What an image, or one tile of it, says about its scale. Its size is bounded."""

    sample: NDArray[np.float32]  # of the pixels
    patches: NDArray[np.float32]  # a sample of the means over patches smaller than an object
    darkest: float  # patch
    brightest: float
    noise: float  # of a pixel
    patch_noise: float  # what that leaves of itself in a patch
    peaks: NDArray[np.float32]  # how far the brightest spots rise above their ground
    calm: float  # the share of `noise` that is left without the edges of what is far brighter than those


class Exposure(NamedTuple):
    """The scale of a whole image, for its tiles."""

    pedestal: float  # as `to_grey` takes it
    levels: Levels | None  # of the grey; None for a blank image
    colour_levels: Levels | None  # of red, green and blue together where those are read, or of a nuclear stain
    highest: tuple[float, ...]  # the highest raw value in each channel
    boundary_range: tuple[float, float] | None = None  # the least and the most in the user's boundary map


def to_grey(pixels: NDArray[Any], colour: Sequence[float] | None, pedestal: float | None = None) -> NDArray[np.float32]:
    """Mix the channels, which run along the last axis: by the weights `colour` if there are three, else equally."""
    # Without the pedestal, float32 keeps every step of a small signal on a large one.
    pedestal = pixels.min() if pedestal is None else pedestal
    values = np.subtract(pixels, pedestal, dtype=np.float32 if pixels.itemsize <= 2 else np.float64)
    if values.shape[-1] == 1:
        return values[..., 0].astype(np.float32, copy=False)
    grey = values @ np.array(colour, values.dtype) if colour and values.shape[-1] == 3 else values.mean(-1)
    return grey.astype(np.float32, copy=False)


def sample_intensity(
    image: NDArray[np.float32],
    smallest_diameter: float | NDArray,
    share: float = 1.0,
    region: NDArray[np.bool_] | None = None,
    *,
    largest_diameter: float | NDArray | None = None,
    lossy: bool = False,
) -> IntensitySample | None:
    """Look at a tile that is a `share` of its image, within any `region`. Give None if that leaves no pixel.

    Diameters are in pixels, and may differ between the axes. The largest is given for objects on a dark ground.
    """
    every = (slice(None, None, max(int((image.size / share / _SAMPLES) ** (1 / image.ndim)), 1)),) * image.ndim
    cells = np.maximum(np.broadcast_to(smallest_diameter, image.ndim) / 3, 2)
    coarse_shape = tuple(np.maximum(np.rint(image.shape / cells), 1).astype(int).tolist())
    lag = min(2, image.shape[-1] - 1)  # neighbours share noise after compression or resampling
    sample, patches, steps = (
        image[every],
        resize(image, coarse_shape),
        image[..., lag:] - image[..., : image.shape[-1] - lag],
    )
    averaged = np.sqrt(patches.size / image.size)
    inside = None if region is None else resize(region.astype(np.float32), coarse_shape) > 0.99
    peaks = np.zeros(0, np.float32) if largest_diameter is None else _peaks(patches, largest_diameter / cells, inside)
    if region is not None:
        patches, steps = patches[inside], steps[region[..., lag:] & region[..., : image.shape[-1] - lag]]
        sample = sample[region[every]] if region[every].sum() > 100 * share else image[region]
        if not patches.size or not steps.size:
            return None
    noise = float(steps.std()) / np.sqrt(2)
    few_patches = patches.ravel()[:: max(int(patches.size / share / _SAMPLES), 1)].copy()
    patch_noise = noise * averaged + _JPEG_STEP * lossy
    few_steps = steps.ravel()[:: max(steps.size // _SAMPLES, 1)]
    gentle = few_steps[abs(few_steps) <= 4 * np.median(peaks)] if len(peaks) and noise else few_steps[:0]
    calm = min(float(gentle.std()) / np.sqrt(2) / noise, 1) if len(gentle) > len(few_steps) * 0.98 else 1.0
    ends = float(patches.min()), float(patches.max())
    return IntensitySample(sample.flatten(), few_patches, *ends, noise, patch_noise, peaks, calm)


def _peaks(patches: NDArray[np.float32], diameter: NDArray, inside: NDArray[np.bool_] | None) -> NDArray[np.float32]:
    """Give the rise of each spot among the brightest 3% of the patches. The largest diameter is in patches."""
    rise = patches - native.opening(patches, (np.ceil(1.5 * diameter).astype(int) | 1).tolist())
    spots = native.components((rise if inside is None else rise * inside) > np.percentile(rise, 97))
    peaks = np.zeros(spots.max() + 1, np.float32)
    np.maximum.at(peaks, spots[spots > 0], rise[spots > 0])
    return peaks[1:]


def choose_levels(lights: Sequence[IntensitySample | None], *, objects: str = "bright") -> Levels | None:
    """Give the greys of the ground and of bright objects, or None for a blank image.

    An image is blank when averaging over patches smaller than an object leaves no more than pixel noise would.
    """
    if not (lit := [light for light in lights if light is not None]):
        return None
    samples, patches, darkest, brightest, noises, patch_noises, peaks, calms = zip(*lit, strict=True)
    middle, top = float(np.median(np.concatenate(patches))), max(brightest)
    noise, patch_noise = (float(np.sqrt(np.mean(np.square(each)))) for each in (noises, patch_noises))
    # The last term is the rounding of float32.
    if max(top - middle, middle - min(darkest)) <= _BLANK_SPREADS * patch_noise + 1e-6 * abs(middle):
        return None
    sample, peak = np.concatenate(samples), np.concatenate(peaks)
    low, high = np.percentile(sample, [1, 99.8]).tolist()
    # Stitching and registration pad with zeros, which may lie far below a camera's offset.
    if len(rest := sample[sample > low]) > len(sample) / 3 and len(peak) and low == sample.min():
        ground, usual = np.percentile(rest, [1, 50]).tolist()
        if ground - low > max(0.1 * (high - ground), 3 * (usual - ground)) and high - usual > 3 * (usual - ground):
            low, middle, high = ground, usual, float(np.percentile(rest, 99.8))
    # A few objects in a wide field do not reach the percentile, which would then stretch the ground's noise.
    if high - middle < max(6 * noise, 0.1 * (top - middle)):
        high = max(high, top)
    if objects == "any" and middle - low < max(6 * noise, 0.1 * (middle - min(darkest))):
        low = min(low, *darkest)
    # Dirt may be far darker or brighter than a specimen that has contrast of its own, and not just noise.
    inner_low, inner_high = np.percentile(sample, [3, 97]).tolist()
    inner = inner_high - inner_low
    beyond_noise = min(0.55, 2.5 * patch_noise / noise) if noise else 0.55  # Large patches average more of it away.
    if objects != "bright" and np.ptp(np.percentile(np.concatenate(patches), [3, 97])) > beyond_noise * inner > 0:
        usual_low, usual_high = np.percentile(sample[abs(sample - middle) < _OUTLYING * inner / 2], [1, 99.8]).tolist()
        low = usual_low if inner_low - low > _OUTLYING * inner else low
        high = usual_high if objects != "dark" and high - inner_high > _OUTLYING * inner else high
    # A bright speck of dirt must not dim a whole field of objects.
    faintest = _BLANK_SPREADS * np.sqrt(np.mean(np.square(np.multiply(patch_noises, calms))))
    if len(peak) >= _FEWEST_PEAKS and faintest < (usual := np.median(peak)) < (high - middle) / 3:
        high = middle + 1.5 * float(usual)
    return (low, high) if high > low else None


def is_noise(plane: NDArray[np.float32]) -> bool:
    """Tell whether the detail at every scale is Gaussian, as in an empty field that was denoised, enlarged or grainy.

    Objects give themselves away by outliers, by standing out one way only, or by edges with calm between them.
    """
    if min(plane.shape) < 6 * _FEWEST_ROWS or abs(_moments(plane[::4, ::4])[0]) > 1:
        return False
    while min(plane.shape) >= _FEWEST_ROWS:
        detail = (plane - native.smooth(plane, 1.5))[5:-5, 5:-5]
        skew, kurtosis, farthest = _moments(detail)
        # Neighbours are alike, so there are fewer independent values than pixels.
        alike = np.mean(detail[:, 1:] * detail[:, :-1]) / (np.mean(detail**2) + 1e-30)
        error = (detail.size * (1 - np.clip(alike, 0, 0.95))) ** -0.5
        if abs(skew) > 0.04 + 7 * error or abs(kurtosis - 3) > 0.1 + 14 * error or farthest > _BLANK_SPREADS - 1:
            return False
        plane = resize(plane, (len(plane) // 2, plane.shape[1] // 2))
    return True


def _moments(values: NDArray[np.float32]) -> tuple[float, float, float]:
    """Give the skew, the kurtosis, and how many spreads from the mean the farthest value lies."""
    scores = (values - values.mean()) / (values.std() + np.float32(1e-30))
    squares = scores * scores
    return float((squares * scores).mean()), float((squares * squares).mean()), float(np.sqrt(squares.max()))


def apply_levels(image: NDArray[np.float32], levels: Levels) -> NDArray[np.float32]:
    """Map the ground to about 0 and bright objects to about 1."""
    return np.maximum((image - np.float32(levels[0])) / np.float32(levels[1] - levels[0]), np.float32(-0.5))
