"""The measured objects of one piece, and their rows in objects.csv."""

import re
from dataclasses import dataclass
from itertools import compress
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, sparse

from rulesight.io.images.lazy import Failure, LazyImage
from rulesight.tasks.segment.analysis.measure import Measurements, measure
from rulesight.tasks.segment.inputs.entries import LoadedImage
from rulesight.tasks.segment.results.pieces import Piece

OBJECTS_HEADER = (
    "image,plate,well,site,t,label,parent,x_px,y_px,z_px,x_um,y_um,z_um,area_px,area_um2,volume_vox,volume_um3,"
    "diameter_px,diameter_um,major_px,minor_px,solidity,rule_fit,flags"
)
OBJECTS_COLUMNS = *OBJECTS_HEADER.split(","), "confidence"
LOWEST_SHAPE_FIT = 0.25
HIGHEST_SATURATED_SHARE = 0.01


def column_rank(name: str) -> int:
    """Put the columns of the first release first, since scripts may count on their places."""
    return not (name in OBJECTS_HEADER.split(",") or re.fullmatch(r"c\d+_(mean|min|max|sum)", name))


def identity(source: LazyImage | Failure, t: int) -> dict[str, Any]:
    """Return the columns that both tables start with."""
    return {"image": source.id, "plate": source.plate, "well": source.well, "site": source.site, "t": t}


@dataclass(frozen=True)
class Measured:
    piece: Piece
    objects: Measurements
    flags: dict[str, NDArray[np.bool_]]  # for each flag, the objects that carry it

    @classmethod
    def of(
        cls, piece: Piece, loaded: LoadedImage, diameter: tuple[float, float], saturated: NDArray[np.bool_] | None
    ) -> Self:
        """Measure the objects, and flag them against a range of diameters in this image's pixels."""
        objects = measure(piece.labels, loaded.image, saturated)
        cut = objects.on_border.copy()
        if loaded.region is not None:
            at_rim = piece.labels[ndimage.binary_dilation(~loaded.region)]
            cut[at_rim[at_rim > 0] - 1] = True
        flags = {
            "border": cut,
            "small": objects.diameter < diameter[0],
            "large": objects.diameter > diameter[1],
            "shape": piece.shape_fit < LOWEST_SHAPE_FIT,
            "saturated": objects.saturated_share > HIGHEST_SATURATED_SHARE,
        }
        return cls(piece, objects, flags)

    def __len__(self) -> int:
        return len(self.objects.size)

    def only(self, kept: NDArray[np.bool_]) -> Self:
        columns = {name: None if column is None else column[kept] for name, column in vars(self.objects).items()}
        flags = {name: carried[kept] for name, carried in self.flags.items()}
        return type(self)(self.piece.only(kept), Measurements(**columns), flags)  # type: ignore[arg-type]

    def numbers(self, steps: tuple[float, ...] | None) -> dict[str, NDArray[Any]]:
        """Return the known columns of objects.csv that hold measurements. `steps` is the pixel size."""
        objects, is_stack = self.objects, self.piece.labels.ndim == 3
        centroid = objects.centroid + np.array([part.start for part in self.piece.window])
        columns = {
            **dict(zip(("x_px", "y_px", "z_px"), centroid.T[::-1], strict=False)),
            "volume_vox" if is_stack else "area_px": objects.size,
            "diameter_px": objects.diameter,
            "solidity": objects.solidity,
            "rule_fit": self.piece.rule_fit,
            "confidence": self.piece.confidence,
        }
        if objects.ellipse_axes is not None:
            columns["major_px"], columns["minor_px"] = objects.ellipse_axes.T
        if steps is not None:
            columns |= zip(("x_um", "y_um", "z_um"), (centroid * steps).T[::-1], strict=False)
            columns["volume_um3" if is_stack else "area_um2"] = objects.size * np.prod(steps)
            columns["diameter_um"] = objects.diameter * steps[-1]
        for channel, total in enumerate(objects.total.T):
            columns[f"c{channel + 1}_mean"] = total / objects.size
            columns[f"c{channel + 1}_min"] = objects.minimum[:, channel]
            columns[f"c{channel + 1}_max"] = objects.maximum[:, channel]
            columns[f"c{channel + 1}_sum"] = total
        return columns

    def flag_lists(self) -> NDArray[np.str_]:
        by_object = np.transpose(list(self.flags.values())).tolist()
        return np.array([";".join(compress(self.flags, carried)) for carried in by_object])

    def parents(self, enclosing: NDArray[np.integer]) -> NDArray[np.object_]:
        """Give each object the enclosing label that it overlaps most, or None if it overlaps none."""
        labels = self.piece.labels
        both = (labels > 0) & (enclosing > 0)
        ids, column = np.unique(enclosing[both], return_inverse=True)
        overlaps = sparse.csr_array(
            (np.ones(len(column)), (labels[both] - 1, column + 1)), shape=(len(self), len(ids) + 1)
        )
        return np.array([None, *ids.tolist()], object)[overlaps.argmax(axis=1) if len(self) else []]
