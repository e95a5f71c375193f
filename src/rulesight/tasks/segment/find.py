"""`segment find` and `rulesight.find`: complete the user's description, and apply the ready model to it."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from rulesight.errors import InputError
from rulesight.io.images.image import Image, errors_naming, has_equal_channels
from rulesight.io.images.lazy import Failure, LazyImage
from rulesight.tasks.batch import Progress
from rulesight.tasks.segment.batch.stored import Inferences
from rulesight.tasks.segment.frames import frames_of, is_path
from rulesight.tasks.segment.images.dataset import some_images, with_geometry
from rulesight.tasks.segment.images.listed import ImageList, ListedImage, LoadedImage, check_stains, list_inputs
from rulesight.tasks.segment.images.survey import inferences
from rulesight.tasks.segment.images.working import spacing_of
from rulesight.tasks.segment.model.describe import MOST_IMAGES, Trials
from rulesight.tasks.segment.model.segmenter import Segmenter
from rulesight.tasks.segment.model.weights import read_ready
from rulesight.tasks.segment.predictor import ready_on
from rulesight.tasks.segment.result import Segmentation, segment_frames
from rulesight.tasks.segment.settings import Appearance, Reading, SegmentConfig, working_pixel
from rulesight.tasks.segment.settings.find import FindSettings

if TYPE_CHECKING:
    from rulesight.tasks.segment.batch.run import BatchResult

_DESCRIBING = {*Appearance.model_fields, "diameter", "channel", "nuclei", "axes", "pixel_size", "project", "pattern"}
_STAND_IN = (16.0, 32.0)  # for diameters that are still to be estimated, or that nothing shows
_MOST_PIXELS = 2**27  # of an array on the working grid, which is segmented whole

Note = Callable[[str], None]
Inferred = dict[str, Any]


def _described(settings: FindSettings) -> SegmentConfig:
    """Give the config of a run that would start from this description. It names no file, as results depend on none."""
    said = {name: getattr(settings, name) for name in (*Appearance.model_fields, "nuclei")}
    said["shape"] = settings.shape or "round"
    said |= {} if settings.diameter else {"rules": ()}  # Their sizes are checked once the diameters are known.
    return SegmentConfig(images=(Path(),), out=Path(), diameter=settings.diameter or _STAND_IN, **said)


def _infer(config: SegmentConfig, settings: FindSettings, images: Callable[[], Sequence[Image]]) -> Inferred:
    """Give the settings that the user left out. A whole description needs no look at the images."""
    if settings.diameter and config.objects and (config.objects != "tiled" or config.walls):
        return {}
    trials, inferred = Trials(images(), read_ready(settings.model)), dict[str, Any]()
    # A rule on the outline says more than a shape would.
    is_open = settings.shape is None and not any(rule.judges_shape for rule in settings.rules)
    if is_open := is_open and not (settings.diameter and config.objects):
        inferred["shape"] = trials.shape(config, knows_size=settings.diameter is not None)
        config = config.replace(shape=inferred["shape"], rules=())
    if settings.diameter is None:
        inferred["diameter"] = trials.diameters(config, "any" if is_open and config.shape != "rod" else config.shape)
    looked = trials.with_look(config.replace(diameter=inferred.get("diameter") or config.diameter))
    return inferred | {name: getattr(looked, name) for name in ("objects", "walls") if getattr(config, name) is None}


def _completed(given: SegmentConfig, settings: FindSettings, inferred: Inferred, note: Note) -> SegmentConfig:
    """Fill in what was inferred, and say so."""
    config = given.replace(rules=settings.rules, **{name: value for name, value in inferred.items() if value})
    if "diameter" in inferred:
        size = "The objects look {:g} to {:g} pixels across."
        size = size if inferred["diameter"] else "No size shows; {:g} to {:g} is assumed."
        note(size.format(*config.diameter) + " If that is wrong, give --diameter.")
    if inferred.get("shape", "round") != "round":
        note(
            f"The objects look {'like rods' if config.shape == 'rod' else 'irregular'}. If that is wrong, give --shape."
        )
    for line in inferences(given, config) if inferred else ():
        note(line)
    return config.completed()


def segmenter_for(
    settings: FindSettings, inputs: ImageList, device: str, note: Note, kept: Inferences | None = None
) -> Segmenter:
    """Give the ready model for a batch. What was `kept` of an earlier call spares the look at its images."""
    config, kept = _described(settings), kept or Inferences()
    if not inputs.entries:  # The batch names the failures.
        return ready_on(device, config.completed(), settings.model)
    measured = with_geometry(config, inputs, check_diameter=settings.diameter is not None)
    # Each image keeps its own geometry, so that no result depends on the rest of the batch.
    if config.in_micrometres:
        config = config.replace(pixel_um=kept.get("pixel", settings.pixel_size, lambda: measured.pixel_um))

    def images() -> list[Image]:
        in_order = replace(inputs, items=sorted(inputs.items, key=lambda each: _source(each).id))
        return list(itertools.islice(some_images(in_order, config), MOST_IMAGES))

    said = settings.model_dump(mode="json", include=_DESCRIBING)
    # If no size shows yet, later images may tell it.
    inferred = kept.get(
        "description", said, lambda: _infer(config, settings, images), lambda found: found.get("diameter", True)
    )
    segmenter = ready_on(device, _completed(config, settings, inferred, note), settings.model)
    segmenter.config.replace(ndim=measured.ndim)  # A rule that suits few of the images is refused now.
    segmenter.inferred = inferred
    return segmenter


def _source(item: ListedImage | Failure) -> LazyImage | Failure:
    return item.source if isinstance(item, ListedImage) else item


def predictor_for_files(settings: FindSettings, paths: Sequence[Path], device: str, note: Note) -> Segmenter:
    return segmenter_for(settings, list_inputs(paths, settings), device, note)


def find_in_files(
    settings: FindSettings,
    paths: Sequence[Path],
    out: Path,
    device: str,
    note: Note,
    on_progress: Progress | None = None,
) -> "BatchResult":
    from rulesight.tasks.segment.batch.run import list_images, run_batch  # Arrays need none of its imports.

    kept = Inferences(out, settings)
    listed = list_images(paths, settings, inferences=kept)
    segmenter = segmenter_for(settings, listed, device, note, kept)
    completed = settings.replace(**{name: value for name, value in segmenter.inferred.items() if value})
    return run_batch(listed, out, completed, segmenter, on_progress, kept)


def find_in_image(image: Any, settings: FindSettings, note: Note, boundaries: Any, superpixels: Any) -> Segmentation:
    """Take a path or an array."""
    frames, config = frames_of(image, settings), _described(settings)
    arranged = frames.read(0)
    is_guessed = not (is_path(image) or settings.axes or settings.channel or arranged.rgb)
    if is_guessed and not has_equal_channels(arranged.pixels):
        count = arranged.pixels.shape[-1]
        raise InputError(f"The array has {count} channels that differ. Choose one with `channel`, or give its `axes`.")
    if config.in_micrometres and arranged.pixel_size is None:
        raise InputError("Diameters in micrometres need `pixel_size`.")
    pixel_um = arranged.pixel_size[-1] if arranged.pixel_size and config.in_micrometres else None
    config = config.replace(ndim=arranged.pixels.ndim - 1, pixel_um=pixel_um)

    def images() -> list[Image]:
        times = np.linspace(0, len(frames) - 1, min(len(frames), MOST_IMAGES)).astype(int).tolist()
        read = [frames.read(t) if t else arranged for t in times]
        with errors_naming(frames.subject):
            check_stains(arranged.channel_names, arranged.pixels.shape[-1], settings.channel, settings.nuclei)
            return [LoadedImage(each, channel=settings.channel, nuclei=settings.nuclei).picked().image for each in read]

    config = _completed(config, settings, _infer(config, settings, images), note)
    sides = spacing_of(arranged, config) * arranged.pixels.shape[:-1]
    if settings.diameter and config.diameter_px[0] > sides.max() > _STAND_IN[0]:
        raise InputError(f"The smallest diameter exceeds the longest side, {sides.max():,.0f} pixels. Check its unit.")
    if np.prod(sides / working_pixel(config)) > _MOST_PIXELS:
        raise InputError(
            f"{frames.subject} has over 2^27 pixels once resampled. The command `segment find` works on files in tiles."
        )
    # The shipped model stays ready for a loop over images. Another model's file may change between calls.
    segmenter = Segmenter.ready(config, settings.model) if settings.model else _shipped(config)
    return segment_frames(
        segmenter,
        frames,
        arranged,
        Reading(channel=settings.channel, nuclei=settings.nuclei),
        boundaries,
        superpixels,
        settings,
    )


@lru_cache(maxsize=1)
def _shipped(config: SegmentConfig) -> Segmenter:
    return Segmenter.ready(config)
