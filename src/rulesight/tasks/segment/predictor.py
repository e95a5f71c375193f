"""A trained model, as `rulesight.load` and `rulesight.train` give it to a program, and the choice of its device."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from rulesight.errors import ConfigError, RunError
from rulesight.extras import require
from rulesight.runs.folder import RunFolder
from rulesight.runs.writer import write_model_file
from rulesight.tasks.segment.frames import frames_of, is_path
from rulesight.tasks.segment.model.segmenter import Networks, Segmenter, needs_torch, ready_networks
from rulesight.tasks.segment.model.weights import read_ready
from rulesight.tasks.segment.result import Segmentation, segment_frames
from rulesight.tasks.segment.settings import Reading, SegmentConfig, Selection

_WITHOUT_TORCH = "auto", "cpu"  # torch takes longer to import than most batches take on the CPU


def ready_on(device: str, config: SegmentConfig, path: Path | None = None) -> Segmenter:
    """Give the ready model at `path`, or the shipped one, for a completed config."""
    return Segmenter.ready(config, path, ready_networks if device in _WITHOUT_TORCH else partial(_in_torch, device))


def _in_torch(device: str, path: Path | None, config: SegmentConfig) -> Networks:
    require(f"The device {device}", "train", "torch")
    from rulesight.tasks.segment.learn.networks.run_model import Model
    from rulesight.training.processes import pick_device

    weights = read_ready(path)
    model = Model(config.replace(network=config.network.replace(widths=weights.widths)))
    model.start_from(weights)
    return model.to(pick_device(device)).segmenter().networks


class SegmentPredictor(Segmenter):
    """The segmenter of a run, with the methods that programs call."""

    @classmethod
    def load(cls, folder: RunFolder, device: str = "auto") -> Self:
        config = folder.read_config(SegmentConfig)
        if device in _WITHOUT_TORCH and not needs_torch(config):
            networks = Networks.stored(config, folder.read_arrays(), folder.path)
        else:
            require(f"The run {folder.path}" if needs_torch(config) else f"The device {device}", "train", "torch")
            from rulesight.tasks.segment.learn.networks.run_model import read_model
            from rulesight.training.processes import pick_device

            networks = read_model(folder).to(pick_device(device)).segmenter().networks
        predictor = cls(config, networks, folder)
        # A cluster's workers may have other devices than we do, so they choose their own.
        predictor.reload = partial(cls.load, RunFolder(folder.path.absolute()), device)
        return predictor

    def predict(
        self,
        image: Any,
        *,
        axes: str | None = None,
        channel: int | str | None = None,
        nuclei: int | str | None = None,
        pixel_size: float | Sequence[float] | None = None,
        boundaries: NDArray[Any] | None = None,
        superpixels: NDArray[np.integer] | None = None,
        keep: str | Sequence[str] = (),
        drop: Sequence[str] = (),
    ) -> Segmentation:
        """Segment one image, stack or time-lapse, of any number type.

        Args:
            image: A file, or an array of NumPy, Dask or Zarr: (Y, X), or (Z, Y, X) for a run on stacks, with an
                optional last axis of colours.
            axes: A letter for each axis, for any other layout: T, Z, Y, X, C for channels, S for colours.
            channel: The channel to segment, counted from 1, or its name in a file. The default is the run's.
            nuclei: The channel of the nuclear stain, for a run that was trained with one. The default is the run's.
            pixel_size: Micrometres along both y and x, or (y, x) or (z, y, x). The default is the file's or the run's.
            boundaries: Your own boundary map, of the image's spatial shape.
            superpixels: Your own superpixels, of the image's spatial shape.
            keep: Tests of the table's columns that objects must pass, such as "c1_mean>60".
            drop: Flags whose objects are removed, such as "border".

        Returns:
            The objects, as from `rulesight.find`.
        """
        config, sizes = self.config, None if pixel_size is None else np.ravel(pixel_size).tolist()
        named: dict[str, Any] = {"channel": channel, "nuclei": config.nuclei if nuclei is None else nuclei}
        reading = Reading(axes=axes, pixel_size=sizes, **named)
        tests: dict[str, Any] = {"keep": keep, "drop": drop}
        asked = Selection(**tests)
        if reading.nuclei and not config.nuclei:
            raise ConfigError("The run was trained without `nuclei`. Leave that out, or train with it.")
        run = config if is_path(image) else Reading(pixel_size=self._usual_pixel_size, channel=config.channel)
        frames = frames_of(image, reading, run, config.ndim or 2)
        first = frames.read(0)
        picked = config.channel if channel is None and first.pixels.shape[-1] > 1 else reading.channel
        return segment_frames(self, frames, first, reading.replace(channel=picked), boundaries, superpixels, asked)

    def save(self, path: str | Path) -> None:
        """Write the model to one file, which serves wherever a run folder does. It replaces only another model."""
        assert self.folder is not None
        if self.load(self.folder, "cpu").stamp != self.stamp:
            raise RunError(
                f"{self.folder.path} has changed since this model was loaded from it, so it cannot be saved."
            )
        write_model_file(self.folder, self.config, Path(path))

    @property
    def _usual_pixel_size(self) -> tuple[float, ...] | None:
        config = self.config
        z_step = (config.z_step_um,) if config.z_step_um else ()
        return config.pixel_size or ((*z_step, config.pixel_um, config.pixel_um) if config.pixel_um else None)
