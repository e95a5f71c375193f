"""Opens a results folder, or images in any format that `segment` reads, as napari's layers."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from uuid import uuid4

import dask.array
import numpy as np
import pandas as pd
from napari.utils.notifications import show_warning
from numpy.typing import NDArray

from rulesight.errors import InputError
from rulesight.io.images.image import errors_naming, read_stored
from rulesight.io.images.lazy import Failure, LazyImage, channel_index
from rulesight.io.listing.catalogue import catalogue
from rulesight.tasks.segment.batch.folder import IMAGES, OBJECTS, SETTINGS, holds_results
from rulesight.tasks.segment.tracks.handoff import napari_tracks
from rulesight.tasks.segment.tracks.time_lapse import TRACKS
from rulesight.viewer.fields import ATTACHED, FIELD, Attached, Field, ImageFile, with_nuclei
from rulesight.viewer.layers import LayerData, labels_data

MOST_IMAGES = 12  # each is up to four layers
_GUESSES = "ZYX", "TZYX", "TZCYX"
_ROWS_AT_ONCE = 100_000


def reader_for(path: str | list[str]) -> Callable[[Any], list[LayerData]] | None:
    """Of folders, claim only our own."""
    paths = [Path(each) for each in ([path] if isinstance(path, str) else path)]
    return (lambda _: read_layers(paths)) if all(each.is_file() or is_results(each) for each in paths) else None


def is_results(path: Path) -> bool:
    return (path / IMAGES).is_file() and (path / OBJECTS).is_file() and holds_results(path)


def read_layers(paths: Sequence[Path]) -> list[LayerData]:
    """Give the first image last, so that it lies on top. Only that one is visible."""
    groups = [group for path in paths if is_results(path) for group in _results(path)]
    if files := [path for path in paths if not is_results(path)]:
        groups += [[_image_data(source)] for source in _first(_readable(files))]
    return [
        (data, options | {"visible": group is groups[0]}, kind)
        for group in groups[::-1]
        for data, options, kind in group
    ]


def _first(images: list[Any]) -> list[Any]:
    if len(images) > MOST_IMAGES:
        show_warning(f"The first {MOST_IMAGES} of {len(images):,} images are opened.")
    return images[:MOST_IMAGES]


def _readable(paths: Sequence[Path], axes: str | None = None, project: str | None = None) -> list[LazyImage]:
    """Where a file does not name its axes, guess them. The form shows the guess."""

    def guessed(failure: Failure) -> LazyImage | Failure:
        tries = (
            catalogue(failure.paths, fallback_axes=each).entries for each in _GUESSES if failure.paths[0].is_file()
        )
        return next((each[0] for each in tries if len(each) == 1 and isinstance(each[0], LazyImage)), failure)

    listed = catalogue(paths, axes=axes, project=project).entries
    entries = [each if isinstance(each, LazyImage) else guessed(each) for each in listed]
    sources = [each for each in entries if isinstance(each, LazyImage)]
    failures = [each.message for each in entries if not isinstance(each, LazyImage)]
    if failures and not sources:
        raise InputError(failures[0])
    if failures:
        show_warning(f"{len(failures):,} of the images cannot be opened. {failures[0]}")
    return sources


def _pixels(source: LazyImage) -> tuple[Any, str]:
    """Channels come first, so that one layer of labels lies over all. Time points are read when they are shown."""
    first = source.read()
    n_channels, axes = first.pixels.shape[-1], "ZYX"[-len(source.shape) :]
    pixels: Any = first.pixels
    if source.n_time_points > 1:

        def frame(block_id: tuple[int, ...]) -> NDArray[Any]:
            return source.read(block_id[0]).pixels[None]

        chunks = ((1,) * source.n_time_points, *((side,) for side in pixels.shape))
        pixels, axes = (
            dask.array.map_blocks(frame, chunks=chunks, meta=pixels[None][:0], dtype=pixels.dtype),
            f"T{axes}",
        )
    if first.rgb:
        return pixels, f"{axes}S"
    return (np.moveaxis(pixels, -1, 0), f"C{axes}") if n_channels > 1 else (pixels[..., 0], axes)


def _geometry(axes: str, pixel_size: Sequence[float] | None) -> dict[str, Any]:
    steps = dict(zip("XYZ", reversed(pixel_size or ()), strict=False))
    return {
        "scale": [steps.get(axis, 1) for axis in axes],
        "units": ["um" if axis in steps else "pixel" for axis in axes],
    }


def _image_data(source: LazyImage, pixel_size: Sequence[float] | None = None, **flags: str | None) -> LayerData:
    pixels, axes = _pixels(source)
    shown, own = axes.removesuffix("S"), catalogue(source.paths).entries
    states_axes = any(isinstance(each, LazyImage) and each.axes == source.axes for each in own)
    file = ImageFile(source.paths[0], source.axes, axes, states_axes, source.pixel_size, source.channel_names, flags)
    options = {"name": source.id, "rgb": axes != shown, "axis_labels": list(shown)}
    options |= {"metadata": {FIELD: Field(axes, file=file)}}
    return pixels, options | _geometry(shown, pixel_size or source.pixel_size), "image"


def _results(folder: Path) -> list[list[LayerData]]:
    text: dict[str, Any] = {"dtype": {"image": str}, "keep_default_na": False, "na_values": [""]}
    images = pd.read_csv(folder / IMAGES, **text).query("status != 'failed'")
    names = _first(list(dict.fromkeys(images["image"])))
    with pd.read_csv(folder / OBJECTS, chunksize=_ROWS_AT_ONCE, **text) as chunks:
        objects = pd.concat([chunk[chunk["image"].isin(names)] for chunk in chunks])
    settings = _settings_of(folder)
    return [
        _result(folder, settings, images[images["image"] == name], objects[objects["image"] == name]) for name in names
    ]


def _result(folder: Path, settings: dict[str, Any], rows: pd.DataFrame, objects: pd.DataFrame) -> list[LayerData]:
    """Give the image, any nuclei and tracks, and on top the objects."""
    name, steps = rows.iloc[0]["image"], rows.iloc[0][["pixel_z_um", "pixel_y_um", "pixel_x_um"]].dropna().tolist()
    labels, axes = _read_labels(_label_file(folder / "labels", name))
    nuclei = _label_file(folder / "nuclei", name)
    in_nucleus = _read_labels(nuclei)[0] > 0 if nuclei.exists() else None
    images = _images(rows, steps, settings)
    own = images[-1][1]["metadata"][FIELD] if images else Field(axes)
    found = labels_data(labels.astype(np.int32), objects, axes, name=f"{name} objects", **_geometry(axes, steps))
    *beneath, top = with_nuclei(found, name, in_nucleus, key=own.key, stains=own.stains)
    if "T" in axes and (folder / TRACKS).exists() and (tracks := napari_tracks(folder / TRACKS, name)):
        tracks |= {"name": f"{name} tracks", "axis_labels": list(axes), "metadata": {ATTACHED: Attached(own.key)}}
        tracks["blending"] = "translucent"  # Added to bright objects, the lines would not show.
        beneath.append((tracks.pop("data"), tracks | _geometry(axes, steps), "tracks"))
    layers = [*images, *beneath, top]
    # No choice of an image would ever show these again, so they are left for the user to show and hide.
    return layers if images else [(data, options | {"metadata": {}}, kind) for data, options, kind in layers]


def _images(rows: pd.DataFrame, steps: list[float], settings: dict[str, Any]) -> list[LayerData]:
    """There are several if each channel has a file. The one that was segmented comes last, where the form takes it."""
    row = rows.iloc[0]
    paths = [Path(row["path"])] if Path(row["path"]).exists() else list(map(Path, row["path"].split(";")))
    if rows["path"].nunique() > 1 or not all(map(Path.exists, paths)):
        show_warning(f"{row['image']} is shown without its image, which was moved, or has a file for each time point.")
        return []
    flags = {name: settings.get(name) for name in ("project", "pattern")}
    sources = _readable(paths, row["axes"], flags["project"])
    if len(sources) != len(paths):
        sources = [each for each in sources if f"/{row['image']}".endswith(f"/{each.id}")]
    names = tuple(str(row["channel_names"]).split(";")) if pd.notna(row["channel_names"]) else ()

    def number_of(stain: str) -> int:
        with suppress(InputError):
            return 1 + channel_index(names, sum(each.n_channels for each in sources), settings.get(stain) or "0")
        return 0

    channel, nuclei, key = number_of("channel"), number_of("nuclei"), uuid4()
    images = [_image_data(source, steps, **flags) for source in sources]
    fields: list[Field] = [options["metadata"][FIELD] for _, options, _ in images]
    for number, (own, (_, options, _)) in enumerate(zip(fields, images, strict=True), 1):
        own.key, own.description, options["blending"] = key, settings.get("description"), "additive"
        if len(images) == 1:
            own.channel, own.nuclei = channel, nuclei
        else:
            own.channel = number * bool(channel)
            own.nuclei = fields[nuclei - 1].name if number == channel and 0 < nuclei <= len(fields) else 0
    return [images[index] for index in sorted(range(len(images)), key=lambda index: index == channel - 1)]


def _settings_of(folder: Path) -> dict[str, Any]:
    """The manual lets users delete the folder that holds them."""
    with suppress(OSError, ValueError):
        return json.loads((folder / SETTINGS).read_bytes())
    return {}


def _label_file(folder: Path, name: str) -> Path:
    """The tables put an apostrophe before a name that a spreadsheet would take for a formula."""
    path = folder / f"{name}.tif"
    return path if path.exists() or not name.startswith("'") else folder / f"{name[1:]}.tif"


def _read_labels(path: Path) -> tuple[NDArray[Any], str]:
    with errors_naming(path):
        stored = read_stored(path)
    pairs = zip(stored.axes, stored.shape, strict=True)
    kept = {axis: length for axis, length in pairs if length > 1 or axis in "YX"}
    return stored.array.reshape(list(kept.values())), "".join(kept)
