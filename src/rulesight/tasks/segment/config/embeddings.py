"""The settings of pixel embeddings."""

from typing import Annotated, Literal

from pydantic import Field

from rulesight.config import Settings
from rulesight.errors import ConfigError

Distance = Literal["cosine", "l2"]
Loss = Literal["contrast", "affinity", "labels"]


class EmbeddingSettings(Settings):
    """A network that gives each pixel a vector. It is trained only if one of these settings is changed."""

    use: Literal["none", "frozen", "critic"] = Field(
        default="none", description="Whether the policy sees the embeddings: not, as warmed up, or trained further."
    )
    loss: Loss | None = Field(
        default=None, description="What the warm-up learns from. Left out, it is labels if given, else contrast."
    )
    distance: Distance = Field(default="cosine", description="How far apart two vectors are.")
    size: int = Field(default=8, ge=2, le=256, description="The length of each vector.")
    widths: tuple[Annotated[int, Field(ge=1, le=1024)], ...] = Field(
        default=(16, 24, 32), min_length=1, max_length=5, description="Channels at each level of the U-Net."
    )
    steps: int = Field(default=120, ge=1, description="Steps of the warm-up. Stacks take half as many.")
    batch: int = Field(default=4, ge=2, le=256, description="Patches per step.")
    rate: float = Field(default=1e-2, gt=0, description="The highest learning rate of the warm-up.")

    @property
    def are_asked_for(self) -> bool:
        return self != EmbeddingSettings()

    def chosen_loss(self, *, has_labels: bool) -> Loss:
        """Give the loss to warm up with, or raise a ConfigError if it needs labels that are missing."""
        if self.loss == "labels" and not has_labels:
            raise ConfigError(
                'embeddings.loss = "labels" needs labelled images. Give --labels, or choose "contrast" or "affinity".'
            )
        return self.loss or ("labels" if has_labels else "contrast")
