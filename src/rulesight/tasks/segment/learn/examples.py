"""Write images and feedback that a program holds in memory to the files from which `train` learns."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from rulesight.errors import InputError
from rulesight.io.exchange.tables import write_table
from rulesight.io.images.image import Image, errors_naming, image_from_array
from rulesight.io.images.labels import is_binary, labels_of, write_labels
from rulesight.io.images.lazy import pick_channel
from rulesight.runs.writer import writing_to
from rulesight.tasks.segment.arrays.native import components
from rulesight.tasks.segment.frames import Frames, frames_of, is_path
from rulesight.tasks.segment.settings import Reading
from rulesight.tasks.segment.teaching.clicks import Clicks

FEEDBACK = "labels", "points", "rejected", "counts", "clicks"
_MOST_UNLABELLED = 64  # time points of each image, since training looks at no more


def several(images: Any) -> list[Any]:
    """Tell a list of images from one image, which may be a list of rows."""
    is_list = isinstance(images, list | tuple)
    if is_list and all(each is None or is_path(each) or np.ndim(each) > 1 for each in images):
        return list(images)
    return [images]


def feedback_by_image(images: Any, settings: dict[str, Any]) -> list[dict[str, Any]]:
    """Give each image what the settings hold of it in memory."""
    count, is_list = len(several(images)), several(images)[0] is not images
    shares: list[dict[str, Any]] = [{} for _ in range(count)]
    for name in (name for name in FEEDBACK if settings.get(name) is not None):
        if is_path(given := settings[name]):
            raise InputError(f"{given} is a path, so the images and all other feedback must be files too.")
        if name in ("labels", "rejected"):
            given = several(given)
        elif not is_list or not (isinstance(given, list | tuple) or np.ndim(given) == 1):
            given = [given]
        if len(given) != count:
            raise InputError(f"There are {count} images, but {name} for {len(given)}. Give None for one that has none.")
        for share, each in zip(shares, given, strict=True):
            share |= {} if each is None else {name: each}
    return shares


def write_examples(
    images: Sequence[Any], feedback: Sequence[dict[str, Any]], reading: Reading, folder: Path
) -> dict[str, Path]:
    """Write images/ and the feedback, with a file for each time point. Give the settings that name the feedback."""
    written, counts = dict[str, Path](), dict[str, Any]()
    for number, (image, given) in enumerate(zip(images, feedback, strict=True)):
        by_sort = _by_sort_and_time(frames := frames_of(image, reading), given)
        spread = np.linspace(0, len(frames) - 1, min(len(frames), _MOST_UNLABELLED)).astype(int).tolist()
        for t in sorted(set(spread).union(*by_sort.values())):
            name, frame = f"image{number + 1}" + f"_t{t}" * (len(frames) > 1), frames.read(t)
            with errors_naming(frames.subject):
                pick_channel(frame, reading.channel)  # Later, the error would name a file that the user never saw.
            _write_image(folder / "images" / f"{name}.ome.tif", frame)
            for sort, said in ((sort, by_time[t]) for sort, by_time in by_sort.items() if t in by_time):
                written[sort] = folder / sort
                if sort == "counts":
                    counts[name] = said
                elif sort == "points":
                    _write_columns(folder / sort / f"{name}.csv", dict(zip("xyz", said.T[::-1], strict=False)))
                else:
                    write_labels(folder / sort / f"{name}.tif", said)
    if counts:
        written["counts"] = folder / "counts.csv"
        _write_columns(written["counts"], {"image": np.array([*counts]), "count": np.array([*counts.values()])})
    return written


def _write_columns(path: Path, columns: dict[str, Any]) -> None:
    with writing_to(path):
        path.parent.mkdir(exist_ok=True)
        with write_table(path, list(columns)) as table:
            table.add(columns, len(next(iter(columns.values()))))


def _by_sort_and_time(frames: Frames, given: dict[str, Any]) -> dict[str, dict[int, Any]]:
    """Labels that are empty count as none."""
    said = {name: _labels_by_time(frames, given.get(name)) for name in ("labels", "rejected")}
    said["points"] = _dots_by_time(frames, given["points"]) if "points" in given else {}
    counts, clicks = given.get("counts", {}), given.get("clicks", ())
    if len(frames) > 1 and not isinstance(counts, Mapping):
        raise InputError("Give the counts of a time-lapse by time point, as in {0: 12, 5: 14}.")
    said["counts"] = dict(counts) if isinstance(counts, Mapping) else {0: counts}
    if not said["counts"].keys() <= set(range(len(frames))):
        raise InputError(f"The counts name a time point that their image lacks. It has 0 to {len(frames) - 1}.")
    for each in clicks if isinstance(clicks, list | tuple) else [clicks]:
        if not isinstance(each, Clicks) or each.labels.shape != frames.read(each.time_point).pixels.shape[:-1]:
            raise InputError("Give each image the `clicks()` of its own result, or None.")
        feedback = each.feedback()
        for name, marks in ("labels", feedback.labels), ("rejected", feedback.rejected), ("points", feedback.dots):
            if marks.size if name == "points" else marks.any():
                said[name][each.time_point] = marks
    return said


def _dots_by_time(frames: Frames, points: Any) -> dict[int, Any]:
    """Take places as napari gives them, with whole numbers in the middles of the pixels."""
    is_timed, places = len(frames) > 1, np.floor(np.asarray(points, float) + 0.5)
    shape = (len(frames),) * is_timed + frames.read(0).pixels.shape[:-1]
    axes = ", ".join("t" * is_timed + "zyx"[is_timed - len(shape) :])
    if places.size and (places.shape[1:] != (len(shape),) or not ((places >= 0) & (places < shape)).all()):
        raise InputError(f"The points must be rows of ({axes}) within their image, which has shape {shape}.")
    dots = places.reshape(-1, len(shape)).astype(np.int64)
    return {t: dots[dots[:, 0] == t, 1:] for t in set(dots[:, 0].tolist())} if is_timed else {0: dots}


def _labels_by_time(frames: Frames, drawn: Any) -> dict[int, Any]:
    if drawn is None:
        return {}
    if is_path(drawn):
        raise InputError(f"{drawn} is a path, so the images must be files too. Give both as arrays, or as paths.")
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
