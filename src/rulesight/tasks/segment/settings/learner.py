"""The settings of reinforcement learning, and of pixel embeddings."""

from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from rulesight.config import Settings
from rulesight.errors import ConfigError

Algorithm = Literal["sac", "a2c", "object-sac", "actor"]
Share = Annotated[float, Field(ge=0, le=1)]


class Tuning(NamedTuple):
    """The settings whose defaults depend on the algorithm, and on whether the policy has learned anything before."""

    steps: int
    actor_rate: float
    anchor: float
    entropy: float
    replay: int


_DEFAULTS: dict[tuple[Algorithm, bool], Tuning] = {
    # After a warm start
    ("sac", True): Tuning(400, 5e-4, 0.03, 0.05, 100),
    ("a2c", True): Tuning(400, 5e-4, 0.03, 1.0, 100),
    ("object-sac", True): Tuning(400, 5e-4, 0.03, 0.05, 100),
    ("actor", True): Tuning(400, 5e-4, 0.03, 1.5, 4),
    # From random weights
    ("sac", False): Tuning(600, 1e-3, 0.002, 0.05, 100),
    ("a2c", False): Tuning(600, 1e-3, 0.002, 1.0, 100),
    ("object-sac", False): Tuning(600, 1e-3, 0.002, 0.05, 100),
    ("actor", False): Tuning(600, 1e-3, 0.002, 1.5, 4),
}


class LearnerSettings(Settings):
    """Reinforcement learning on the user's images. Settings that show no default take the algorithm's."""

    steps: int | None = Field(default=None, ge=1, description="Training steps.")
    actor_rate: float | None = Field(default=None, gt=0, description="The actor's learning rate.")
    anchor: float | None = Field(default=None, ge=0, description="The penalty on moving a logit from where it started.")
    entropy: float | None = Field(default=None, description="The entropy per edge to aim for at full reward.")
    replay: int | None = Field(default=None, ge=1, le=10_000, description="How many steps' experience is kept.")
    samples: int = Field(default=8, ge=2, le=256, description="Partitions tried per graph and step.")
    subgraph_sizes: tuple[Annotated[int, Field(ge=1)], ...] = Field(
        default=(6, 12, 32, 128), min_length=1, description="Edges per sub-graph, with one critic head for each size."
    )
    critic_rate: float = Field(default=3e-3, gt=0, description="The critic's learning rate.")
    random_share: Share = Field(default=0.15, description="The share of actions tried at random.")
    temperature: float = Field(default=0.005, gt=0, description="The first weight of the entropy bonus.")
    target_rate: float = Field(default=0.1, gt=0, le=1, description="How fast the target critic follows.")
    side_loss: float = Field(default=0.0, ge=0, description="The penalty on an edge's two directions disagreeing.")
    patience: int = Field(
        default=400,
        ge=1,
        description="Steps without progress after which a learning rate drops; at most half the stage.",
    )
    rate_drop: float = Field(default=0.3, gt=0, le=1, description="The factor by which it then drops.")
    dice_share: tuple[Share, Share] = Field(
        default=(1.0, 0.5), description="The labels' share in the reward of labelled edges, at the start and the end."
    )
    explorers: int = Field(default=0, ge=0, le=64, description="Threads that explore while the networks learn.")

    def tuning(self, algorithm: Algorithm, *, warm: bool) -> Tuning:
        """Fill in the algorithm's defaults, for a policy that is `warm` from earlier training or else random."""
        return _DEFAULTS[algorithm, warm]._replace(**self.model_dump(include=set(Tuning._fields), exclude_none=True))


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
