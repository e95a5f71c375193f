"""The settings of `segment`."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, field_validator

from rulesight.config import FileOnly, Positional, Settings, TrainConfig
from rulesight.tasks.segment import rules as library

AnyRule = Annotated[library.Size | library.Ellipse | library.Support, Field(discriminator="kind")]


class EvidenceSettings(Settings):
    """The network that finds foreground and boundaries, and the drawn scenes that teach it."""

    steps: int = Field(default=4000, ge=1, description="Training steps.")
    scenes: int = Field(default=6000, ge=8, le=50_000, description="How many scenes to draw.")
    batch: int = Field(default=8, ge=2, le=256, description="Scenes per step.")
    rate: float = Field(default=6e-3, gt=0, description="The highest learning rate.")
    widths: tuple[Annotated[int, Field(ge=1, le=1024)], ...] = Field(
        default=(16, 32, 64, 64), min_length=1, max_length=5, description="Channels at each level of the U-Net."
    )


class PolicySettings(Settings):
    """The graph network that decides which superpixels belong together, and its warm start on drawn scenes."""

    width: int = Field(default=48, ge=4, le=2048, description="The width of the graph networks.")
    depth: int = Field(default=1, ge=1, le=3, description="Rounds of messages between superpixels.")
    steps: int = Field(default=800, ge=1, description="Steps of the warm start.")
    scenes: int = Field(default=1600, ge=8, le=50_000, description="How many scenes to draw for the warm start.")
    rate: float = Field(default=3e-3, gt=0, description="The highest learning rate of the warm start.")


class LearnerSettings(Settings):
    """Reinforcement learning from rule rewards on the user's images."""

    steps: int = Field(default=400, ge=1, description="Training steps.")
    samples: int = Field(default=8, ge=2, le=256, description="Partitions tried per graph and step.")
    subgraph_sizes: tuple[Annotated[int, Field(ge=1)], ...] = Field(
        default=(6, 12, 32, 128), min_length=1, description="Edges per sub-graph, with one critic head for each size."
    )
    actor_rate: float = Field(default=5e-4, gt=0, description="The actor's learning rate.")
    critic_rate: float = Field(default=3e-3, gt=0, description="The critic's learning rate.")
    anchor: float = Field(default=0.01, ge=0, description="The penalty on moving a logit from where it started.")
    random_share: float = Field(default=0.15, ge=0, le=1, description="The share of actions tried at random.")
    temperature: float = Field(default=0.005, gt=0, description="The first weight of the entropy bonus.")
    target_rate: float = Field(default=0.1, gt=0, le=1, description="How fast the target critic follows.")
    replay: int = Field(default=100, ge=1, le=10_000, description="How many steps' experience is kept.")


class SegmentConfig(TrainConfig):
    """Learn to outline objects from a description of them, without labels."""

    task = "segment"

    images: Positional[tuple[Path, ...]] = Field(min_length=1, description="Image files, or folders of them.")
    diameter: tuple[float, float] = Field(
        description="The smallest and largest diameter in pixels: that of a circle of the object's area."
    )
    rules: FileOnly[tuple[AnyRule, ...]] = Field(default=(), description="Rules that add to or replace the defaults.")
    evidence: EvidenceSettings = EvidenceSettings()
    policy: PolicySettings = PolicySettings()
    learner: LearnerSettings = LearnerSettings()

    @field_validator("images", mode="before")
    @classmethod
    def _one_path_is_enough(cls, value: Any) -> Any:
        return (value,) if isinstance(value, str | Path) else value

    @field_validator("diameter")
    @classmethod
    def _ordered_and_positive(cls, value: tuple[float, float]) -> tuple[float, float]:
        low, high = value
        if min(value) <= 0:
            raise ValueError(f"diameters must be positive, not {low:g} and {high:g}")
        if low > high:
            raise ValueError(f"the range is reversed; give the smaller diameter first: {high:g} {low:g}")
        if high < 3:
            raise ValueError(f"objects of at most {high:g} pixels have no outline to find; give the range in pixels")
        return value

    def with_default_rules(self) -> Self:
        """Add each default rule whose kind is not given."""
        given = {rule.kind for rule in self.rules}
        defaults = (library.Size(), library.Ellipse(), library.Support())
        return self.replace(rules=(*(rule for rule in defaults if rule.kind not in given), *self.rules))
