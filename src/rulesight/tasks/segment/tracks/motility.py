"""Speeds, cycle times and mean squared displacements, by time-lapse, well and condition.

The well is the replicate: it pools the tracks of its sites, and a condition is the mean of its wells. A plate's
acquisitions stay apart.
"""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from rulesight.tasks.segment.plates.design import Design, label
from rulesight.tasks.segment.plates.names import Well, standard_name
from rulesight.tasks.segment.plates.plate_map import read_plate_map
from rulesight.tasks.segment.tracks.lineage import Lineage

_PLACE = ["image", "plate", "well", "condition"]
_MOTION = ["speed_px_per_frame", "speed_um_per_min", "displacement_px", "displacement_um", "straightness"]
_FIGURES = [*_MOTION, "cycle_frames", "cycle_h"]
_LAGS, _SQUARES = ["lag_frames", "lag_s"], ["msd_px2", "msd_um2"]
_LEVELS = {"image": _PLACE, "well": _PLACE[1:]}
_ALIKE = 1.05  # the ratio of two intervals that were meant to be one


def places_of(lineages: Sequence[Lineage], plate_map: Path | None) -> list[dict[str, str | None]]:
    """Give the image, plate, well, condition and acquisition of each time-lapse."""
    wells: dict[tuple[str, str], Well] = {}
    own = [
        wells.setdefault((source.plate or "", standard_name(source.well)), Well(source.plate or "", source.well))
        if (source := each.source).well
        else None
        for each in lineages
    ]
    conditions: dict[Well | None, str] = {}
    if plate_map and wells:
        design = Design.of(read_plate_map(plate_map), list(wells.values()), ())
        conditions = {
            well: label(design.conditions[at]) for well, at in zip(wells.values(), design.of_well, strict=True)
        }
    return [
        dict(zip(_PLACE, (each.source.id, each.source.plate, well and well.name, conditions.get(well)), strict=True))
        | {"acquisition": each.source.acquisition}
        for each, well in zip(lineages, own, strict=True)
    ]


def motility_table(lineages: Sequence[Lineage], places: Sequence[dict[str, str | None]]) -> pd.DataFrame:
    tracks = pd.concat(
        [each.per_track.assign(n_tracks=each.lasts, **place) for each, place in zip(lineages, places, strict=True)]
    )
    tracks = tracks.reset_index(drop=True)
    tracks[_MOTION] = tracks[_MOTION].where(tracks["n_tracks"], axis=0)
    how = {"n_tracks": "sum"} | dict.fromkeys(_FIGURES, "median")
    levels = {level: _grouped(tracks, keys, how) for level, keys in _LEVELS.items()}
    levels["well"]["n_wells"] = 1
    how = {"n_wells": "sum", "n_tracks": "sum"} | dict.fromkeys(_FIGURES, "mean")
    levels["condition"] = _grouped(levels["well"], ["condition"], how)
    return _stacked(levels, list(how))


def msd_table(lineages: Sequence[Lineage], places: Sequence[dict[str, str | None]]) -> pd.DataFrame:
    curves = pd.concat(
        each.msd.assign(interval=interval, **place)
        for each, place, interval in zip(lineages, places, _shared_intervals(lineages), strict=True)
    ).reset_index(drop=True)
    sums = curves.assign(**{name: curves[name] * curves["n_pairs"] for name in _SQUARES})
    sums["lag_s"] = curves["lag_frames"] * curves["interval"]
    sums["n_pairs_um"] = curves["n_pairs"] * curves["msd_um2"].notna()
    wells = _grouped(sums, _LEVELS["well"], dict.fromkeys([*_SQUARES, "n_pairs", "n_pairs_um"], "sum"), _LAGS)
    wells = wells.assign(msd_px2=wells["msd_px2"] / wells["n_pairs"], msd_um2=wells["msd_um2"] / wells["n_pairs_um"])
    conditions = _grouped(wells, ["condition"], dict.fromkeys(_SQUARES, "mean") | {"n_pairs": "sum"}, _LAGS)
    return _stacked({"image": curves, "well": wells, "condition": conditions}, [*_LAGS, *_SQUARES, "n_pairs"])


def _shared_intervals(lineages: Sequence[Lineage]) -> list[float]:
    """Time stamps give each site a slightly different interval. Give the median of those that are alike, or NaN."""
    intervals = pd.Series([each.units[1] for each in lineages], dtype=float)
    ordered = intervals.dropna().sort_values()
    kinds = (ordered > _ALIKE * ordered.shift()).cumsum()
    return ordered.groupby(kinds).transform("median").reindex(intervals.index).tolist()


def _grouped(table: pd.DataFrame, keys: list[str], how: dict[str, str], within: Sequence[str] = ()) -> pd.DataFrame:
    """Rows without the image, the well or the condition that makes a group belong to none."""
    known = table.dropna(subset=next(name for name in keys if name != "plate"))
    return known.groupby([*keys, "acquisition", *within], dropna=False, sort=False).agg(how).reset_index()


def _stacked(levels: dict[str, pd.DataFrame], columns: list[str]) -> pd.DataFrame:
    table = pd.concat([each.assign(level=level) for level, each in levels.items()], ignore_index=True)
    return table.reindex(columns=["level", *_PLACE, *columns, *["acquisition"] * bool(table["acquisition"].count())])
