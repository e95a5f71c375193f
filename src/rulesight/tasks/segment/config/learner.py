"""The settings of reinforcement learning."""

from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from rulesight.config import Settings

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
