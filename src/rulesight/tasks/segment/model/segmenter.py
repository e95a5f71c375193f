"""A model with all that it takes to outline an image, here or on a worker."""

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from rulesight.errors import RunError
from rulesight.runs.folder import RunFolder
from rulesight.tasks.segment.arrays.labels import renumbered
from rulesight.tasks.segment.graph import Regions, WorkingImage, project_labels, project_onto_superpixels
from rulesight.tasks.segment.images.listed import LoadedImage
from rulesight.tasks.segment.images.working import to_working
from rulesight.tasks.segment.model.decide import Choice
from rulesight.tasks.segment.model.weights import read_ready
from rulesight.tasks.segment.rules.base import combine
from rulesight.tasks.segment.rules.reward import RuleReward
from rulesight.tasks.segment.settings import SegmentConfig


@dataclass(frozen=True)
class Outlines:
    """The objects of one image. `Segmentation` describes the fields."""

    labels: NDArray[np.int32]
    rule_fit: NDArray[np.floating]
    shape_fit: NDArray[np.floating]
    blank: bool = False
    confidence: NDArray[np.floating] = field(default_factory=lambda: np.zeros(0))
    trust: float = math.nan

    @property
    def count(self) -> int:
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


_on_worker: dict[str, "Outliner"] = {}  # the latest one, by its stamp


def _load_on_worker(load: Callable[[], "Outliner"], stamp: str) -> "Outliner":
    if (outliner := _on_worker.get(stamp)) is None:
        if (outliner := load()).stamp != stamp:
            raise RunError(
                "The model has changed since this prediction began, or a worker has other files or versions."
            )
        _on_worker.clear()
        _on_worker[stamp] = outliner
    return outliner


class Outliner:
    """Outlines objects with the networks and rules of a run, or with the ready model."""

    def __init__(self, model: Segmenter, folder: RunFolder | None, load: Callable[[], Self] | None = None) -> None:
        """Take the run's `folder`, if there is one, and how a worker can `load` the same."""
        self.model, self.config, self.device, self.folder, self._load = model, model.config, model.device, folder, load

    @cached_property
    def stamp(self) -> str:
        """A digest of the weights, the settings and our version."""
        causes = version("rulesight"), self.config.model_dump_json(), self.model.digest()
        return hashlib.sha256("".join(causes).encode()).hexdigest()

    def __reduce__(self) -> tuple[Any, ...]:
        # A worker gets an outliner with every task, and reads the weights only once.
        return _load_on_worker, (self._load, self.stamp)

    @classmethod
    def load(cls, folder: RunFolder, device: str = "auto") -> Self:
        from rulesight.tasks.segment.learn.networks.run_model import read_model  # not above, as `ready` needs no torch
        from rulesight.training.processes import pick_device

        # A cluster's workers may have other devices than we do, so they choose their own.
        load = partial(cls.load, RunFolder(folder.path.absolute()), device)
        return cls(read_model(folder).to(pick_device(device)), folder, load)

    @classmethod
    def ready(cls, config: SegmentConfig, path: Path | None = None, device: str = "auto") -> Self:
        """Give the ready model at `path`, or the shipped one, for a completed config. "auto" stays on the CPU."""
        weights, load = read_ready(path), partial(cls.ready, config, path and path.absolute(), device)
        if device in ("auto", "cpu"):
            from rulesight.tasks.segment.model.ready_model import ReadyModel

            return cls(ReadyModel(config, weights), None, load)
        from rulesight.tasks.segment.learn.networks.run_model import Model
        from rulesight.training.processes import pick_device

        model = Model(config.replace(network=config.network.replace(widths=weights.widths)))
        model.start_from(weights)
        return cls(model.to(pick_device(device)), None, load)

    def segment(self, loaded: LoadedImage) -> Outlines:
        """Segment what was read from a file. Its errors are to be put after the file's name."""
        model, shape = self.model, loaded.image.pixels.shape[:-1]
        working = to_working(loaded, self.config)
        if working is None:
            return Outlines(np.zeros(shape, np.int32), np.zeros(0), np.zeros(0), blank=True)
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
        return Outlines(labels, rule_fit, shape_fit, confidence=choice.ratings[present], trust=trust)
