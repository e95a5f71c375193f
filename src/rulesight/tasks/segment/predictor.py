"""A trained run, ready to segment."""

import hashlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from rulesight.errors import InputError, RunError
from rulesight.io.images.image import Image, errors_naming, image_from_array
from rulesight.runs.folder import RunFolder
from rulesight.tasks.segment.arrays.numbering import renumbered
from rulesight.tasks.segment.config import Reading, SegmentConfig
from rulesight.tasks.segment.graph import Regions, WorkingImage, project_labels, project_onto_superpixels
from rulesight.tasks.segment.inputs.entries import LoadedImage
from rulesight.tasks.segment.inputs.working import to_working
from rulesight.tasks.segment.model.choice import Choice
from rulesight.tasks.segment.model.ready.weights import read_ready
from rulesight.tasks.segment.rules.base import combine
from rulesight.tasks.segment.rules.reward import RuleReward
from rulesight.threads import using_threads


@dataclass(frozen=True)
class Segmentation:
    """The objects of one image.

    Attributes:
        labels: The image's spatial shape, with 0 for the background and 1..N for the objects.
        rule_fit: (N,), from 0 to 1: how well each object fits all rules. This is not accuracy.
        shape_fit: (N,), the same for the rules on shape alone.
        blank: Whether the image held nothing but noise.
        confidence: (N,), from 0 to 1: how well the model expects each outline to match a true object.
        trust: From 0 to 1: the F1 that the model expects for the whole image. It is NaN if there is nothing to search.
    """

    labels: NDArray[np.int32]
    rule_fit: NDArray[np.floating]
    shape_fit: NDArray[np.floating]
    blank: bool = False
    confidence: NDArray[np.floating] = field(default_factory=lambda: np.zeros(0))
    trust: float = math.nan

    @property
    def count(self) -> int:
        """The number of objects."""
        return len(self.rule_fit)


class Segmenter(Protocol):
    """The way from a working image to its objects: a run's `Model`, or the `ReadyModel`."""

    config: SegmentConfig
    reward: RuleReward

    @property
    def device(self) -> str: ...

    def digest(self) -> str: ...

    def regions(self, image: WorkingImage) -> Regions: ...

    def choose(self, regions: Regions) -> Choice: ...


_on_worker: dict[str, "SegmentPredictor"] = {}  # the latest one, by its stamp


def _load_on_worker(load: Callable[[], "SegmentPredictor"], stamp: str) -> "SegmentPredictor":
    if (predictor := _on_worker.get(stamp)) is None:
        if (predictor := load()).stamp != stamp:
            raise RunError(
                "The model has changed since this prediction began, or a worker has other files or versions."
            )
        _on_worker.clear()
        _on_worker[stamp] = predictor
    return predictor


