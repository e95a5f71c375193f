"""`segment find` and `rulesight.find`: complete the user's description, and apply the ready model to it."""

import itertools
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from rulesight.errors import InputError
from rulesight.io.images.image import Image, errors_naming
from rulesight.io.images.lazy import pick_channel
from rulesight.tasks.segment.frames import frames_of
from rulesight.tasks.segment.images.dataset import some_images, with_geometry
from rulesight.tasks.segment.images.listed import list_inputs
from rulesight.tasks.segment.images.survey import inferences
from rulesight.tasks.segment.images.working import spacing_of
from rulesight.tasks.segment.model.describe import MOST_IMAGES, infer_diameters, with_look
from rulesight.tasks.segment.model.segmenter import Outliner
from rulesight.tasks.segment.model.weights import read_ready
from rulesight.tasks.segment.result import Segmentation, segment_frames
from rulesight.tasks.segment.settings import Appearance, SegmentConfig, working_pixel
from rulesight.tasks.segment.settings.find import FindSettings

_STAND_IN = (16.0, 32.0)  # for diameters that are still to be estimated, or that nothing shows
_MOST_PIXELS = 2**27  # of an array on the working grid, which is segmented whole

Note = Callable[[str], None]


def _described(settings: FindSettings) -> SegmentConfig:
    """Give the config of a run that would start from this description. It names no file, as results depend on none."""
    said = {name: getattr(settings, name) for name in Appearance.model_fields}
    said |= {} if settings.diameter else {"rules": ()}  # Their sizes are checked once the diameters are known.
    return SegmentConfig(images=(Path(),), out=Path(), diameter=settings.diameter or _STAND_IN, **said)


def _completed(
    config: SegmentConfig, settings: FindSettings, images: Callable[[], Sequence[Image]], note: Note
) -> SegmentConfig:
    """Infer what the user left out, and say so. A whole description needs no look at the images."""
    if settings.diameter is None or config.objects is None or (config.objects == "tiled" and config.walls is None):
        given, surveyed, weights = config, images(), read_ready(settings.model)
        if settings.diameter is None:
            diameters = infer_diameters(surveyed, config, weights)
            config = config.replace(diameter=diameters or _STAND_IN, rules=settings.rules if diameters else ())
            size = (
                "The objects look {:g} to {:g} pixels across."
                if diameters
                else "No size shows; {:g} to {:g} is assumed."
            )
            note(size.format(*config.diameter) + " If that is wrong, give --diameter.")
        config = with_look(config, surveyed, weights)
        for line in inferences(given, config):
            note(line)
    return config.completed()


def predictor_for_files(settings: FindSettings, paths: Sequence[Path], device: str, note: Note) -> Outliner:
    inputs, config = list_inputs(paths, settings), _described(settings)
    if not inputs.entries:  # The batch names the failures.
        return Outliner.ready(config.completed(), settings.model, device)
    measured = with_geometry(config, inputs, check_diameter=settings.diameter is not None)
    # Diameters in pixels are each image's own, so that no result depends on the rest of the batch.
    config = config.replace(ndim=measured.ndim, pixel_um=measured.pixel_um if config.in_micrometres else None)

    def images() -> list[Image]:
        return list(itertools.islice(some_images(inputs, config), MOST_IMAGES))

    return Outliner.ready(_completed(config, settings, images, note), settings.model, device)


def find_in_image(image: Any, settings: FindSettings, note: Note, boundaries: Any, superpixels: Any) -> Segmentation:
    """Take a path or an array."""
    frames, config = frames_of(image, settings), _described(settings)
    arranged = frames.read(0)
    if config.in_micrometres and arranged.pixel_size is None:
        raise InputError("Diameters in micrometres need `pixel_size`.")
    pixel_um = arranged.pixel_size[-1] if arranged.pixel_size and config.in_micrometres else None
    config = config.replace(ndim=arranged.pixels.ndim - 1, pixel_um=pixel_um)

    def images() -> list[Image]:
        times = np.linspace(0, len(frames) - 1, min(len(frames), MOST_IMAGES)).astype(int).tolist()
        read = [frames.read(t) if t else arranged for t in times]
        with errors_naming(frames.subject):
            return [pick_channel(each, settings.channel) for each in read]

    predictor = _predictor(_completed(config, settings, images, note), settings.model)
    sides = spacing_of(arranged, predictor.config) * arranged.pixels.shape[:-1]
    if settings.diameter and predictor.config.diameter_px[0] > sides.max() > _STAND_IN[0]:
        raise InputError(f"The smallest diameter exceeds the longest side, {sides.max():,.0f} pixels. Check its unit.")
    if np.prod(sides / working_pixel(predictor.config)) > _MOST_PIXELS:
        raise InputError(
            f"{frames.subject} has over 2^27 pixels once resampled. The command `segment find` works on files in tiles."
        )
    return segment_frames(predictor, frames, arranged, settings.channel, boundaries, superpixels)


def _predictor(config: SegmentConfig, model: Path | None) -> Outliner:
    """Keep the shipped model ready for a loop over images. Another model's file may change between calls."""
    return Outliner.ready(config, model) if model else _shipped_predictor(config)


@lru_cache(maxsize=1)
def _shipped_predictor(config: SegmentConfig) -> Outliner:
    return Outliner.ready(config)
