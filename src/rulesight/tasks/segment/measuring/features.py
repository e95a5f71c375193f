"""The features of a profile, as CellProfiler defines and names them, for all objects at once."""

import itertools
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, sparse

from rulesight.tasks.segment.arrays import native
from rulesight.tasks.segment.arrays.labels import renumbered
from rulesight.tasks.segment.measuring.compartments import Labels
from rulesight.tasks.segment.measuring.intensities import Samples, pearson, ratio
from rulesight.tasks.segment.measuring.morphometry import ZERNIKE_ORDERS, Bodies, shape_features
from rulesight.tasks.segment.measuring.shapes import Columns, Floats, Indices

# CellProfiler's defaults, and its order of the directions.
_TEXTURE_SCALE, _GREY_LEVELS, _RINGS, _LIT_SHARE = 3, 256, 4, 0.15
_SPECTRUM, _SUBSAMPLING, _GROUND_RADIUS = 16, 4, 10
_DIRECTIONS: dict[int, list[tuple[int, ...]]] = {
    2: [(0, 1), (1, 1), (1, 0), (1, -1)],
    3: [
        *((1, 0, 0), (1, 1, 0), (0, 1, 0), (1, -1, 0), (0, 0, 1), (1, 0, 1), (0, 1, 1), (1, 1, 1), (1, -1, 1)),
        *((1, 0, -1), (0, 1, -1), (1, 1, -1), (1, -1, -1)),
    ],
}
_FEWEST_GREY_LEVELS = 4
FEW_GREY_LEVELS = (
    "In some channel its objects fill under a sixtieth of the number type's range, so their textures tell little. "
    "Expose for longer, or scale all images by one factor."
)


class Channel(NamedTuple):
    name: str
    values: NDArray[Any]  # less any background
    levels: NDArray[np.uint8]
    light: NDArray[Any]  # with the background
    sieved: Floats | None  # (*small shape, sizes) what is left of a small copy when ever larger grains are taken out


