"""The one way from an image to its objects: evidence, graph, decisions."""

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from rulesight.errors import RunError
from rulesight.io.images.image import Image
from rulesight.runs.folder import RunFolder
from rulesight.tasks.segment.arrays.labels import renumbered
from rulesight.tasks.segment.arrays.resampling import resize_labels
from rulesight.tasks.segment.graph import (
    Evidence,
    Floats,
    Regions,
    WorkingImage,
    majority_labels,
    project_labels,
    project_onto_superpixels,
)
from rulesight.tasks.segment.images.listed import LoadedImage
from rulesight.tasks.segment.images.survey import typical_diameter
from rulesight.tasks.segment.images.working import own_geometry, to_working
from rulesight.tasks.segment.model.decide import Choice, choose_by_edges, choose_objects
from rulesight.tasks.segment.model.edges import cut_chances
from rulesight.tasks.segment.model.evidence import Maps, OnnxNetwork, read_evidence
from rulesight.tasks.segment.model.filters import FilterEvidence
from rulesight.tasks.segment.model.rater import Judge
from rulesight.tasks.segment.model.weights import Arrays, ReadyWeights, read_ready
from rulesight.tasks.segment.rules.base import combine
from rulesight.tasks.segment.rules.reward import RuleReward
from rulesight.tasks.segment.settings import Description, Recipe, SegmentConfig

# Factors for the smallest and the largest diameter.
_NUCLEUS = 0.4, 0.65  # from a cell's to its nucleus's
_CELLS = (1.4, 1.7), (2.3, 2.7), (3.6, 4.2)  # the other way, which varies too much for one guess
_ODDS_BY_NUCLEI = 4.5  # of a cut between superpixels that different nuclei reach first


@dataclass(frozen=True)
class Outlines:
    """The objects of one image. `Segmentation` describes the fields."""

    labels: NDArray[np.int32]
    rule_fit: NDArray[np.floating]
    shape_fit: NDArray[np.floating]
    blank: bool = False
    confidence: NDArray[np.floating] = field(default_factory=lambda: np.zeros(0))
    trust: float = math.nan
    doubt: str = ""
    nuclei: NDArray[np.int32] | None = None
    specimen: NDArray[np.bool_] | None = None

    @property
    def count(self) -> int:
        return len(self.rule_fit)


class Networks(NamedTuple):
    """What a segmenter computes with. Torch gives the same functions in training and on a GPU."""

    read: Callable[[Maps], Evidence]  # takes the channels of a working image
    cut: Callable[[Regions], Floats]  # gives each edge its chance of being cut
    rater: Arrays  # this and the next are empty unless the evidence is the ready network's
    object_policy: Arrays
    digest: Callable[[], str]
    device: str = "cpu"

    @classmethod
    def ready(
        cls, config: SegmentConfig, weights: ReadyWeights, unets: dict[Description, OnnxNetwork] | None = None
    ) -> Self:
        """`unets` keeps the U-Nets for other configs with the same description."""
        said, unets = Description.of(Recipe.of(config)), {} if unets is None else unets
        said = said._replace(diameters=(round(said.diameters[0], 9), round(said.diameters[1], 9)))
        if said not in unets:
            unets[said] = OnnxNetwork(weights.specialised(said), weights.ranges)
        read, cut = _reader(config, unets[said], config.views or 1), _cutter(config, weights.policy)
        return cls(read, cut, weights.rater, weights.object_policy, lambda: weights.digest)

    @classmethod
    def stored(cls, config: SegmentConfig, weights: Arrays, path: Path) -> Self:
        """Take the weights of a run that does not need torch."""

        def below(prefix: str) -> Arrays:
            return {name.removeprefix(prefix): each for name, each in weights.items() if name.startswith(prefix)}

        def digest() -> str:
            return hashlib.sha256(b"".join(weights[name].tobytes() for name in sorted(weights))).hexdigest()

        policy, has_unet = weights.get("actor.head.weight"), "rater.0.bias" in weights
        if policy is None or (policy.shape[1], has_unet) != (config.policy.width, config.evidence == "ready"):
            raise RunError(f"The weights in {path} do not fit its config.toml. Restore that file.")
        read: Callable[[Maps], Evidence] = FilterEvidence.of(config).read
        if config.evidence == "ready":
            read = _reader(config, OnnxNetwork(below("evidence.unet."), weights.get("ranges")), weights["views"].item())
        return cls(read, _cutter(config, below("actor.")), below("rater."), below("object_policy."), digest)


def needs_torch(config: SegmentConfig) -> bool:
    """Tell whether a run has a network that neither ONNX Runtime nor NumPy computes."""
    return config.evidence == "network" or config.embeddings.use != "none"


def _reader(config: SegmentConfig, unet: OnnxNetwork, views: int) -> Callable[[Maps], Evidence]:
    return partial(read_evidence, unet, inverted=config.is_inverted, tiled=config.objects == "tiled", views=views)


