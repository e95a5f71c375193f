"""The settings of `segment`."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

import numpy as np
from pydantic import Field, field_validator, model_validator

from rulesight.config import FileOnly, Positional, Settings, TrainConfig
from rulesight.tasks.segment.rules.selection import AnyRule, Shape, check_rules, with_defaults
from rulesight.tasks.segment.settings.learner import Algorithm, EmbeddingSettings, LearnerSettings, Tuning
from rulesight.tasks.segment.settings.lengths import Diameters, number_of
from rulesight.tasks.segment.settings.options import Reading

Polarity = Literal["bright", "dark"]
Arrangement = Literal["bright", "dark", "tiled", "any"]

DIAMETER_HELP = (
    "The smallest and largest diameter, that of a circle or ball of equal size: "
    "in pixels along x, or with a unit, as in 8um 20um."
)


class NetworkSettings(Settings):
    """The network that finds foreground and boundaries. The ready one takes a part of the steps and of the rate."""

    steps: int = Field(default=3000, ge=1, description="Training steps.")
    scenes: int = Field(default=4000, ge=8, le=50_000, description="The most synthetic images to make.")
    batch: int = Field(default=8, ge=4, le=256, description="Images per step. Stacks and the ready model take half.")
    rate: float = Field(default=6e-3, gt=0, description="The highest learning rate.")
    widths: tuple[Annotated[int, Field(ge=1, le=1024)], ...] = Field(
        default=(16, 32, 64, 64),
        min_length=1,
        max_length=5,
        description="Channels at each level of the U-Net. Others than the ready model's need random weights.",
    )


class PolicySettings(Settings):
    """The graph network that decides which superpixels belong together, and its warm start on synthetic images."""

    width: int = Field(default=48, ge=4, le=2048, description="The width of the graph networks.")
    depth: int = Field(default=1, ge=1, le=3, description="Rounds of messages between superpixels.")
    steps: int = Field(default=600, ge=1, description="Steps of the warm start.")
    scenes: int = Field(default=240, ge=8, le=50_000, description="The most synthetic images for the warm start.")
    rate: float = Field(default=3e-3, gt=0, description="The highest learning rate of the warm start.")


class AdaptationSettings(Settings):
    """Fitting the network to the user's images, without labels. The ready one takes a quarter of steps and rate."""

    rounds: int = Field(default=1, ge=0, le=10, description="The most rounds; they end with the first one refused.")
    steps: int = Field(default=600, ge=1, description="Steps per round.")
    rate: float = Field(default=1.5e-3, gt=0, description="The highest learning rate.")


class Appearance(Settings):
    """What the user says of the objects, beside their size."""

    heading = "What do the objects look like?"

    shape: Shape = Field(default="round", description="What the objects' outlines are like.")
    objects: Arrangement | None = Field(
        default=None,
        description="Brighter or darker than the background; tiled: parted by walls, with no background; "
        "or of any brightness. Left out, it is inferred.",
    )
    walls: Polarity | None = Field(default=None, description="How the walls of tiled objects look; else inferred.")
    views: int | None = Field(
        default=None,
        ge=1,
        le=8,
        description="Turned and mirrored views in which the ready network reads each image. More are slower and "
        "better. Left out, `find` takes 1, and `train` takes 4 where they change the result.",
    )
    colour: FileOnly[tuple[float, float, float] | None] = Field(
        default=None, description="Weights that turn red, green and blue into grey, which is then all that is read."
    )
    rules: FileOnly[tuple[AnyRule, ...]] = Field(default=(), description="Rules that add to or replace the defaults.")


