"""What is kept of a time point once its objects are written: its row in images.csv, and totals for the report."""

import math
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rulesight.io.images.lazy import Failure, LazyImage
from rulesight.tasks.segment.batch.rows import HIGHEST_SATURATED_SHARE, ImageFacts, Measured, identity
from rulesight.tasks.segment.images.listed import failure_of
from rulesight.tasks.segment.images.sizing import contradicts
from rulesight.tasks.segment.measuring.shapes import Columns
from rulesight.tasks.segment.model.rater import LOWEST_TRUST
from rulesight.tasks.segment.settings import Measuring

IMAGES_HEADER = (
    "image,plate,well,site,t,path,axes,shape,dtype,channel_names,pixel_x_um,pixel_y_um,pixel_z_um,pixel_source,"
    "n_objects,n_flagged,n_removed,median_diameter_px,foreground_frac,saturated_frac,rule_fit,status,flags,message"
)


def image_columns(asked: Measuring, n_channels: int) -> list[str]:
    columns = [*IMAGES_HEADER.split(","), "trust"] + ["n_spots"] * bool(asked.spots)
    columns += ["n_positive", "positive_frac"] * bool(asked.positive)
    return columns + [f"c{number + 1}_background" for number in range(n_channels) if asked.background]


@dataclass(frozen=True)
class Summary:
    """Plain values, as JSON stores them."""

    row: dict[str, Any]
    warnings: list[str]
    flags: dict[str, int]
    whole_diameters: list[float]  # in the image's pixels
    cut_diameters: list[float]
    scale: float  # the run's pixels in one of the image's
    typical_diameter: float | None  # in the run's pixels, judged without the model and the stated range
    matches: list[list[int]]  # with reference labels: true positives, false positives and false negatives by IoU
    n_channels: int
    n_classed: int  # by --positive

    @property
    def has_failed(self) -> bool:
        return self.row["status"] == "failed"


def failed_time_point(source: LazyImage, t: int, message: str) -> Summary:
    failure = replace(failure_of(source, f"{message} Time point {t} is left out."), paths=source.paths_at(t))
    return Summary(failed_row(failure, t), [], {}, [], [], 1.0, None, [], 0, 0)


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
    n_removed: int = 0
    n_spots: int | None = None
    blank: bool = True
    facts: list[ImageFacts] = field(default_factory=list)
    flags: Counter[str] = field(default_factory=Counter)
    cut: list[NDArray[np.bool_]] = field(default_factory=list)
    estimates: list[float] = field(default_factory=list)
    matches: list[NDArray[np.int64]] = field(default_factory=list)
    trusts: list[tuple[float, int]] = field(default_factory=list)  # of each piece that is not blank, with its objects

    def add(self, kept: Measured, n_removed: int) -> None:
        piece = kept.piece
        self.n_objects += len(kept)
        self.n_removed += n_removed
        self.n_spots = (self.n_spots or 0) + len(kept.spots["label"]) if kept.spots else None
        self.blank &= bool(piece.blank)
        self.facts.append(kept.facts)
        self.flags.update({name: int(carried.sum()) for name, carried in kept.flags.items()})
        self.cut.append(kept.flags["border"])
        self.estimates += [piece.typical_diameter] * math.isfinite(piece.typical_diameter)
        self.trusts += [(piece.trust, len(kept) + n_removed)] * math.isfinite(piece.trust)

    def _trust(self) -> float | None:
        """Let each tile count by its objects, since most tiles of a slide are rightly empty."""
        if not self.trusts:
            return None
        trusts, counts = np.transpose(self.trusts)
        return float(np.average(trusts, weights=counts + 1e-6))

    def _asked_for(self, columns: Columns) -> dict[str, Any]:
        row: dict[str, Any] = {} if self.n_spots is None else {"n_spots": self.n_spots}
        if "positive" in columns:
            classed = columns["positive"][~np.isnan(columns["positive"])]
            row |= {"n_positive": int(classed.sum()), "positive_frac": float(classed.mean()) if len(classed) else None}
        if backgrounds := [each.background for each in self.facts if each.background]:
            row |= {f"c{number}_background": each for number, each in enumerate(np.mean(backgrounds, 0).tolist(), 1)}
        return row

    def summary(self, columns: Columns) -> Summary:
        """Take the columns of all the time point's objects."""
        source, pixels, facts = self.source, math.prod(self.source.shape), self.facts
        warnings = list(dict.fromkeys(warning for each in facts for warning in each.warnings))
        diameters, cut, trust = columns["diameter_px"], np.concatenate(self.cut), self._trust()
        typical = float(np.median(self.estimates)) if self.estimates else None
        saturated = None if facts[0].n_saturated is None else sum(each.n_saturated or 0 for each in facts) / pixels
        flags = {
            "prior": self.diameter is not None and contradicts(typical, self.diameter),
            "saturated": (saturated or 0) > HIGHEST_SATURATED_SHARE,
            "doubtful": trust is not None and trust < LOWEST_TRUST,
        }
        row = {
            **identity(source, self.t),
            "path": ";".join(map(str, source.paths_at(self.t))),
            "axes": source.axes,
            "shape": "x".join(map(str, source.stored_shape)),
            "dtype": source.dtype,
            "channel_names": ";".join(facts[0].channel_names),
            **dict(zip(("pixel_x_um", "pixel_y_um", "pixel_z_um"), reversed(source.pixel_size or ()), strict=False)),
            "pixel_source": source.pixel_source,
            "n_objects": self.n_objects,
            "n_flagged": int(np.count_nonzero(columns["flags"])),
            "n_removed": self.n_removed,
            "median_diameter_px": float(np.median(diameters)) if self.n_objects else None,
            "foreground_frac": int(columns["area_px" if len(source.shape) == 2 else "volume_vox"].sum()) / pixels,
            "saturated_frac": saturated,
            "rule_fit": float(columns["rule_fit"].mean()) if self.n_objects and "rule_fit" in columns else None,
            "status": "blank" if self.blank else "ok",
            "flags": ";".join(name for name in flags if flags[name]),
            "message": " ".join(warnings),
            "trust": trust,
            **self._asked_for(columns),
        }
        if self.blank:
            warnings.append("It looks blank, so it has no objects.")
        elif self.n_objects + self.n_removed == 0:
            warnings.append("No object was found in it.")
        if self.n_objects and row.get("positive_frac", 0) is None:
            warnings.append("The column that --positive names is empty for it, so no object is classed.")
        if flags["saturated"]:
            warnings.append(f"Over {HIGHEST_SATURATED_SHARE:.0%} of its pixels are at the camera's maximum.")
        matches = np.sum(self.matches, axis=0).tolist() if self.matches else []
        sizes = diameters[~cut].tolist(), diameters[cut].tolist()
        counts = facts[0].n_channels, int(np.isfinite(columns.get("positive", [])).sum())
        return Summary(row, warnings, dict(self.flags), *sizes, self.scale, typical, matches, *counts)
