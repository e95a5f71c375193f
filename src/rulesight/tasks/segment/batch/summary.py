"""What is kept of a time point once its objects are written: its row in images.csv, and totals for the report."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rulesight.io.images.lazy import Failure, LazyImage, absent_channels
from rulesight.tasks.segment.batch.request import fact_columns
from rulesight.tasks.segment.batch.rows import HIGHEST_SATURATED_SHARE, ImageFacts, Selected, identity
from rulesight.tasks.segment.images.listed import failure_of
from rulesight.tasks.segment.images.sizing import contradicts
from rulesight.tasks.segment.measuring.shapes import Columns
from rulesight.tasks.segment.model.trust import LOWEST_TRUST
from rulesight.tasks.segment.selection import Totals, class_names, class_totals, is_class_column, summarise_totals
from rulesight.tasks.segment.settings import PredictOptions

IMAGES_HEADER = (
    "image,plate,well,site,t,path,axes,shape,dtype,channel_names,pixel_x_um,pixel_y_um,pixel_z_um,pixel_source,"
    "n_objects,n_flagged,n_removed,median_diameter_px,foreground_frac,saturated_frac,rule_fit,status,flags,message"
)
_SUMMED_UP = "diameter_px", "edge_weight", "area_px", "volume_vox", "rule_fit"
_SURE_TRUST = 0.85  # Above it, edges that foretell another size are mostly those of texture within good outlines.


def image_columns(asked: PredictOptions, n_channels: int) -> list[str]:
    columns = [*IMAGES_HEADER.split(","), "trust"] + (["n_spots"] if asked.spots else [])
    columns += summarise_totals({name: [0, 0] for name in class_names(asked)})
    return (
        columns
        + [f"c{number + 1}_background" for number in range(n_channels) if asked.background]
        + fact_columns(asked)
    )


@dataclass(frozen=True)
class Summary:
    """Plain values, as JSON stores them."""

    row: dict[str, Any]
    warnings: list[str] = field(default_factory=list)
    flags: dict[str, int] = field(default_factory=dict)
    whole_diameters: list[float] = field(default_factory=list)  # in the image's pixels
    edge_weights: list[float] = field(default_factory=list)  # of the same objects
    cut_diameters: list[float] = field(default_factory=list)
    scale: float = 1.0  # the run's pixels in one of the image's
    typical_diameter: float | None = None  # in the run's pixels, judged without the model and the stated range
    doubt: str = ""  # the likely cause of a low trust
    n_channels: int = 0
    matches: dict[str, list[int]] = field(default_factory=dict)  # with --truth, as `accuracy` counts them
    classes: Totals = field(default_factory=dict)
    removed: dict[str, int] = field(default_factory=dict)  # objects, by the flag or test that removed them
    removed_spots: dict[str, int] = field(default_factory=dict)

    @property
    def has_failed(self) -> bool:
        return self.row["status"] == "failed"


def failed_time_point(source: LazyImage, t: int, message: str) -> Summary:
    failure = replace(failure_of(source, f"{message} Time point {t} is left out."), paths=source.paths_at(t))
    return Summary(failed_row(failure, t))


def failed_row(failure: Failure, t: int = 0) -> dict[str, Any]:
    paths = ";".join(map(str, failure.paths))
    return {**identity(failure, t), "path": paths, "status": "failed", "message": failure.message}


@dataclass
class TimePointTotals:
    """Adds up the pieces of one time point."""

    source: LazyImage
    t: int
    diameter: tuple[float, float] | None  # the stated range, in the run's pixels
    scale: float
    n_objects: int = 0
    n_spots: int | None = None
    blank: bool = True
    facts: list[ImageFacts] = field(default_factory=list)
    flags: Counter[str] = field(default_factory=Counter)
    removed: Counter[str] = field(default_factory=Counter)
    removed_spots: Counter[str] = field(default_factory=Counter)
    parts: defaultdict[str, list[NDArray[Any]]] = field(default_factory=lambda: defaultdict(list))  # of some columns
    estimates: list[float] = field(default_factory=list)
    matches: dict[str, list[int]] = field(default_factory=dict)
    trusts: list[tuple[float, int, str]] = field(default_factory=list)  # of pieces not blank: with objects and doubt

    def add(self, selected: Selected, matches: dict[str, list[int]]) -> None:
        kept, piece = selected.kept, selected.kept.piece
        self.n_objects += len(kept)
        self.n_spots = (self.n_spots or 0) + len(kept.spots["label"]) if kept.spots else None
        self.blank &= bool(piece.blank)
        self.facts.append(kept.facts)
        self.flags.update({name: int(carried.sum()) for name, carried in kept.flags.items()})
        self.removed.update(selected.removed)
        self.removed_spots.update(selected.removed_spots)
        columns = {name: each for name, each in kept.columns.items() if name in _SUMMED_UP or is_class_column(name)}
        columns |= {"is_cut": kept.flags["border"], "is_flagged": np.any(list(kept.flags.values()), axis=0)}
        for name, values in columns.items():
            self.parts[name].append(values)
        if math.isfinite(piece.typical_diameter):
            self.estimates.append(piece.typical_diameter)
        self.matches |= {key: np.add(self.matches.get(key, 0), counts).tolist() for key, counts in matches.items()}
        if math.isfinite(piece.trust):
            self.trusts.append((piece.trust, len(selected.is_kept), piece.doubt))

    def _trust(self) -> float | None:
        """Let each tile count by its objects, since most tiles of a slide are rightly empty."""
        if not self.trusts:
            return None
        trusts, counts, _ = zip(*self.trusts, strict=True)
        return float(np.average(trusts, weights=np.add(counts, 1e-6)))

    def _typical_diameter(self, found: NDArray[np.floating]) -> float | None:
        """Give the size that the edges tell, unless well trusted outlines bear out the stated one."""
        is_sure = len(found) and (self._trust() or 0) > _SURE_TRUST
        if is_sure and self.diameter and not contradicts(float(np.median(found)) * self.scale, self.diameter):
            return None
        return float(np.median(self.estimates)) if self.estimates else None

    def _asked_for(self, classes: Totals) -> dict[str, Any]:
        row: dict[str, Any] = {} if self.n_spots is None else {"n_spots": self.n_spots}
        row |= summarise_totals(classes)
        if backgrounds := [each.background for each in self.facts if each.background]:
            row |= {f"c{number}_background": each for number, each in enumerate(np.mean(backgrounds, 0).tolist(), 1)}
            row |= {f"c{index + 1}_background": None for index in absent_channels(self.facts[0].channel_names)}
        return row | (self.facts[0].slide.facts if self.facts[0].slide else {})

    def _row(self, columns: Columns, typical: float | None) -> dict[str, Any]:
        source, pixels, facts, trust = self.source, math.prod(self.source.shape), self.facts, self._trust()
        saturated = None if facts[0].n_saturated is None else sum(each.n_saturated or 0 for each in facts) / pixels
        flags = {
            "prior": self.diameter is not None and contradicts(typical, self.diameter),
            "saturated": (saturated or 0) > HIGHEST_SATURATED_SHARE,
            "doubtful": trust is not None and trust < LOWEST_TRUST,
        }
        fits = columns.get("rule_fit", np.zeros(0))
        return {
            **identity(source, self.t),
            "path": ";".join(map(str, source.paths_at(self.t))),
            "axes": source.axes,
            "shape": "x".join(map(str, source.stored_shape)),
            "dtype": source.dtype,
            "channel_names": ";".join(facts[0].channel_names),
            **dict(zip(("pixel_x_um", "pixel_y_um", "pixel_z_um"), reversed(source.pixel_size or ()), strict=False)),
            "pixel_source": source.pixel_source,
            "n_objects": self.n_objects,
            "n_flagged": int(columns["is_flagged"].sum()),
            "n_removed": self.removed.total(),
            "median_diameter_px": float(np.median(columns["diameter_px"])) if self.n_objects else None,
            "foreground_frac": int(columns["area_px" if len(source.shape) == 2 else "volume_vox"].sum()) / pixels,
            "saturated_frac": saturated,
            "rule_fit": float(np.nanmean(fits)) if np.isfinite(fits).any() else None,
            "status": "blank" if self.blank else "ok",
            "flags": ";".join(name for name in flags if flags[name]),
            "message": " ".join(self._warnings_of_files()),
            "trust": trust,
        }

    def _warnings_of_files(self) -> list[str]:
        return list(dict.fromkeys(warning for each in self.facts for warning in each.warnings))

    def summary(self) -> Summary:
        columns = {name: np.concatenate(parts) for name, parts in self.parts.items()}
        classes, typical = class_totals(columns), self._typical_diameter(columns["diameter_px"])
        row, warnings = self._row(columns, typical) | self._asked_for(classes), self._warnings_of_files()
        if self.blank:
            warnings.append("It looks blank, so it has no objects.")
        elif self.n_objects + self.removed.total() == 0:
            warnings.append("No object was found in it.")
        if self.n_objects and not all(count for _, count in classes.values()):
            warnings.append("A column that --positive names is empty for it, so no object is classed.")
        if "saturated" in row["flags"]:
            warnings.append(f"Over {HIGHEST_SATURATED_SHARE:.0%} of its pixels are at the camera's maximum.")
        diameters, is_cut = columns["diameter_px"], columns["is_cut"]
        return Summary(
            row,
            warnings,
            dict(self.flags),
            whole_diameters=diameters[~is_cut].tolist(),
            edge_weights=columns.get("edge_weight", np.ones(len(is_cut)))[~is_cut].tolist(),
            cut_diameters=diameters[is_cut].tolist(),
            scale=self.scale,
            typical_diameter=typical,
            doubt=min(self.trusts)[2] if self.trusts else "",
            n_channels=self.facts[0].n_channels,
            matches=self.matches,
            classes=classes,
            removed=dict(self.removed),
            removed_spots=dict(self.removed_spots),
        )
