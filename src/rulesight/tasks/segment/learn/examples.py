"""Write images and labels that a program holds in memory to the files from which `train` learns."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from rulesight.errors import InputError
from rulesight.io.images.image import Image, errors_naming, image_from_array
from rulesight.io.images.labels import is_binary, labels_of, write_labels
from rulesight.io.images.lazy import pick_channel
from rulesight.runs.writer import writing_to
from rulesight.tasks.segment.arrays.native import components
from rulesight.tasks.segment.frames import Frames, frames_of, is_path
from rulesight.tasks.segment.settings import Reading

_MOST_UNLABELLED = 64  # time points of each image, since training looks at no more


def several(images: Any) -> list[Any]:
    """Tell a list of images from one image, which may be a list of rows."""
    is_list = isinstance(images, list | tuple)
    if is_list and all(each is None or is_path(each) or np.ndim(each) > 1 for each in images):
        return list(images)
    return [images]


def write_examples(images: Sequence[Any], labels: Sequence[Any] | None, reading: Reading, folder: Path) -> None:
    """Write images/ and labels/, with a file for each time point. One whose labels are empty counts as unlabelled."""
    if labels is not None and len(labels) != len(images):
        raise InputError(
            f"There are {len(images)} images, but labels for {len(labels)}. Give None for an image that has none."
        )
    for number, image in enumerate(images):
        frames, drawn = frames_of(image, reading), None if labels is None else labels[number]
        if is_path(drawn):
            raise InputError(f"{drawn} is a path, so the images must be files too. Give both as arrays, or as paths.")
        by_time = _labels_by_time(frames, drawn)
        spread = np.linspace(0, len(frames) - 1, min(len(frames), _MOST_UNLABELLED)).astype(int).tolist()
        for t in sorted({*spread, *by_time}):
            name, frame = f"image{number + 1}" + f"_t{t}" * (len(frames) > 1), frames.read(t)
            with errors_naming(frames.subject):
                pick_channel(frame, reading.channel)  # Later, the error would name a file that the user never saw.
            _write_image(folder / "images" / f"{name}.ome.tif", frame)
            if t in by_time:
                write_labels(folder / "labels" / f"{name}.tif", by_time[t])
    if labels is not None and not (folder / "labels").exists():
        raise InputError("The labels hold no object. Outline or correct some, or leave the labels out.")


def _labels_by_time(frames: Frames, drawn: Any) -> dict[int, Any]:
    if drawn is None:
        return {}
    drawn, spatial = np.asarray(drawn), frames.read(0).pixels.shape[:-1]
    if drawn.shape != (shape := (len(frames),) * (len(frames) > 1) + spatial):
        raise InputError(f"The labels have shape {drawn.shape}, but their image has shape {shape}.")
    held = {t: each for t, each in enumerate(drawn.reshape(-1, *spatial)) if each.any()}
    arranged = {t: image_from_array(each, "ZYX"[-len(spatial) :]) for t, each in held.items()}
    with errors_naming("The array of labels"):
        numbered = {t: labels_of(each) for t, each in arranged.items()}
    return {t: components(each) if is_binary(each) else each for t, each in numbered.items()}


def _write_image(path: Path, image: Image) -> None:
    pixels, spatial = image.pixels, "ZYX"[1 - image.pixels.ndim :]
    if pixels.dtype.name in ("int64", "uint64", "float16"):  # OME has no such types.
        pixels = pixels.astype(np.float32)
    metadata: dict[str, Any] = {"axes": f"{spatial}S" if image.rgb else f"C{spatial}"}
    metadata |= {f"PhysicalSize{axis}": step for axis, step in zip(spatial, image.pixel_size or (), strict=False)}
    if image.channel_names and not image.rgb:
        metadata["Channel"] = {"Name": list(image.channel_names)}
    with writing_to(path):
        path.parent.mkdir(exist_ok=True)
        stored, photometric = (pixels, "rgb") if image.rgb else (np.moveaxis(pixels, -1, 0), "minisblack")
        tifffile.imwrite(path, stored, ome=True, photometric=photometric, metadata=metadata)