class SegmentPredictor:
    """Outlines objects with the networks and rules of a run, or with the ready model. `rulesight.load` gives one."""

    def __init__(self, model: Segmenter, folder: RunFolder | None, load: Callable[[], Self] | None = None) -> None:
        """Take the run's `folder`, if there is one, and how a worker can `load` the same predictor."""
        self.model, self.config, self.device, self.folder, self._load = model, model.config, model.device, folder, load

    @cached_property
    def stamp(self) -> str:
        """A digest of the weights, the settings and our version."""
        causes = version("rulesight"), self.config.model_dump_json(), self.model.digest()
        return hashlib.sha256("".join(causes).encode()).hexdigest()

    def __reduce__(self) -> tuple[Any, ...]:
        # A worker gets a predictor with every task, and reads the weights only once.
        return _load_on_worker, (self._load, self.stamp)

    @classmethod
    def load(cls, folder: RunFolder, device: str = "auto") -> Self:
        from rulesight.tasks.segment.model.run_model import read_model  # not above, as `ready` needs no torch
        from rulesight.training.devices import pick_device

        # A cluster's workers may have other devices than we do, so they choose their own.
        load = partial(cls.load, RunFolder(folder.path.absolute()), device)
        return cls(read_model(folder).to(pick_device(device)), folder, load)

    @classmethod
    def ready(cls, config: SegmentConfig, path: Path | None = None, device: str = "auto") -> Self:
        """Give the ready model at `path`, or the shipped one, for a completed config. "auto" stays on the CPU."""
        weights, load = read_ready(path), partial(cls.ready, config, path and path.absolute(), device)
        if device in ("auto", "cpu"):
            from rulesight.tasks.segment.model.ready.model import ReadyModel

            return cls(ReadyModel(config, weights), None, load)
        from rulesight.tasks.segment.model.run_model import Model
        from rulesight.training.devices import pick_device

        model = Model(config.replace(network=config.network.replace(widths=weights.widths)))
        model.start_from(weights)
        return cls(model.to(pick_device(device)), None, load)

    def predict(
        self,
        image: NDArray[Any],
        *,
        axes: str | None = None,
        channel: int | None = None,
        pixel_size: float | Sequence[float] | None = None,
        boundaries: NDArray[Any] | None = None,
        superpixels: NDArray[np.integer] | None = None,
    ) -> Segmentation:
        """Segment one image or stack, of any number type.

        Args:
            image: (Y, X), or (Z, Y, X) for a run on stacks, with an optional last axis of colours.
            axes: A letter for each axis, for any other layout: Z, Y, X, C for channels, S for colours.
            channel: The channel to segment, counted from 1. The default is the run's.
            pixel_size: Micrometres along both y and x, or (y, x) or (z, y, x). The default is the run's.
            boundaries: Your own boundary map, of the image's spatial shape.
            superpixels: Your own superpixels, of the image's spatial shape.

        Returns:
            The objects, with labels of the image's spatial shape. `rulesight.train` has an example.
        """
        image, spatial = np.asarray(image), "ZYX"[-(self.config.ndim or 2) :]
        is_colour = image.ndim == len(spatial) + 1 and image.shape[-1] in (1, 3, 4)
        if axes is None and image.ndim != len(spatial) and not is_colour:
            raise InputError(f"The array has shape {image.shape}, but the run is for {spatial} images. Give `axes`.")
        given = None if pixel_size is None else Reading(pixel_size=np.ravel(pixel_size).tolist()).pixel_size
        arranged = image_from_array(image, axes or spatial + "S" * is_colour, given or self._usual_pixel_size)
        picked = self.config.channel if channel is None and arranged.pixels.shape[-1] > 1 else channel
        return self.segment_array(arranged, boundaries, superpixels, None if picked is None else str(picked))

    def segment_array(
        self,
        arranged: Image,
        boundaries: NDArray[Any] | None,
        superpixels: NDArray[np.integer] | None,
        channel: str | None = None,
    ) -> Segmentation:
        boundaries, superpixels = (None if each is None else np.asarray(each) for each in (boundaries, superpixels))
        for name, values in ("boundaries", boundaries), ("superpixels", superpixels):
            if values is None and getattr(self.config, name) is not None:
                raise InputError(f"The run was trained with your own {name}. Give them here too.")
            if values is not None and values.shape != (shape := arranged.pixels.shape[:-1]):
                raise InputError(f"The {name} have shape {values.shape}, but the image has shape {shape}.")
        with errors_naming("The array"), using_threads(None):
            return self.segment(LoadedImage(arranged, boundaries, superpixels, channel=channel))

    @property
    def _usual_pixel_size(self) -> tuple[float, ...] | None:
        config = self.config
        z_step = (config.z_step_um,) if config.z_step_um else ()
        return config.pixel_size or ((*z_step, config.pixel_um, config.pixel_um) if config.pixel_um else None)

    def segment(self, loaded: LoadedImage) -> Segmentation:
        """Segment what was read from a file. Its errors are to be put after the file's name."""
        model, shape = self.model, loaded.image.pixels.shape[:-1]
        working = to_working(loaded, self.config)
        if working is None:
            return Segmentation(np.zeros(shape, np.int32), np.zeros(0), np.zeros(0), blank=True)
        regions = model.regions(working)
        choice = model.choose(regions)
        node_objects = choice.node_objects
        own, objects = loaded.superpixels, model.reward.objects(regions.graph, node_objects)
        labels = (
            project_labels(regions, node_objects, shape)
            if own is None
            else project_onto_superpixels(regions, node_objects, own)
        )
        if loaded.region is not None:
            labels = labels * loaded.region
        # On a coarser input grid, a speck may get no pixel.
        present = np.bincount(labels[labels > 0], minlength=len(objects) + 1)[1:] > 0
        labels = labels if present.all() else renumbered(labels, present)
        shape_rules = [rule for rule in self.config.rules if rule.judges_shape]
        rule_fit, shape_fit = (combine(rules, objects)[present] for rules in (self.config.rules, shape_rules))
        trust = choice.trust if loaded.region is None or loaded.region.any() else math.nan
        return Segmentation(labels, rule_fit, shape_fit, confidence=choice.ratings[present], trust=trust)
