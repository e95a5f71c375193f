"""The settings of reinforcement learning."""

from typing import Annotated, Literal

from pydantic import Field

from rulesight.config import Settings

Algorithm = Literal["sac"]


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
