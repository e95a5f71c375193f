"""Look again for a cell in the frames that its track skips. A dividing cell is often too dim to be found.

The track says where the cell must be and how large it is, so far less contrast is proof enough here than in a search
of the whole image.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial import KDTree

from rulesight.io.images.lazy import pick_channel
from rulesight.io.listing.companions import companions
from rulesight.tasks.segment.images.listed import ListedImage
from rulesight.tasks.segment.tracks.detections import Floats, Marks, Rows, norms
from rulesight.tasks.segment.tracks.lineage import Lineage, read_table
from rulesight.tasks.segment.tracks.time_lapse import in_pixels
from rulesight.tiling import Window

Outlines = Sequence[tuple[Window, Marks]]
_LONGEST_ABSENCE = 12  # frames; a mitosis takes an hour, and few record more often than every five minutes


def missed_objects(
    entry: ListedImage, rows: Path, label_file: Path, distance: float | str | None, failed: Collection[int]
) -> dict[int, Outlines]:
    """Track one image's part of objects.csv, and give the outlines that were then found, by frame."""
    source = entry.source
    label_image = companions([source], label_file, "labels")[source.id]
    lineage = Lineage.of(source, read_table(rows), in_pixels(distance, source), failed)
    objects, stage, ids = lineage.objects, lineage.stage, lineage.table["label"].to_numpy()
    spacing = np.divide(source.pixel_size, source.pixel_size[-1]) if source.pixel_size else np.ones(objects.ndim)

    @lru_cache(maxsize=1)
    def read(t: int, *bounds: tuple[int, int]) -> tuple[Floats, NDArray[np.integer]]:
        """Give the grey values and the labels, which are -1 outside the region."""
        window = tuple(slice(*each) for each in bounds) or None
        loaded, labels = entry.read(t, window), label_image.labels(t, window, split=False).astype(np.int32)
        pixels = pick_channel(loaded.image, entry.channel).pixels.mean(-1, np.float32)
        return pixels, labels if loaded.region is None else np.where(loaded.region, labels, -1)

    def around(t: int, place: Floats, row: int) -> tuple[Window, Floats, NDArray[np.integer]]:
        starts, stops = ((place + sign * (1.5 * objects.lengths[row] + 2)) / spacing for sign in (-1, 1))
        starts, stops = np.clip(starts, 0, np.subtract(source.shape, 1)), np.clip(stops + 1, 1, source.shape)
        bounds = list(zip(starts.astype(int).tolist(), stops.astype(int).tolist(), strict=True))
        window = tuple(slice(*each) for each in bounds)
        if source.can_stream and np.prod(source.shape) > 2**24:
            return window, *read(t, *bounds)
        pixels, labels = read(t)
        return window, pixels[window], labels[window]

    def contrast(row: int) -> float:
        _, pixels, labels = around(int(objects.frames[row]), objects.places[row], row)
        own, free = pixels[labels == ids[row]], pixels[labels == 0]
        return float(np.median(own) - np.median(free)) if len(own) and len(free) else 0.0

    absences = _absences(lineage)
    contrasts = {row: contrast(row) for row in np.unique(absences[:, 0]).tolist()}
    found: dict[int, list[tuple[Window, Marks]]] = defaultdict(list)
    for t, before, after in sorted(
        (t, *pair) for pair in absences.tolist() for t in range(*objects.frames[pair] + [1, 0]) if t not in failed
    ):
        start, end = objects.places[[before, after]] - stage[[before, after]]
        place = start + (end - start) * (t - objects.frames[before]) / (objects.frames[after] - objects.frames[before])
        # A frame without objects has no record of where the stage stood, so the next one speaks for it.
        place += stage[np.searchsorted(objects.frames, t)]
        window, pixels, labels = around(t, place, before)
        is_free = (labels == 0) & ~_covered(window, found[t])
        offsets = (np.moveaxis(np.mgrid[window], 0, -1) + 0.5) * spacing - place
        sizes = objects.diameters[[before, after]]
        if (mask := _outline(pixels, is_free, norms(offsets), sizes, spacing, contrasts[before])) is not None:
            found[t].append((window, mask))
    return {t: each for t, each in found.items() if each}


