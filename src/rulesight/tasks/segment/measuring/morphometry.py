"""CellProfiler's features of size and shape, for all objects at once. They measure between the centres of pixels."""

import itertools
import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, sparse

from rulesight.tasks.segment.arrays import native
from rulesight.tasks.segment.measuring.compartments import Labels
from rulesight.tasks.segment.measuring.intensities import Samples, ratio
from rulesight.tasks.segment.measuring.shapes import (
    Columns,
    Floats,
    Indices,
    calipers,
    hull_sides,
    outline_of,
    perimeters,
    surface_areas,
)

ZERNIKE_ORDERS = [(n, m) for n in range(10) for m in range(n % 2, n + 1, 2)]
_PIXELS_AT_ONCE = 2**15  # Their powers then stay in the processor's cache.


class Bodies:
    """The pixels of the objects 1..N, each of which has some, listed object by object."""

    def __init__(self, labels: Labels, spacing: Floats) -> None:
        inside = np.flatnonzero(labels)
        owner = labels.take(inside) - 1
        order = np.argsort(owner.astype(np.min_scalar_type(owner.max())), kind="stable")
        self.labels, self.spacing = labels, spacing if labels.ndim == 3 else np.ones(2)
        self.inside, self.owner = inside[order], owner[order].astype(np.intp)
        self.sizes = np.bincount(self.owner)
        self.count, self.first = len(self.sizes), np.cumsum(self.sizes) - self.sizes
        self.places = np.array(np.unravel_index(self.inside, labels.shape))  # (axes, P)

    def total(self, values: NDArray[Any]) -> NDArray[Any]:
        return np.add.reduceat(values, self.first, axis=-1, dtype=np.result_type(values, float))

    def spread(self, values: NDArray[Any]) -> NDArray[Any]:
        """Give each pixel the value of its object."""
        return values.repeat(self.sizes, axis=-1)

    def samples(self, values: NDArray[Any]) -> Samples:
        return Samples.of(self.owner + 1, values, self.count)

    @cached_property
    def _padded(self) -> tuple[Labels, Indices]:
        padded = np.pad(self.labels, 3, constant_values=-1)
        return padded, np.ravel_multi_index(tuple(self.places + 3), padded.shape)

    def beside(self, step: tuple[int, ...]) -> Labels:
        """Give the label that lies a step of up to 3 pixels from each pixel. Beyond the image it is -1."""
        padded, at = self._padded
        return padded.take(at + int(np.dot(step, padded.strides)) // padded.itemsize)

    @cached_property
    def is_edge(self) -> NDArray[np.bool_]:
        axes = np.eye(self.labels.ndim, dtype=int)
        others = (self.beside(tuple(step)) for step in (*axes, *-axes))
        return np.asarray(np.any([(each != self.owner + 1) & (each >= 0) for each in others], axis=0))

    @cached_property
    def offsets(self) -> Floats:
        """From the centroid, in pixels along x."""
        return (self.places - self.spread(self.total(self.places) / self.sizes)) * self.spacing[:, None]

    def masks(self) -> Iterator[NDArray[np.bool_]]:
        """Give each object in its box, with a margin of one pixel as far as the image has room."""
        for label, box in enumerate(ndimage.find_objects(self.labels), 1):
            yield self.labels[tuple(slice(max(part.start - 1, 0), part.stop + 1) for part in box)] == label

    def depth_in(self, mask: NDArray[np.bool_]) -> NDArray[np.float32]:
        return native.nearest_zero(np.ascontiguousarray(mask), self.spacing)[0]

    @cached_property
    def depths(self) -> Floats:
        """Each pixel's distance from the outside. The image's edge counts only for an object that fills its box."""
        parts = [
            self.depth_in(np.pad(mask, 1))[np.pad(mask, 1)] if mask.all() else self.depth_in(mask)[mask]
            for mask in self.masks()
        ]
        depths = np.concatenate(parts).astype(float)
        return np.sqrt(np.rint(depths**2)) if (self.spacing == 1).all() else depths  # This undoes single precision.

    @cached_property
    def rows(self) -> tuple[Indices, Indices, Indices, Indices]:
        """For each row of each flat object: its owner, its y, and its first and last x."""
        y, x = self.places
        starts = np.flatnonzero(np.diff(self.owner * len(self.labels) + y, prepend=-1))
        return self.owner[starts], y[starts], x[starts], x[np.append(starts[1:], len(x)) - 1]

    @cached_property
    def corners(self) -> tuple[Indices, Indices]:
        """The owners (V,) and places (V, 2) of the corners of the convex hulls."""
        return outline_of(hull_sides(*self.rows))

    @cached_property
    def circles(self) -> tuple[NDArray[np.complex128], Floats]:
        """The smallest circle round each flat object. Its centre is y + ix."""
        return enclosing_circles(self.corners[0], self.corners[1] @ np.array([1, 1j]))

    def zernike_sums(self, weights: NDArray[Any]) -> Floats:
        """Give the sizes (W, orders, N) of the Zernike moments in each circle, for the weights (W, P) of the pixels."""
        centre, radius = self.circles
        z = (self.places.T @ np.array([1, 1j]) - self.spread(centre)) / self.spread(np.maximum(radius, 1e-9))
        sums = np.zeros((len(weights), self.count, len(ZERNIKE_ORDERS)), complex)
        for start in range(0, len(z), _PIXELS_AT_ONCE):
            part = slice(start, start + _PIXELS_AT_ONCE)
            own, squared = self.owner[part], np.abs(z[part]) ** 2
            powers: dict[tuple[int, int], NDArray[Any]] = {(0, 0): np.ones(len(own), complex)}
            for n, m in ZERNIKE_ORDERS[1:]:
                powers[n, m] = powers[n - 1, m - 1] * z[part] if n == m else powers[n - 2, m] * squared
            table = np.stack(list(powers.values()), axis=1).view(float)
            ends = np.searchsorted(own, np.arange(own[0], own[-1] + 2))
            for found, each in zip(sums, weights[:, part], strict=True):
                adding = sparse.csr_array((each, np.arange(len(own)), ends))
                found[own[0] : own[-1] + 1] += (adding @ table).view(complex)
        return np.abs(sums @ _zernike_coefficients().T).swapaxes(1, 2)


def _zernike_coefficients() -> Floats:
    """Give each polynomial as a sum of the terms r^n exp(imθ), which have the same orders."""
    found = np.zeros((len(ZERNIKE_ORDERS),) * 2)
    for row, (n, m) in enumerate(ZERNIKE_ORDERS):
        for k in range((n - m) // 2 + 1):
            coefficient = math.comb(n - k, k) * math.comb(n - 2 * k, (n - m) // 2 - k)
            found[row, ZERNIKE_ORDERS.index((n - 2 * k, m))] = (-1) ** k * coefficient
    return found


def enclosing_circles(owner: Indices, points: NDArray[Any]) -> tuple[NDArray[np.complex128], Floats]:
    """Give the smallest circle round each owner's points, which are complex numbers in the order of their owners.

    Each round adds the farthest point to the three that hold a circle up, and drops one (Elzinga and Hearn, 1972).
    """
    first = np.flatnonzero(np.diff(owner, prepend=-1))
    centre, radius, held = points[first], np.zeros(len(first)), points[first, None].repeat(3, axis=1)
    while True:
        away = np.abs(points - centre[owner])
        farthest = np.lexsort((-away, owner))[first]
        if not len(growing := np.flatnonzero(away[farthest] > radius + 1e-9)):
            return centre, radius
        new, old = points[farthest[growing], None], held[growing]
        # The new circle passes through the new point, and through one or two of the others.
        one, other = old[:, [0, 1, 2, 0, 0, 1]] - new, old[:, [0, 1, 2, 1, 2, 2]] - new
        area = 2j * (one.conj() * other).imag
        through_both = (np.abs(one) ** 2 * other - np.abs(other) ** 2 * one) / np.where(area == 0, 1, area)
        centres = np.where(area == 0, one / 2, through_both)
        radii = np.maximum(np.abs(centres[..., None] - (old - new)[:, None]).max(2), np.abs(centres))
        best = np.arange(len(growing)), np.where(radii < np.abs(centres) + 1e-10, radii, np.inf).argmin(1)
        centre[growing], radius[growing] = centres[best] + new[:, 0], radii[best]
        held[growing] = np.column_stack([0 * one[best], one[best], np.where(area == 0, one, other)[best]]) + new


def _convex_areas(bodies: Bodies) -> Floats:
    """Count the pixels within the hull of the midpoints of the pixels' sides, as scikit-image does."""
    owner, y, left, right = bodies.rows
    doubled = 2 * np.concatenate([y, y, y]) + np.repeat([0, 1, 2], len(y))
    overhang = np.repeat([0, 1, 0], len(y))
    sides = hull_sides(np.tile(owner, 3), doubled, np.tile(2 * left, 3) - overhang, np.tile(2 * right, 3) + overhang)
    top, bottom = (each.reduceat(bodies.places[0], bodies.first) for each in (np.minimum, np.maximum))
    heights, stride = bottom - top + 1, 2 * len(bodies.labels) + 1
    owner = np.arange(bodies.count).repeat(heights)
    lines = owner * stride + 2 * (np.arange(len(owner)) - (np.cumsum(heights) - heights - top)[owner]) + 1
    first, last = (np.interp(lines, side[0] * stride + side[1], side[2]) / 2 for side in sides)
    return np.bincount(owner, np.floor(last + 1e-9) - np.ceil(first - 1e-9) + 1).astype(float)


def _euler_numbers(bodies: Bodies) -> Floats:
    """Count corners, less sides, plus pixels. What pixels share is counted for the first of them."""
    left, up_left, up, up_right = (
        bodies.beside(each) == bodies.owner + 1 for each in ((0, -1), (-1, -1), (-1, 0), (-1, 1))
    )
    corners = 1.0 + ~left + ~(up | up_right) + ~(left | up_left | up)
    return bodies.total(corners - (2.0 + ~left + ~up) + 1)


def _moments(bodies: Bodies, places: NDArray[Any], orders: list[tuple[int, ...]]) -> dict[tuple[int, ...], Floats]:
    powers = [[1.0, each, each * each, each * each * each] for each in places.astype(float)]
    terms = (math.prod(axis[power] for axis, power in zip(powers, order, strict=True)) for order in orders)
    return {order: bodies.total(term * np.ones(len(bodies.owner))) for order, term in zip(orders, terms, strict=True)}


def _hu_moments(normalised: dict[tuple[int, ...], Floats]) -> list[Floats]:
    """Give the seven invariants, from the complex moments in which they are short (Flusser, 2000)."""
    n = normalised
    c20 = n[2, 0] - n[0, 2] + 2j * n[1, 1]
    c30, c21 = n[3, 0] - 3 * n[1, 2] + 1j * (3 * n[2, 1] - n[0, 3]), n[3, 0] + n[1, 2] + 1j * (n[2, 1] + n[0, 3])
    third = c30 * c21.conj() ** 3
    sizes = [np.abs(each) ** 2 for each in (c20, c30, c21)]
    return [n[2, 0] + n[0, 2], *sizes, third.real, (c20 * c21.conj() ** 2).real, third.imag]


def _named(kind: str, values: dict[tuple[int, ...], Floats]) -> Columns:
    return {"_".join([kind, *map(str, order)]): each for order, each in values.items()}


def _moment_features(bodies: Bodies, starts: Indices) -> tuple[Columns, Floats]:
    """Also give the variances (axes, N) along each object's own axes, the greatest first."""
    ndim = bodies.labels.ndim
    orders = [each for each in itertools.product(range(4), repeat=ndim) if ndim == 2 or sum(each) <= 3]
    central = _moments(bodies, bodies.offsets, [each for each in orders if sum(each) > 1])
    size = bodies.sizes * bodies.spacing.prod()
    normalised = {order: each / bodies.sizes / size ** (sum(order) / ndim) for order, each in central.items()}
    axes = np.eye(ndim, dtype=int)
    covariance = np.array([[central[*(one + other)] for one in axes] for other in axes]) / bodies.sizes
    variances = np.maximum(np.linalg.eigvalsh(covariance.T).T[::-1], 0)
    inertia = np.trace(covariance) * axes[..., None] - covariance
    found = _named("NormalizedMoment", normalised)
    found |= _named("CentralMoment", {order: each for order, each in central.items() if ndim == 3 or order[0] < 3})
    found |= _named("InertiaTensor", {at: inertia[at] for at in np.ndindex(ndim, ndim) if at[0] <= at[1]})
    found |= _named("InertiaTensorEigenvalues", {(at,): variances.sum(0) - variances[-1 - at] for at in range(ndim)})
    if ndim == 2:
        within_box = bodies.places - bodies.spread(starts)
        found |= _named("SpatialMoment", _moments(bodies, within_box, [each for each in orders[1:] if each[0] < 3]))
        found |= _named("HuMoment", {(number,): each for number, each in enumerate(_hu_moments(normalised))})
    return found, variances


def shape_features(bodies: Bodies) -> Columns:
    """Give all but the Zernike moments, and nothing that only tells where an object lies or which way it points."""
    ndim, size = bodies.labels.ndim, bodies.sizes.astype(float)
    starts, ends = (each.reduceat(bodies.places, bodies.first, axis=1) for each in (np.minimum, np.maximum))
    box, (moments, variances) = np.prod(ends - starts + 1, axis=0), _moment_features(bodies, starts)
    major, minor = np.sqrt(4 * (ndim + 2) * variances[[0, -1]])
    # Here the image's edge is an edge of the object too.
    to_edge = np.minimum(bodies.places + 1, np.array(bodies.labels.shape)[:, None] - bodies.places)
    depths = np.minimum(bodies.depths, (to_edge * bodies.spacing[:, None]).min(0))
    radii, measure = bodies.samples(depths), "Area" if ndim == 2 else "Volume"
    found = {measure: size, f"BoundingBox{measure}": box, "Extent": size / box}
    found["EquivalentDiameter"] = (2 * ndim * size * bodies.spacing.prod() / np.pi) ** (1 / ndim)
    found |= {"MajorAxisLength": major, "MinorAxisLength": minor, "MeanRadius": bodies.total(depths) / size}
    found |= {"MaximumRadius": radii.quantile(1), "MedianRadius": radii.quantile(0.5)}
    if ndim == 3:
        return found | {"SurfaceArea": surface_areas(bodies.labels, bodies.spacing, bodies.count)} | moments
    perimeter, convex = perimeters(bodies.labels, bodies.count), _convex_areas(bodies)
    _, longest, narrowest = calipers(*bodies.corners, bodies.spacing)
    found |= {"Perimeter": perimeter, "FormFactor": ratio(4 * np.pi * size, perimeter**2)}
    found |= {"Compactness": perimeter**2 / (4 * np.pi * size), "ConvexArea": convex, "Solidity": size / convex}
    found["Eccentricity"] = np.sqrt((major**2 - minor**2) / np.maximum(major**2, 1e-12))
    found |= {"EulerNumber": _euler_numbers(bodies), "MaxFeretDiameter": longest, "MinFeretDiameter": narrowest}
    return found | moments
