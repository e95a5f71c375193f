"""The settings of `locate`."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from rulesight.config import Positional, ResultOptions, Settings, TrainConfig

Chance = Annotated[float, Field(ge=0, le=1)]


class Lesson(Settings):
    """A stage of training."""

    steps: int = Field(default=1000, ge=0, description="Training steps. With 0, the stage is left out.")
    rate: float = Field(default=2e-3, gt=0, description="The highest learning rate.")


class QSettings(Lesson):
    """Deep Q-learning of the agent."""

    double: bool = Field(default=True, description="Let the online network choose the action that the target values.")
    discount: float = Field(default=0.9, ge=0, lt=1, description="The weight of the next step's value.")
    episode: int = Field(default=4, ge=1, le=100, description="Moves in an episode, along each branch of its tree.")
    epsilon: tuple[Chance, Chance] | None = Field(
        default=None,
        description="The chance of a random move falls from HI to LO. Left out, 0.05 0.3, or 0.1 1 without imitation.",
    )
    batch: int = Field(default=256, ge=1, le=65536, description="Moves replayed in each update.")
    replay: int = Field(default=20_000, ge=1, le=10**7, description="Moves that the replay holds, at 2 kB each.")
    head_start: int = Field(default=1000, ge=1, description="Moves to collect before the first update.")
    target_every: int = Field(default=100, ge=1, description="Updates between copies to the target network.")


class Sources(Settings):
    """Which images of a data set to read."""

    split: str | None = Field(default=None, description="The list in a VOC folder's ImageSets/Main, such as trainval.")
    image_folder: Path | None = Field(default=None, description="Where a COCO file's images lie, if not beside it.")


class LocateConfig(TrainConfig, Sources):
    """Learn to propose a short ranked list of boxes."""

    task = "locate"

    data: Positional[tuple[Path, ...]] = Field(min_length=1, description="Pascal VOC folders or COCO JSON files.")
    backbone: str = Field(default="facebook/dinov2-small", description="A pretrained DINOv2, by name or folder.")
    levels: int = Field(default=5, ge=2, le=10, description="Levels of the tree, which has 2^levels - 1 boxes.")
    history: int = Field(default=3, ge=0, le=50, description="Past actions that the agent sees.")
    refine: bool = Field(default=True, description="List the boxes that the votes agree on, not the tree's windows.")
    votes: Lesson = Field(
        default=Lesson(steps=1000, rate=4e-3),
        description="The patches' votes, which give the boxes and guide the agent.",
    )
    imitation: Lesson = Field(
        default=Lesson(steps=300, rate=5e-3), description="The agent's start, from a teacher that knows the boxes."
    )
    q: QSettings = Field(default=QSettings(steps=200, rate=3e-4), description=QSettings.__doc__)


class EvaluateOptions(Sources):
    """What `evaluate` scores."""

    boxes: int | None = Field(default=None, ge=1, le=1023, description="Boxes per image. Left out, the whole tree.")


class PredictOptions(EvaluateOptions, ResultOptions):
    """What `predict` writes."""
