"""What is kept of a time point once its objects are written: its row in images.csv, and totals for the report."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rulesight.io.images.image import Image
from rulesight.io.images.lazy import Failure, LazyImage
from rulesight.tasks.segment.inputs.sizing import contradicts
from rulesight.tasks.segment.model.trust import LOWEST_TRUST
from rulesight.tasks.segment.results.rows import HIGHEST_SATURATED_SHARE, Measured, identity

IMAGES_HEADER = (
    "image,plate,well,site,t,path,axes,shape,dtype,channel_names,pixel_x_um,pixel_y_um,pixel_z_um,pixel_source,"
    "n_objects,n_flagged,n_removed,median_diameter_px,foreground_frac,saturated_frac,rule_fit,status,flags,message"
)
IMAGES_COLUMNS = *IMAGES_HEADER.split(","), "trust"
N_BINS = 60


def bin_edges(diameter: tuple[float, float]) -> NDArray[np.float64]:
    """The last bin also takes everything larger."""
    return np.linspace(0, 1.5 * diameter[1], N_BINS + 1)


@dataclass(frozen=True)
class Summary:
    """Plain values, as JSON stores them. Diameters are in the run's pixels."""

    row: dict[str, Any]
    warnings: list[str]
    flags: dict[str, int]
    whole_diameters: list[int]  # a histogram
    cut_diameters: list[int]
    typical_diameter: float | None  # judged without the model and the stated range
    matches: list[list[int]]  # with reference labels: true positives, false positives and false negatives by IoU
    n_channels: int = 1  # that the user could choose from


def _paths(source: LazyImage | Failure) -> str:
    return ";".join(map(str, source.paths))


def failed_row(failure: Failure) -> dict[str, Any]:
    return {**identity(failure, 0), "path": _paths(failure), "status": "failed", "message": failure.message}


@dataclass
class TimePointTotals:
    """Adds up the pieces of one time point."""

    source: LazyImage
    t: int
    diameter: tuple[float, float]  # the stated range, in the run's pixels
    scale: float  # the run's pixels in one of this image's
    n_objects: int = 0
    n_flagged: int = 0
    n_removed: int = 0
    foreground: int = 0
    rule_fit: float = 0.0
    saturated: int | None = None
    blank: bool = True
    channel_names: tuple[str, ...] = ()
    n_channels: int = 1
    warnings: dict[str, None] = field(default_factory=dict)
    flags: Counter[str] = field(default_factory=Counter)
    diameters: list[NDArray[np.float64]] = field(default_factory=list)
    cut: list[NDArray[np.bool_]] = field(default_factory=list)
    estimates: list[float] = field(default_factory=list)
    matches: list[NDArray[np.int64]] = field(default_factory=list)
    trusts: list[tuple[float, int]] = field(default_factory=list)  # of each piece that is not blank, with its objects

    def add(self, kept: Measured, n_removed: int, image: Image, n_saturated: int | None) -> None:
        piece = kept.piece
        self.n_objects += len(kept)
        self.n_flagged += int(np.any(list(kept.flags.values()), axis=0).sum())
        self.n_removed += n_removed
        self.foreground += int(kept.objects.size.sum())
        self.rule_fit += float(piece.rule_fit.sum())
        self.saturated = None if n_saturated is None else (self.saturated or 0) + n_saturated
        self.blank &= bool(piece.blank)
        self.channel_names, self.n_channels = image.channel_names, image.pixels.shape[-1]
        self.warnings |= dict.fromkeys(image.warnings)
        self.flags.update({name: int(carried.sum()) for name, carried in kept.flags.items()})
        self.diameters.append(kept.objects.diameter)
        self.cut.append(kept.flags["border"])
        self.estimates += [piece.typical_diameter] * math.isfinite(piece.typical_diameter)
        self.trusts += [(piece.trust, len(kept) + n_removed)] * math.isfinite(piece.trust)

    def _trust(self) -> float | None:
        """Let each tile count by its objects, since most tiles of a slide are rightly empty."""
        if not self.trusts:
            return None
        trusts, counts = np.transpose(self.trusts)
        return float(np.average(trusts, weights=counts + 1e-6))

    def summary(self) -> Summary:
        source, pixels, warnings = self.source, math.prod(self.source.shape), list(self.warnings)
        diameters, cut = np.concatenate(self.diameters), np.concatenate(self.cut)
        typical = float(np.median(self.estimates)) if self.estimates else None
        trust = self._trust()
        flags = {
            "prior": typical is not None and contradicts(typical, self.diameter),
            "saturated": (self.saturated or 0) > HIGHEST_SATURATED_SHARE * pixels,
            "doubtful": trust is not None and trust < LOWEST_TRUST,
        }
        row = {
            **identity(source, self.t),
            "path": _paths(source),
            "axes": source.axes,
            "shape": "x".join(map(str, source.stored_shape)),
            "dtype": source.dtype,
            "channel_names": ";".join(self.channel_names),
            **dict(zip(("pixel_x_um", "pixel_y_um", "pixel_z_um"), reversed(source.pixel_size or ()), strict=False)),
            "pixel_source": source.pixel_source,
            "n_objects": self.n_objects,
            "n_flagged": self.n_flagged,
            "n_removed": self.n_removed,
            "median_diameter_px": float(np.median(diameters)) if self.n_objects else None,
            "foreground_frac": self.foreground / pixels,
            "saturated_frac": None if self.saturated is None else self.saturated / pixels,
            "rule_fit": self.rule_fit / self.n_objects if self.n_objects else None,
            "status": "blank" if self.blank else "ok",
            "flags": ";".join(name for name in flags if flags[name]),
            "message": " ".join(warnings),
            "trust": trust,
        }
        if self.blank:
            warnings.append("It looks blank, so it has no objects.")
        elif self.n_objects + self.n_removed == 0:
            warnings.append("No object was found in it.")
        if flags["saturated"]:
            warnings.append(f"Over {HIGHEST_SATURATED_SHARE:.0%} of its pixels are at the camera's maximum.")
        bins = np.digitize(diameters * self.scale, bin_edges(self.diameter)[1:-1])
        whole, at_edge = (np.bincount(bins[which], minlength=N_BINS).tolist() for which in (~cut, cut))
        matches = np.sum(self.matches, axis=0).tolist() if self.matches else []
        return Summary(row, warnings, dict(self.flags), whole, at_edge, typical, matches, self.n_channels)