def _sieved(light: NDArray[Any], spacing: Floats) -> Floats | None:
    from skimage.morphology import reconstruction

    def ball(radius: int) -> NDArray[np.bool_]:
        return np.asarray(np.square(np.indices((2 * radius + 1,) * light.ndim) - radius).sum(0) <= radius**2)

    steps = np.maximum(np.round(_SUBSAMPLING / spacing), 1).astype(int)
    small = light[tuple(map(slice, [0] * light.ndim, light.shape // steps * steps, steps))].astype(float)
    if min(small.shape) < 2:
        return None
    ground = ndimage.grey_opening(
        small[(slice(None, None, _SUBSAMPLING),) * light.ndim], footprint=ball(_GROUND_RADIUS), mode="nearest"
    )
    at = [np.linspace(0, side / _SUBSAMPLING - 1, side) for side in small.shape]
    left = np.maximum(
        small - ndimage.map_coordinates(ground, np.meshgrid(*at, indexing="ij"), order=1, mode="nearest"), 0
    )
    eroded, found = left, []
    for _ in range(_SPECTRUM):
        eroded = ndimage.grey_erosion(eroded, footprint=ball(1))
        found.append(reconstruction(eroded, left, footprint=ball(1)) if np.ptp(eroded) else eroded)
    return np.stack(found, axis=-1)


def _granularities(bodies: Bodies, channels: Sequence[Channel]) -> Columns:
    """Give the percentage of each object's light that each further erosion and reconstruction removes."""
    found, averaging = Columns(), None
    for name, _, _, light, sieved in channels:
        spectrum = np.full((bodies.count, _SPECTRUM), np.nan)
        if sieved is not None:
            averaging = _averaging(bodies, sieved.shape[:-1]) if averaging is None else averaging
            start = (bodies.total(light.take(bodies.inside)) / bodies.sizes)[:, None]
            spectrum = ratio(-100 * np.diff(averaging @ sieved.reshape(-1, _SPECTRUM), prepend=start), start)
        found |= {f"Granularity_{size}_{name}": each for size, each in enumerate(spectrum.T, 1)}
    return found


def _averaging(bodies: Bodies, shape: tuple[int, ...]) -> sparse.csr_array:
    """Give the matrix that takes a small image to the objects' means in its linear enlargement."""
    last = np.array(shape)[:, None] - 1
    at = bodies.places * last / (np.array(bodies.labels.shape)[:, None] - 1)
    before = np.minimum(at.astype(int), last - 1)
    cells, weights = np.zeros((len(bodies.owner), 1), int), bodies.spread(1 / bodies.sizes)[:, None]
    for side, start, share in zip(shape, before[..., None], (at - before)[..., None], strict=True):
        cells = np.hstack([cells * side + start, cells * side + start + 1])
        weights = np.hstack([weights * (1 - share), weights * share])
    ends = np.append(bodies.first, len(cells)) * cells.shape[1]
    matrix = sparse.csr_array((weights.ravel(), cells.ravel(), ends), shape=(bodies.count, int(np.prod(shape))))
    matrix.sum_duplicates()
    return matrix


def _haralick(owner: NDArray[Any], one: NDArray[Any], other: NDArray[Any], highest: NDArray[Any]) -> Columns:
    """Take pairs of grey levels, and each object's highest level. Only the pairs that occur are ever counted."""
    count = len(highest)
    kind = np.int32 if count < 2**15 else np.int64
    owner, one, other = owner.astype(kind), one.astype(kind), other.astype(kind)
    keys, times = np.unique(owner << 16 | np.minimum(one, other) << 8 | np.maximum(one, other), return_counts=True)
    owner, low, high = keys >> 16, keys >> 8 & 255, keys & 255
    n_pairs = np.bincount(owner, times, count)
    share, gap = times / n_pairs[owner], high - low

    def mean(values: NDArray[Any]) -> Floats:
        return np.bincount(owner, share * values, count).astype(float)

    def histogram(*values: NDArray[Any]) -> tuple[Floats, Floats]:
        """Give its entropy and the sum of its squares."""
        starts = np.append(0, np.cumsum(2 * highest.astype(int) + 1))
        shares = np.mean([np.bincount(starts[owner] + each, share, starts[-1]) for each in values], axis=0)
        filled = np.flatnonzero(shares)
        shares, own = shares[filled], np.searchsorted(starts, filled, "right") - 1
        entropy, squares = np.bincount(own, -shares * np.log2(shares), count), np.bincount(own, shares**2, count)
        return entropy.astype(float), squares.astype(float)

    total, contrast = mean(low + high), mean(gap**2)
    sum_variance = mean((low + high - total[owner]) ** 2)
    variance, cell = (sum_variance + contrast) / 4, share / (1 + (gap > 0))  # Unequal levels fill two cells.
    entropy, alone, (gap_entropy, gap_squares) = mean(-np.log2(cell)), histogram(low, high)[0], histogram(gap)
    found = {
        "AngularSecondMoment": mean(cell),
        "Contrast": contrast,
        "Correlation": 1 - contrast / np.maximum(2 * variance, 1e-12),
        "Variance": variance,
        "InverseDifferenceMoment": mean(1 / (1 + gap**2)),
        "SumAverage": total,
        "SumVariance": sum_variance,
        "SumEntropy": histogram(low + high)[0],
        "Entropy": entropy,
        "DifferenceVariance": gap_squares / (highest + 1.0) - 1 / (highest + 1.0) ** 2,
        "DifferenceEntropy": gap_entropy,
        "InfoMeas1": (entropy - 2 * alone) / np.where(alone > 1e-12, alone, 1),
        "InfoMeas2": np.sqrt(np.maximum(1 - np.exp(-2 * (2 * alone - entropy)), 0)),
    }
    return {name: np.where(n_pairs > 0, each, np.nan) for name, each in found.items()}


def _textures(bodies: Bodies, channels: Sequence[Channel]) -> Columns:
    found, shape = Columns(), bodies.labels.shape
    levels = [each.levels.take(bodies.inside) for each in channels]
    for number, direction in enumerate(_DIRECTIONS[len(shape)]):
        step = _TEXTURE_SCALE * np.array(direction)
        paired = np.flatnonzero(bodies.beside(tuple(step)) == bodies.owner + 1)
        partners = bodies.inside[paired] + step @ np.cumprod((1, *shape[:0:-1]))[::-1]
        for channel, own in zip(channels, levels, strict=True):
            one, other = own[paired], channel.levels.take(partners)
            is_lit = (one > 0) & (other > 0)
            pairs = bodies.owner[paired[is_lit]], one[is_lit], other[is_lit]
            ending = f"{channel.name}_{_TEXTURE_SCALE}_{number:02}_{_GREY_LEVELS}"
            features = _haralick(*pairs, np.maximum.reduceat(own, bodies.first))
            found |= {f"Texture_{name}_{ending}": each for name, each in features.items()}
    return found


def _intensities(bodies: Bodies, values: NDArray[Any], scale: float) -> Columns:
    found = Columns()
    for ending, chosen in ("Edge", bodies.is_edge), ("", slice(None)):
        owner, own = bodies.owner[chosen], values[chosen]
        samples, total = Samples.of(owner + 1, own, bodies.count), np.bincount(owner, own, bodies.count)
        mean = ratio(total, samples.sizes)
        deviation = np.sqrt(ratio(np.bincount(owner, (own - mean[owner]) ** 2, bodies.count), samples.sizes))
        named = {"Integrated": total, "Mean": mean, "Std": deviation}
        named |= {"Min": samples.quantile(0), "Max": samples.quantile(1)}
        found |= {f"{name}Intensity{ending}": each for name, each in named.items()}
    for name, share in ("LowerQuartile", 0.25), ("Median", 0.5), ("UpperQuartile", 0.75):
        found[f"{name}Intensity"] = samples.quantile(share)
    found["MADIntensity"] = bodies.samples(np.abs(values - bodies.spread(found["MedianIntensity"]))).quantile(0.5)
    displacement = np.linalg.norm(ratio(bodies.total(bodies.offsets * values), total), axis=0)
    return {name: each / scale for name, each in found.items()} | {"MassDisplacement": displacement}


def _sectors(bodies: Bodies) -> Indices:
    """Number each pixel by its object, its ring and one of 8 wedges. Parts cut off from the centre get a last ring."""
    is_deepest = bodies.depths == bodies.spread(np.maximum.reduceat(bodies.depths, bodies.first))
    deepest = np.flatnonzero(is_deepest)
    centres = deepest[np.searchsorted(deepest, bodies.first)]
    paths = [
        native.distance_within(mask, np.flatnonzero(mask)[rank], bodies.spacing)[mask]
        for mask, rank in zip(bodies.masks(), centres - bodies.first, strict=True)
    ]
    away = np.nan_to_num(np.concatenate(paths), posinf=1e30)
    ring = (away / (away + bodies.depths + 0.001) * _RINGS).astype(int)
    y, x = (bodies.places - bodies.spread(bodies.places[:, centres]))[-2:]
    return (bodies.owner * (_RINGS + 1) + ring) * 8 + (y > 0) + 2 * (x > 0) + 4 * (np.abs(y) > np.abs(x))


def _radial_distribution(sectors: Indices, values: NDArray[Any], count: int) -> Columns:
    sums, sizes = (
        np.bincount(sectors, each, count * (_RINGS + 1) * 8).reshape(count, -1, 8)[:, :_RINGS].T
        for each in (values, None)
    )
    shares, areas = (ratio(each.sum(0), each.sum((0, 1))) for each in (sums, sizes))
    means, n_wedges = sums / np.maximum(sizes, 1), np.maximum((sizes > 0).sum(0), 1)
    usual = means.sum(0) / n_wedges
    variation = ratio(np.sqrt(((means - usual) ** 2 * (sizes > 0)).sum(0) / n_wedges), usual)
    found = {"FracAtD": shares, "MeanFrac": shares / (areas + 1e-16), "RadialCV": np.where(areas > 0, variation, 0)}
    return {f"{name}_#_{ring + 1}of{_RINGS}": each[ring] for name, each in found.items() for ring in range(_RINGS)}


def _correlations(bodies: Bodies, values: Mapping[str, Floats]) -> Columns:
    found = Columns()
    is_lit = {
        name: each >= _LIT_SHARE * bodies.spread(np.maximum.reduceat(each, bodies.first))
        for name, each in values.items()
    }
    for a, b in itertools.combinations(values, 2):
        both = is_lit[a] & is_lit[b]
        correlation, slope = pearson(bodies.owner, values[a], values[b], bodies.count)
        product, squares = bodies.total(values[a] * values[b] * both), {}
        for own, other in (a, b), (b, a):
            squares[own], lit = bodies.total(values[own] ** 2 * both), bodies.total(values[own] * is_lit[own])
            found[f"K_{own}_{other}"] = ratio(product, squares[own])
            found[f"Manders_{own}_{other}"] = ratio(bodies.total(values[own] * both), lit)
        found |= {f"Correlation_{a}_{b}": correlation, f"Slope_{a}_{b}": slope}
        found[f"Overlap_{a}_{b}"] = ratio(product, np.sqrt(squares[a] * squares[b]))
    return {f"Correlation_{name}": each for name, each in found.items()}


def _features(bodies: Bodies, channels: Sequence[Channel], scale: float) -> Columns:
    found = {f"AreaShape_{name}": each for name, each in shape_features(bodies).items()}
    values, sectors = {each.name: each.values.take(bodies.inside) for each in channels}, _sectors(bodies)
    for channel, own in values.items():
        found |= {f"Intensity_{name}_{channel}": each for name, each in _intensities(bodies, own, scale).items()}
        for name, each in _radial_distribution(sectors, own, bodies.count).items():
            found[f"RadialDistribution_{name.replace('#', channel)}"] = each
    scaled = {name: each.astype(float) / scale for name, each in values.items()}
    if bodies.labels.ndim == 2:
        plain, *weighted = bodies.zernike_sums(np.array([np.ones(len(bodies.owner)), *scaled.values()]))
        for row, (n, m) in enumerate(ZERNIKE_ORDERS):
            found[f"AreaShape_Zernike_{n}_{m}"] = ratio(plain[row], np.pi * bodies.circles[1] ** 2)
            for channel, each in zip(scaled, weighted, strict=True):
                found[f"RadialDistribution_ZernikeMagnitude_{channel}_{n}_{m}"] = each[row] / bodies.sizes
    return found | _textures(bodies, channels) | _granularities(bodies, channels) | _correlations(bodies, scaled)


def _channel_names(names: Sequence[str], count: int) -> list[str]:
    """A feature's name is read by its underscores, so a channel's must have none."""
    plain = [re.sub("[^A-Za-z0-9]", "", name) for name in names]
    is_usable = all(plain) and len({each.casefold() for each in plain}) == len(plain) == count
    return plain if is_usable else [f"c{number + 1}" for number in range(count)]


def profile_columns(
    parts: Mapping[str, Labels],
    count: int,
    images: tuple[NDArray[Any], NDArray[Any]],
    names: Sequence[str],
    spacing: Floats,
    scale: float,
) -> tuple[Columns, list[str]]:
    """Give the features of the objects 1..`count` in each named part, and any warnings.

    Args:
        images: The channels (..., C) without and with the background.
        scale: The value that counts as 1, and as the highest grey level.
    """
    if not count:
        return {}, []
    channels, steps = [], spacing if len(spacing) == 3 else np.ones(2)
    for index, name in enumerate(_channel_names(names, images[0].shape[-1])):
        values, light = (np.ascontiguousarray(each[..., index]) for each in images)
        levels = np.rint(np.clip(light / scale, 0, 1) * (_GREY_LEVELS - 1)).astype(np.uint8)
        channels.append(Channel(name, values, levels, light, _sieved(light, steps)))
    columns = Columns()
    for part, labels in parts.items():
        if (is_there := np.bincount(labels.ravel(), minlength=count + 1)[1:] > 0).any():
            rows, bodies = np.cumsum(is_there) * is_there, Bodies(renumbered(labels, is_there), spacing)
            found = _features(bodies, channels, scale)
            columns |= {f"{part}_{name}": np.append(np.nan, found[name])[rows] for name in sorted(found)}
    inside = np.any([each > 0 for each in parts.values()], axis=0)
    is_dim = any(each.light.any() and each.levels[inside].max() < _FEWEST_GREY_LEVELS for each in channels)
    return columns, [FEW_GREY_LEVELS] if is_dim else []