def _cutter(config: SegmentConfig, policy: Arrays) -> Callable[[Regions], Floats]:
    return partial(cut_chances, policy, RuleReward(config.rules, config.diameter_px))


def ready_networks(path: Path | None, config: SegmentConfig) -> Networks:
    return Networks.ready(config, read_ready(path))


class Segmenter:
    """Outlines the objects that a completed config describes, with the ready model or with the networks of a run.

    Attributes:
        folder: That of the run.
        inferred: The settings that the user left out, and that a look at the images filled in.
        model_path: That of a ready model other than the shipped one.
        reload: How a worker gets the same segmenter.
        networks_for: Gives the ready networks for another description.
    """

    def __init__(self, config: SegmentConfig, networks: Networks, folder: RunFolder | None = None) -> None:
        self.config, self.networks, self.folder, self.device = config, networks, folder, networks.device
        self.reward = RuleReward(config.rules, config.diameter_px)
        self.inferred: dict[str, Any] = {}
        self.model_path: Path | None = None
        self.reload: Callable[[], Segmenter] | None = None
        self.networks_for: Callable[[SegmentConfig], Networks] = partial(ready_networks, None)
        self._others: dict[SegmentConfig, Segmenter] = {}

    @classmethod
    def ready(
        cls,
        config: SegmentConfig,
        path: Path | None = None,
        networks: Callable[[Path | None, SegmentConfig], Networks] = ready_networks,
    ) -> Self:
        """Give the ready model at `path`, or the shipped one."""
        path = path and path.absolute()
        segmenter = cls(config, networks(path, config))
        segmenter.model_path = path
        segmenter.reload, segmenter.networks_for = partial(cls.ready, config, path, networks), partial(networks, path)
        return segmenter

    def segment(self, loaded: LoadedImage, nuclei: NDArray[np.int32] | None = None) -> Outlines:
        """Take all the steps below. Cells get these `nuclei`, or else their own. Errors follow the file's name."""
        segmenter = self.suited_to(loaded.image)
        if (working := segmenter.working(loaded)) is None:
            empty = np.zeros(loaded.image.pixels.shape[:-1], np.int32)
            return Outlines(empty, np.zeros(0), np.zeros(0), blank=True, nuclei=empty if loaded.nuclei else None)
        if loaded.nuclei is not None:
            nuclei = segmenter.find_nuclei(loaded) if nuclei is None else nuclei
            working = replace(working, nuclei=resize_labels(nuclei, working.pixels.shape))
        regions = segmenter.regions(working)
        found = segmenter.outlines(loaded, regions, segmenter.choose(regions))
        if nuclei is None:
            return found
        # A nucleus gets the number of the cell that holds most of it.
        return replace(found, nuclei=found.labels * (majority_labels(nuclei, found.labels)[nuclei] == found.labels))

    def suited_to(self, image: Image) -> "Segmenter":
        """A description serves flat images, stacks and any pixel size, each with networks of their own."""
        return self.described(own_geometry(image, self.config))

    def described(self, config: SegmentConfig) -> "Segmenter":
        """Give the ready model for another description."""
        if config is not self.config and config not in self._others:
            self._others[config] = other = Segmenter(config, self.networks_for(config))
            other.networks_for = self.networks_for
        return self if config is self.config else self._others[config]

    def working(self, loaded: LoadedImage) -> WorkingImage | None:
        """Resample and scale the image. Give None for a blank one."""
        return to_working(loaded, self.config)

    def evidence(self, working: WorkingImage) -> Evidence:
        evidence = self.networks.read(working.channels)
        (judged,) = self.networks.rater.get("faintest", [0.5])
        return replace(evidence, faintest=max(evidence.faintest, float(judged)))

    def regions(self, working: WorkingImage) -> Regions:
        """Cut the evidence into superpixels, and build their graph. No later step reads a pixel to decide."""
        return Regions.of(working, self.evidence(working))

    def cut_chances(self, regions: Regions) -> Floats:
        chances = self.networks.cut(regions)
        if (nuclei := regions.image.nuclei) is None:
            return chances
        odds = _ODDS_BY_NUCLEI ** regions.parted_by(nuclei)
        return odds * chances / (odds * chances + 1 - chances)

    def judge(self, regions: Regions, reward: RuleReward | None = None) -> Judge:
        rules = reward or self.reward
        return Judge(regions.graph, self.cut_chances(regions), self.networks.rater, self.description, rules)

    def choose(self, regions: Regions, reward: RuleReward | None = None) -> Choice:
        """Decide which superpixels make up each object, by the config's rules or by those of `reward`."""
        if not self.networks.rater:
            return choose_by_edges(regions.graph, self.cut_chances(regions), reward or self.reward)
        return choose_objects(self.judge(regions, reward), self.networks.object_policy)

    def outlines(self, loaded: LoadedImage, regions: Regions, choice: Choice) -> Outlines:
        """Bring the chosen objects back to the input's pixels, and score them by the rules."""
        node_objects, own = choice.node_objects, loaded.superpixels
        if own is None:
            labels = project_labels(regions, node_objects, loaded.image.pixels.shape[:-1])
        else:
            labels = project_onto_superpixels(regions, node_objects, own)
        for mask in loaded.region, (specimen := regions.image.specimen):
            labels = labels if mask is None else labels * mask
        # On a coarser input grid, a speck may get no pixel.
        present = np.bincount(labels[labels > 0], minlength=choice.count + 1)[1:] > 0
        labels = labels if present.all() else renumbered(labels, present)
        objects, rules = self.reward.objects(regions.graph, node_objects), self.config.rules
        shape_rules = [rule for rule in rules if rule.judges_shape]
        rule_fit, shape_fit = (combine(each, objects)[present] for each in (rules, shape_rules))
        trust = choice.trust if loaded.region is None or loaded.region.any() else math.nan
        return Outlines(
            labels, rule_fit, shape_fit, False, choice.ratings[present], trust, choice.doubt, specimen=specimen
        )

    def find_nuclei(self, loaded: LoadedImage) -> NDArray[np.int32]:
        """Outline the nuclei in their own stain. Their edges tell their size better than that of the cells does."""
        exposure = None if self.config.is_inverted else loaded.exposure
        exposure = exposure and exposure._replace(levels=exposure.colour_levels, colour_levels=None)
        stain = _without_maps(loaded, channel=loaded.nuclei, nuclei=None, exposure=exposure)
        said: dict[str, Any] = {"objects": "bright", "shape": "round", "nuclei": None}
        guess = self._resized(np.multiply(self.config.diameter_px, _NUCLEUS), **said)
        typical = typical_diameter(stain, guess.config)
        if guess.config.diameter_px[0] / 2 < typical < self.config.diameter_px[1]:
            # In steps, so that a batch needs few networks.
            guess = self._resized(2 ** (round(2 * math.log2(typical)) / 2) * np.array([0.6, 1.6]), **said)
        return guess.segment(stain).labels

    def cells_round(self, loaded: LoadedImage, nuclei: NDArray[np.int32], channel: str) -> NDArray[np.int32] | None:
        """Outline, in any numbering, the cells that `channel` shows round nuclei. Give None for a stack or a photo."""
        if nuclei.ndim != 2 or loaded.channel is None or self.config.is_inverted or not nuclei.any():
            return None
        stains = _without_maps(loaded, channel=channel, nuclei=loaded.channel, exposure=None)

        def merit(found: Outlines) -> float:
            """The right size gives well rated cells with one nucleus each, and leaves no nucleus out."""
            held = np.bincount(majority_labels(nuclei, found.labels)[1:], minlength=found.count + 1)[1:]
            return float(found.confidence[held == 1].sum()) / (found.count + int(nuclei.max()))

        finder = self.suited_to(loaded.image)
        sizes = np.multiply(finder.config.diameter_px, _CELLS)
        trials = (finder._resized(each, objects="any", shape="any", nuclei=loaded.channel) for each in sizes)
        return max((each.segment(stains, nuclei) for each in trials), key=merit).labels

    def _resized(self, diameters: Floats, **said: Any) -> "Segmenter":
        """Give the ready model for other objects in the same images."""
        low, high = sorted(np.maximum(diameters, 3).tolist())
        geometry = {"ndim": self.config.ndim, "pixel_um": self.config.pixel_um}
        config = SegmentConfig(images=(Path(),), out=Path(), diameter=(low, high), **geometry, **said)
        return self.described(config.completed())

    @cached_property
    def description(self) -> Description:
        return Description.of(Recipe.of(self.config))

    @cached_property
    def stamp(self) -> str:
        """A digest of the weights, the settings and our version."""
        from importlib.metadata import version

        # Without a geometry of its own, a config's pixel size is only the unit of reports.
        settings = self.config.model_dump_json(exclude=set() if self.config.ndim else {"pixel_um"})
        return hashlib.sha256(f"{version('rulesight')}{settings}{self.networks.digest()}".encode()).hexdigest()

    def __reduce__(self) -> tuple[Any, ...]:
        # A worker gets a segmenter with every task, and reads the weights only once.
        return _load_on_worker, (self.reload, self.stamp, self.config.pixel_um)


def _without_maps(loaded: LoadedImage, **changes: Any) -> LoadedImage:
    """The user's own boundaries and superpixels show the objects that were asked for, and no others."""
    return replace(loaded, boundaries=None, superpixels=None, labels=None, **changes)


_on_worker: dict[tuple[str, float | None], Segmenter] = {}  # only the latest


def _load_on_worker(reload: Callable[[], Segmenter], stamp: str, pixel_um: float | None) -> Segmenter:
    if (segmenter := _on_worker.get((stamp, pixel_um))) is None:
        if (segmenter := reload()).stamp != stamp:
            raise RunError(
                "The model has changed since this prediction began, or a worker has other files or versions."
            )
        _on_worker.clear()
        _on_worker[stamp, pixel_um] = segmenter
    return segmenter
