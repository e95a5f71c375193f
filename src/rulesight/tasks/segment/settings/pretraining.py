"""The settings of `segment pretrain`."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from rulesight.config import Bare, Settings, TrainConfig

SHIPPED = Path(__file__).parents[1] / "model" / "ready.safetensors"


class ReadyNetworkSettings(Settings):
    """The network that finds foreground and boundaries."""

    steps: int = Field(
        default=30_000, ge=0, description="Training steps. With 0, only the policies and the rater learn."
    )
    batch: int = Field(default=16, ge=2, le=1024, description="Images per step.")
    real_share: float = Field(default=0.4, ge=0, lt=1, description="The share of them that is cut from --kinds.")
    rate: float = Field(default=3e-3, gt=0, description="The highest learning rate.")
    widths: tuple[Annotated[int, Field(ge=1, le=1024)], ...] = Field(
        default=(24, 48, 96, 128, 160), min_length=1, max_length=5, description="Channels at each level of the U-Net."
    )


class ReadyPolicySettings(Settings):
    """The edge policy, which joins superpixels, the rater of whole objects, and the object policy."""

    steps: int = Field(
        default=6000,
        ge=0,
        description="Training steps of the edge policy and the rater. With 0, only the U-Net learns.",
    )
    images: int = Field(default=4000, ge=8, le=200_000, description="Images whose graphs they learn from.")
    rate: float = Field(default=3e-3, gt=0, description="The highest learning rate of those two.")
    object_steps: int = Field(default=3000, ge=1, description="Steps of reinforcement learning for the object policy.")
    object_rate: float = Field(default=2e-3, gt=0, description="Its highest learning rate.")


class PretrainConfig(TrainConfig):
    """Build a ready model from synthetic images, and from any labelled kinds of real image."""

    task = "segment pretrain"

    init: Annotated[Path | None, Bare(SHIPPED)] = Field(
        default=None, description="An earlier pretraining to go on from. Without a path, the model that is shipped."
    )
    kinds: tuple[Path, ...] = Field(
        default=(), description="Folders with images/, labels/ and a kind.json to learn from too, or folders of those."
    )
    network: ReadyNetworkSettings = ReadyNetworkSettings()
    policy: ReadyPolicySettings = ReadyPolicySettings()
