"""From what the user asked to what is measured in one image, and to the columns that this gives."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rulesight.errors import ConfigError, InputError
from rulesight.io.images.lazy import LazyImage, channel_index
from rulesight.tasks.segment.batch.lighting import estimated_flat_fields, flat_field_for, full_scales, slide_patches
from rulesight.tasks.segment.images.listed import ListedImage
from rulesight.tasks.segment.measuring.compartments import CELL_REACH
from rulesight.tasks.segment.measuring.measure import Request
from rulesight.tasks.segment.measuring.stains import STAINS, Slide, slide_columns
from rulesight.tasks.segment.settings import Measuring, Reading
from rulesight.tasks.segment.settings.lengths import number_of
from rulesight.tasks.segment.settings.questions import stain_numbers

# `--overwrite` knows stored tables by these.
OBJECTS_HEADER = (
    "image,plate,well,site,t,label,parent,x_px,y_px,z_px,x_um,y_um,z_um,area_px,area_um2,volume_vox,volume_um3,"
    "diameter_px,diameter_um,major_px,minor_px,solidity,rule_fit,flags"
)
SPOTS_HEADER = "image,plate,well,site,t,label,x_px,y_px,z_px,x_um,y_um,z_um,height,snr"
_LATER = (
    "confidence,perimeter_px,perimeter_um,circularity,eccentricity,orientation_deg,feret_max_px,feret_max_um,"
    "feret_min_px,feret_min_um,n_neighbours,nearest_px,nearest_um,major_um,minor_um"
)
_SIZES = "area_px", "area_um2", "volume_vox", "volume_um3"
_SURFACES = "surface_area_px", "surface_area_um2", "sphericity"
_SHAPES = (
    "x_px,y_px,z_px,x_um,y_um,z_um,diameter_px,diameter_um,major_px,major_um,minor_px,minor_um,solidity,perimeter_px,"
    "perimeter_um,circularity,eccentricity,orientation_deg,feret_max_px,feret_max_um,feret_min_px,feret_min_um"
)
_WIDEST_SPOT = 100
_FEATURES = tuple(
    f"{part}_{kind}_"
    for part in ("nuclei", "cells", "cytoplasm")
    for kind in ("areashape", "intensity", "texture", "granularity", "radialdistribution", "correlation")
)


def _nuclear_stain(asked: Measuring) -> str | None:
    return asked.nuclei if isinstance(asked, Reading) else None


def object_columns(asked: Measuring, n_channels: int, *, nuclei: bool = False) -> list[str]:
    """List the columns of objects.csv, but for the features of --profile, which follow them.

    New ones go last, since scripts may count on the places of the others.
    """

    def by_channel(*patterns: str) -> list[str]:
        return [pattern.replace("#", f"c{number}") for number in range(1, n_channels + 1) for pattern in patterns]

    other = ["nucleus_"] if nuclei or _nuclear_stain(asked) else ["cell_"] if asked.cells else []
    parts = [*other, "cytoplasm_"] if other else []
    densities = [f"{name}_od" for name in STAINS.get(asked.stains or "", ())]
    columns = [*OBJECTS_HEADER.split(","), *by_channel("#_mean", "#_min", "#_max", "#_sum")]
    columns += _LATER.split(",") + by_channel("#_median", "#_std")
    columns += by_channel("ring_#_mean", "#_ratio") if asked.ring else []
    for part in parts:
        columns += [part + size for size in _SIZES] + by_channel(f"{part}#_mean", f"{part}#_sum")
    columns += [f"{part}n_spots" for part in ["", *other] if asked.spots]
    columns += [*densities, "edge_weight", *_SURFACES, *(by_channel("#_ratio") if other and not asked.ring else [])]
    columns += [part + name for part in other for name in (*_SHAPES.split(","), *_SURFACES)]
    columns += ["cell_n_neighbours"] if other == ["cell_"] else []
    if len(asked.spots or ()) == 2:
        columns += ["n_spots_a", "n_spots_b", *(f"{part}n_colocalised" for part in ["", *other])]
        columns += ["pearson", "manders_a", "manders_b"]
    parts += ["ring_"] if asked.ring else []
    return columns + [part + name for part in parts for name in densities]


def is_feature(column: str) -> bool:
    """Tell the columns of --profile by their names, in any case."""
    return column.casefold().startswith(_FEATURES)


def spot_columns(asked: Measuring) -> list[str]:
    columns = SPOTS_HEADER.split(",") + (["cell"] if asked.cells else ["nucleus"] if _nuclear_stain(asked) else [])
    columns += ["channel", "diameter_px", "diameter_um", *_SIZES, "sum"]
    return [*columns, "colocalised"] if len(asked.spots or ()) == 2 else columns


def fact_columns(asked: Measuring) -> list[str]:
    """List what measuring adds to images.csv."""
    return slide_columns(asked.stains) if asked.stains else []


def in_pixels(length: float | str | None, flag: str, steps: Sequence[float] | None) -> float | None:
    if not isinstance(length, str):
        return length
    if steps is None:
        raise InputError(f"has no pixel size, which {flag} in micrometres needs. Give --pixel-size.")
    return number_of(length) / steps[-1]


def estimate_for_batch(asked: Measuring, entries: Sequence[ListedImage]) -> dict[str, Any]:
    """Give what only the whole batch can tell, whatever its order."""
    sources = sorted((entry.source for entry in entries), key=lambda each: each.id)
    found: dict[str, Any] = {"flat_fields": estimated_flat_fields(sources)} if asked.flat_field == "auto" else {}
    return found | ({"full_scales": full_scales(sources)} if asked.profile else {})


def _spot_diameters(asked: Measuring, steps: Sequence[float] | None) -> tuple[float, float]:
    """One width stands for a range from it upwards, as the brighter foci are the wider ones."""
    widths = [in_pixels(each, "--spot-diameter", steps) or 0.0 for each in asked.spot_diameter or ()]
    for width in widths:
        if not 1 <= width <= _WIDEST_SPOT:
            raise InputError(
                f"would have spots of {width:.3g} pixels. Give a --spot-diameter of 1 to {_WIDEST_SPOT} pixels."
            )
    return (widths[0], widths[1] if len(widths) == 2 else 2.5 * widths[0]) if widths else (0.0, 0.0)


def request_for(
    asked: Measuring,
    names: tuple[str, ...],
    n_channels: int,
    steps: Sequence[float] | None,
    *,
    rgb: bool,
    shape: Sequence[int],
    dtype: str = "",
    estimates: Mapping[str, Any] | None = None,
) -> Request:
    """Take an image's channels, pixel size and shape. The errors are to be put after its name."""
    cells, nuclei = (
        None if channel is None else channel_index(names, n_channels, channel, flag)
        for channel, flag in ((asked.cells, "--cells"), (_nuclear_stain(asked), "--nuclei"))
    )
    if cells is not None and nuclei is not None:
        raise ConfigError("With --nuclei the objects are whole cells already. Leave out --cells.")
    spots = tuple(channel_index(names, n_channels, channel, "--spots") for channel in asked.spots or ())
    if len(set(spots)) < len(spots):
        raise InputError("has one channel under both names that --spots gives. Name two channels, or only one.")
    if asked.stains and not rgb:
        raise InputError("is no colour image, which --stains needs. Give the bright-field image as RGB.")
    if (ring := in_pixels(asked.ring, "--ring", steps)) is not None and ring < 1:
        raise InputError(f"would get a ring of {ring:.2g} pixels, which holds none. Give a wider --ring.")
    return Request(
        background=asked.background,
        ring=ring,
        cells=cells,
        nuclei=nuclei,
        spots=spots,
        spot_diameters=_spot_diameters(asked, steps),
        stains=asked.stains,
        glass=asked.glass,
        stain_vectors=stain_numbers(asked.stain_vectors or "") or asked.stain_vectors,
        flat_field=flat_field_for(asked.flat_field, (estimates or {}).get("flat_fields", ()), shape, n_channels),
        profile=asked.profile,
        full_scale=(estimates or {}).get("full_scales", {}).get(dtype),
    )


def slide_for_tiles(request: Request, source: LazyImage, t: int) -> Slide | None:
    """Give the colours that all tiles of a time point share."""
    if not request.stains:
        return None
    patches = slide_patches(source, t, request.flat_field)
    return Slide.of(request.stains, patches, np.dtype(source.dtype), request.glass, request.stain_vectors)


def reach_of(request: Request, diameter: float) -> float:
    """Give how far beyond its own objects a tile must see: to their compartments, and to those who share them."""
    cells = 0 if request.cells is None else CELL_REACH * diameter
    return 2 * max(request.ring or 0, cells, diameter if request.background else 0) + 5 * request.spot_diameters[1]
