"""One segmented and measured image, and its rows in objects.csv and images.csv."""

from dataclasses import dataclass
from itertools import compress
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from rulesight.io.discovery import ImageFile
from rulesight.io.images import Image
from rulesight.tasks.segment.results.measure import Measurements, measure

if TYPE_CHECKING:
    from rulesight.tasks.segment.predictor import Segmentation

OBJECTS_HEADER = (
    "image,plate,well,site,t,label,parent,x_px,y_px,z_px,x_um,y_um,z_um,area_px,area_um2,volume_vox,volume_um3,"
    "diameter_px,diameter_um,major_px,minor_px,solidity,rule_fit,flags"
)
IMAGES_HEADER = (
    "image,plate,well,site,t,path,axes,shape,dtype,channel_names,pixel_x_um,pixel_y_um,pixel_z_um,pixel_source,"
    "n_objects,n_flagged,n_removed,median_diameter_px,foreground_frac,saturated_frac,rule_fit,status,flags,message"
)
LOWEST_SHAPE_FIT = 0.25
HIGHEST_SATURATED_SHARE = 0.01


@dataclass(frozen=True)
class Field:
    file: ImageFile
    image: Image
    segmentation: "Segmentation"
    objects: Measurements
    flags: dict[str, NDArray[np.bool_]]  # for each flag, the objects that carry it

    @classmethod
    def measured(
        cls, file: ImageFile, image: Image, segmentation: "Segmentation", diameter: tuple[float, float]
    ) -> Self:
        """Measure the objects, and flag them against the stated range of diameters."""
        objects = measure(segmentation.labels, image)
        flags = {
            "border": objects.on_border,
            "small": objects.diameter < diameter[0],
            "large": objects.diameter > diameter[1],
            "shape": segmentation.shape_fit < LOWEST_SHAPE_FIT,
            "saturated": objects.saturated_share > HIGHEST_SATURATED_SHARE,
        }
        return cls(file, image, segmentation, objects, flags)

    @property
    def n_objects(self) -> int:
        return len(self.objects.size)

    @property
    def flagged(self) -> NDArray[np.bool_]:
        return np.logical_or.reduce(list(self.flags.values()))

    @property
    def rule_fit(self) -> float | None:
        return float(self.segmentation.rule_fit.mean()) if self.n_objects else None

    @property
    def saturated(self) -> bool:
        return (self.objects.image_saturated_share or 0) > HIGHEST_SATURATED_SHARE

    def object_rows(self) -> dict[str, Any]:
        """Return the known columns of objects.csv."""
        objects, steps = self.objects, self.image.pixel_size
        is_stack = self.segmentation.labels.ndim == 3
        flags_by_object = np.transpose(list(self.flags.values())).tolist()
        rows = {
            "image": self.file.id,
            "t": 0,
            "label": np.arange(1, self.n_objects + 1),
            **dict(zip(("x_px", "y_px", "z_px"), objects.centroid.T[::-1], strict=False)),
            "volume_vox" if is_stack else "area_px": objects.size,
            "diameter_px": objects.diameter,
            "solidity": objects.solidity,
            "rule_fit": self.segmentation.rule_fit,
            "flags": np.array([";".join(compress(self.flags, carried)) for carried in flags_by_object]),
        }
        if objects.ellipse_axes is not None:
            rows["major_px"], rows["minor_px"] = objects.ellipse_axes.T
        if steps is not None:
            rows |= zip(("x_um", "y_um", "z_um"), (objects.centroid * steps).T[::-1], strict=False)
            rows["volume_um3" if is_stack else "area_um2"] = objects.size * np.prod(steps)
            rows["diameter_um"] = objects.diameter * steps[-1]
        for channel, total in enumerate(objects.total.T):
            rows[f"c{channel + 1}_mean"] = total / objects.size
            rows[f"c{channel + 1}_min"] = objects.minimum[:, channel]
            rows[f"c{channel + 1}_max"] = objects.maximum[:, channel]
            rows[f"c{channel + 1}_sum"] = total
        return rows

    def image_row(self) -> dict[str, Any]:
        """Return the known columns of images.csv."""
        image = self.image
        return {
            **_identity(self.file),
            "axes": image.axes,
            "shape": "x".join(map(str, image.shape)),
            "dtype": image.pixels.dtype.name,
            "channel_names": ";".join(image.channel_names),
            **dict(zip(("pixel_x_um", "pixel_y_um", "pixel_z_um"), reversed(image.pixel_size or ()), strict=False)),
            "pixel_source": image.pixel_source,
            "n_objects": self.n_objects,
            "n_flagged": int(self.flagged.sum()),
            "n_removed": 0,
            "median_diameter_px": np.median(self.objects.diameter) if self.n_objects else None,
            "foreground_frac": self.objects.size.sum() / self.segmentation.labels.size,
            "saturated_frac": self.objects.image_saturated_share,
            "rule_fit": self.rule_fit,
            "status": "blank" if self.segmentation.blank else "ok",
            "flags": "saturated" if self.saturated else None,
            "message": " ".join(image.warnings),
        }


def failed_image_row(file: ImageFile, message: str) -> dict[str, Any]:
    """Return the known columns of images.csv for an image that gave no result."""
    return {**_identity(file), "status": "failed", "message": message}


def _identity(file: ImageFile) -> dict[str, Any]:
    return {"image": file.id, "t": 0, "path": str(file.path)}
