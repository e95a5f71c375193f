"""From what the user asked to what is measured in one image, and to the columns that this gives."""

from collections.abc import Sequence

from rulesight.errors import InputError
from rulesight.io.images.lazy import channel_index
from rulesight.tasks.segment.measuring.compartments import CELL_REACH
from rulesight.tasks.segment.measuring.measure import Request
from rulesight.tasks.segment.measuring.stains import STAIN_COLUMNS
from rulesight.tasks.segment.settings import Measuring
from rulesight.tasks.segment.settings.lengths import number_of

# Those of the first release, by which `--overwrite` also knows its tables.
OBJECTS_HEADER = (
    "image,plate,well,site,t,label,parent,x_px,y_px,z_px,x_um,y_um,z_um,area_px,area_um2,volume_vox,volume_um3,"
    "diameter_px,diameter_um,major_px,minor_px,solidity,rule_fit,flags"
)
SPOTS_HEADER = "image,plate,well,site,t,label,x_px,y_px,z_px,x_um,y_um,z_um,height,snr"
_LATER = (
    "confidence,perimeter_px,perimeter_um,circularity,eccentricity,orientation_deg,feret_max_px,feret_max_um,"
    "feret_min_px,feret_min_um,n_neighbours,nearest_px,nearest_um,major_um,minor_um"
)
_WIDEST_SPOT = 100


def object_columns(asked: Measuring, n_channels: int) -> list[str]:
    """List the columns of objects.csv. New ones go last, since scripts may count on the places of the others."""

    def by_channel(*patterns: str) -> list[str]:
        return [pattern.replace("#", f"c{number}") for number in range(1, n_channels + 1) for pattern in patterns]

    columns = [*OBJECTS_HEADER.split(","), *by_channel("#_mean", "#_min", "#_max", "#_sum")]
    columns += _LATER.split(",") + by_channel("#_median", "#_std")
    columns += by_channel("ring_#_mean", "#_ratio") if asked.ring else []
    for part in ("cell", "cytoplasm") if asked.cells else ():
        columns += [f"{part}_{size}" for size in ("area_px", "area_um2", "volume_vox", "volume_um3")]
        columns += by_channel(f"{part}_#_mean", f"{part}_#_sum")
    columns += ["n_spots", *["cell_n_spots"] * bool(asked.cells)] if asked.spots else []
    return columns + list(STAIN_COLUMNS.get(asked.stains or "", ()))


def spot_columns(asked: Measuring) -> list[str]:
    return SPOTS_HEADER.split(",") + ["cell"] * bool(asked.cells)


def in_pixels(length: float | str | None, flag: str, steps: Sequence[float] | None) -> float | None:
    if not isinstance(length, str):
        return length
    if steps is None:
        raise InputError(f"has no pixel size, which {flag} in micrometres needs. Give --pixel-size.")
    return number_of(length) / steps[-1]


def request_for(
    asked: Measuring, names: tuple[str, ...], n_channels: int, steps: Sequence[float] | None, *, rgb: bool
) -> Request:
    """Take an image's channels and pixel size. The errors are to be put after its name."""
    cells, spots = (
        None if channel is None else channel_index(names, n_channels, channel, flag)
        for channel, flag in ((asked.cells, "--cells"), (asked.spots, "--spots"))
    )
    if asked.stains and not rgb:
        raise InputError("is no colour image, which --stains needs. Give the bright-field image as RGB.")
    ring, spot_diameter = (
        in_pixels(asked.ring, "--ring", steps),
        in_pixels(asked.spot_diameter, "--spot-diameter", steps),
    )
    if ring is not None and ring < 1:
        raise InputError(f"would get a ring of {ring:.2g} pixels, which holds none. Give a wider --ring.")
    if spot_diameter is not None and not 1 <= spot_diameter <= _WIDEST_SPOT:
        raise InputError(
            f"would have spots of {spot_diameter:.3g} pixels. Give a --spot-diameter of 1 to {_WIDEST_SPOT} pixels."
        )
    return Request(asked.background, ring, cells, spots, spot_diameter or 0.0, asked.stains)


def reach_of(request: Request, diameter: float) -> float:
    """Give how far beyond its own objects a tile must see: to their compartments, and to those who share them."""
    cells = CELL_REACH * diameter * (request.cells is not None)
    return 2 * max(request.ring or 0, cells, diameter * request.background) + 6 * request.spot_diameter