def _absences(lineage: Lineage) -> Rows:
    """Give the pairs of rows between which a cell was not seen.

    They are the links that skip frames, and the places where a track was lost and, too late for a link, others began.
    """
    objects, previous, (first, last) = lineage.objects, lineage.links.previous, lineage.ends
    places, frames, lasts = objects.places - lineage.stage, objects.frames, first != last
    later = np.flatnonzero(previous >= 0)
    pairs = [np.column_stack([previous[later], later])]
    lost, new = last[lasts & np.isin(lineage.fates, ["lost", "left"])], first[lasts & (lineage.parents < 0)]
    tree = KDTree(places[new])
    for row in lost.tolist():
        near = new[tree.query_ball_point(places[row], 1.5 * objects.lengths[row])]
        near = np.sort(near[frames[near] > frames[row]])[:2]
        if len(near):
            # Two that begin together are her daughters, and she lay between them.
            both = near[frames[near] <= frames[near[0]] + 1]
            pairs.append(np.column_stack([np.full(len(both), row), both]))
    found = np.vstack(pairs)
    gaps = np.diff(frames[found])[:, 0]
    return np.asarray(found[(gaps > 1) & (gaps <= _LONGEST_ABSENCE + 1)])


def _covered(window: Window, outlines: Outlines) -> Marks:
    starts = np.array([part.start for part in window])
    is_covered = np.zeros([part.stop - part.start for part in window], bool)
    for other, mask in outlines:
        if all(a.start < b.stop and b.start < a.stop for a, b in zip(window, other, strict=True)):
            pixels = np.argwhere(mask) + [part.start for part in other] - starts
            is_covered[tuple(pixels[((pixels >= 0) & (pixels < is_covered.shape)).all(1)].T)] = True
    return is_covered


def _outline(
    pixels: Floats, is_free: Marks, distances: Floats, diameters: Floats, spacing: Floats, contrast: float
) -> Marks | None:
    """Give the blob near the expected place, at half its height, if it stands out and has about the cell's size."""
    diameter = float(diameters.mean())
    is_clear = ndimage.binary_erosion(is_free, iterations=2, border_value=1)  # of the neighbours' glow
    around, near = is_clear & (distances > 0.8 * diameter), is_clear & (distances < 0.5 * diameter)
    if around.sum() < 20 or not contrast or near.sum() < 0.5 * np.sum(distances < 0.5 * diameter) or not near.any():
        return None
    if not is_free.all():  # Bright neighbours glow, so the ground is judged at each distance from them.
        rings = np.minimum(ndimage.distance_transform_edt(is_free, spacing), diameter / 2).astype(int)
        seen = np.unique(rings[around])
        pixels = pixels - np.interp(rings, seen, ndimage.median(pixels[around], rings[around], seen))
    blur = max(diameter / 12, 0.7) / spacing
    weights = ndimage.gaussian_filter(is_clear * 1.0, blur)
    smooth = ndimage.gaussian_filter(np.where(is_clear, pixels, 0), blur) / np.maximum(weights, 1e-6)
    heights = (smooth - np.median(smooth[around])) * np.sign(contrast)
    height, noise = float(np.quantile(heights[near], 0.8)), 1.48 * float(np.median(abs(heights[around])))
    if not height > max(4 * noise, 0.05 * abs(contrast)):
        return None
    blobs = ndimage.label(is_free & (weights > 0.2) & (heights > height / 2))[0]
    mask = ndimage.binary_fill_holes(blobs == np.bincount(blobs[near & (blobs > 0)], minlength=2).argmax()) & is_free
    ball = (np.pi / 4, np.pi / 6)[pixels.ndim - 2] / spacing.prod()
    smallest, largest = ball * np.sort(diameters) ** pixels.ndim
    return mask if smallest / 4 < mask.sum() < 2 * largest else None