class SegmentConfig(Appearance, Reading, TrainConfig):
    """Learn to outline objects from a description of them, without labels."""

    task = "segment"

    images: Positional[tuple[Path, ...]] = Field(min_length=1, description="Image files, or folders of them.")
    diameter: Diameters = Field(description=DIAMETER_HELP)
    ndim: FileOnly[Literal[2, 3] | None] = Field(default=None, description="3 for stacks; taken from the images.")
    pixel_um: FileOnly[float | None] = Field(
        default=None, gt=0, description="The side along x of the run's pixels; taken from the images."
    )
    z_step_um: FileOnly[float | None] = Field(
        default=None, gt=0, description="The usual distance between slices; taken from the images."
    )
    labels: Path | None = Field(
        default=None, description="A folder of label images, ImageJ ROIs or QuPath GeoJSON, for all images or a few."
    )
    points: Path | None = Field(
        default=None, description="A folder with a dot on each object, as tables of x and y, ROIs or GeoJSON."
    )
    partial: bool = Field(default=False, description="Only some objects have a label or a dot; the rest is unknown.")
    rejected: Path | None = Field(default=None, description="A folder with outlines of what is no object.")
    counts: Path | None = Field(default=None, description="A table with the columns image and count.")
    evidence: Literal["ready", "network", "filters"] = Field(
        default="ready", description="The ready model, a small network taught from random weights, or plain filters."
    )
    algorithm: Algorithm | None = Field(
        default=None,
        description="Let the edge policy learn from rewards, in this way. Left out, it is sac where other settings "
        "need that stage.",
    )
    network: NetworkSettings = NetworkSettings()
    policy: PolicySettings = PolicySettings()
    adaptation: AdaptationSettings = AdaptationSettings()
    embeddings: EmbeddingSettings = EmbeddingSettings()
    learner: LearnerSettings = LearnerSettings()

    @field_validator("images", mode="before")
    @classmethod
    def _one_path_is_enough(cls, value: Any) -> Any:
        return (value,) if isinstance(value, str | Path) else value

    @property
    def in_micrometres(self) -> bool:
        return isinstance(self.diameter[0], str)

    @property
    def is_inverted(self) -> bool:
        """Whether working images are negatives, so that objects or walls are bright in them."""
        return "dark" in (self.objects, self.walls)

    @property
    def diameter_px(self) -> tuple[float, float]:
        """The range in the run's pixels. One in micrometres needs `pixel_um`."""
        pixel = (self.pixel_um or math.nan) if self.in_micrometres else 1
        return number_of(self.diameter[0]) / pixel, number_of(self.diameter[1]) / pixel

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.walls is not None and self.objects != "tiled":
            raise ValueError("walls describes tiled objects; add --objects tiled")
        if self.partial and not self.has_feedback:
            raise ValueError("partial describes labels or dots; add --labels or --points")
        if self.needs_filling_in and self.evidence != "ready":
            raise ValueError("all feedback but whole labels needs the ready model to fill it in; leave out --evidence")
        if self.partial and self.embeddings.loss == "labels":
            raise ValueError("embeddings.loss labels needs complete labels; leave out that or --partial")
        if (self.views or 1) > 1 and self.evidence != "ready":
            raise ValueError("only the ready network reads several views; leave out --views or --evidence")
        if self.colour is not None and not any(self.colour):
            raise ValueError("colour needs a weight that is not 0")
        if self.objects == "any" and self.evidence == "filters":
            raise ValueError("filters need objects that are bright, dark or tiled; give another --objects")
        if self.embeddings.use == "critic" and (self.algorithm == "actor" or self.learner.explorers):
            raise ValueError("embeddings.use 'critic' needs an algorithm with a critic, and no explorer threads")
        if self.pixel_um is not None or not self.in_micrometres:
            if (high := self.diameter_px[1]) < 3:
                raise ValueError(f"objects of at most {high:.3g} pixels have no outline to find; check diameter's unit")
            check_rules(self.rules, self.shape, self.diameter_px, self.ndim)
        return self

    @property
    def tuning(self) -> Tuning:
        """The learner's settings whose defaults depend on other settings."""
        warm = self.evidence != "filters" or self.labels is not None or self.init is not None
        return self.learner.tuning(self.algorithm or "sac", warm=warm)

    @property
    def has_feedback(self) -> bool:
        return self.labels is not None or self.needs_filling_in

    @property
    def needs_filling_in(self) -> bool:
        """Whether some feedback says less than whole labels do."""
        return bool(self.points or self.counts or self.rejected or (self.partial and self.labels))

    @property
    def has_ready_policy(self) -> bool:
        """Whether the edge policy can start from the ready model's."""
        usual = PolicySettings()
        has_its_sizes = (self.policy.width, self.policy.depth) == (usual.width, usual.depth)
        return self.evidence == "ready" and has_its_sizes and self.embeddings.use == "none"

    @classmethod
    def _yielding_to(cls, values: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
        """Undo `completed` where an override changes what the defaults depend on."""

        def changes(*names: str) -> bool:
            return any(overrides.get(name, values.get(name)) != values.get(name) for name in names)

        shape, algorithm, rules, learner = (values.get(key, "") for key in ("shape", "algorithm", "rules", "learner"))
        if changes("shape", "objects") and shape in get_args(Shape) and isinstance(rules, list):
            usual = with_defaults((), shape, tiled=values.get("objects") == "tiled")
            dumped = [rule.model_dump(mode="json", exclude_none=True) for rule in usual]
            values = values | {"rules": [rule for rule in rules if rule not in dumped]}
        if changes("evidence") and values.get("evidence") == "ready" and isinstance(values.get("network"), dict):
            values = values | {"network": {key: value for key, value in values["network"].items() if key != "widths"}}
        if changes("algorithm", "evidence") and algorithm in get_args(Algorithm) and isinstance(learner, dict):
            warm = values.get("evidence") != "filters" or "labels" in values or "init" in values
            tuning = LearnerSettings().tuning(algorithm, warm=warm)._asdict()
            values = values | {"learner": {key: value for key, value in learner.items() if tuning.get(key) != value}}
        return values

    def completed(self) -> Self:
        """Spell out the defaults that depend on other settings, so that a stored run keeps them."""
        rules = with_defaults(self.rules, self.shape, tiled=self.objects == "tiled")
        # The ready edge policy gains nothing from the default rules.
        if self.algorithm is None and self.learner == LearnerSettings() and self.has_ready_policy:
            return self.replace(rules=rules)
        learner = self.learner.replace(**self.tuning._asdict())
        return self.replace(rules=rules, algorithm=self.algorithm or "sac", learner=learner)


def working_pixel(config: SegmentConfig) -> float:
    """Give the side of a working pixel, in the run's pixels."""
    # Voxels cost more than pixels, and average more noise. Rods and walls are thin.
    diameter = 22.0 if config.ndim != 3 else 16.0 if config.objects == "tiled" else 11.0
    diameter *= 1.35 if config.shape == "rod" else 1
    pixel = float(np.sqrt(np.prod(config.diameter_px))) / diameter
    # Near 1, resampling would cost more sharpness than it saves time. Beyond threefold, enlarging shows nothing new.
    return 1.0 if 0.85 < pixel < 1.25 else max(pixel, 1 / 3)
