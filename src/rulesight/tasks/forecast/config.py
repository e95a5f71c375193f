"""The settings of `forecast`."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from rulesight.config import Positional, ResultOptions, Settings, TrainConfig

CHOP = 100  # frames of each scene that the Level 5 competition shows
DEBUG_STEPS = 40


class TrackSettings(Settings):
    """The model `tracks`."""

    steps: int = Field(default=2500, ge=1, description="Training steps.")
    batch: int = Field(default=128, ge=1, le=65536, description="Windows per step.")
    rate: float = Field(default=3e-3, gt=0, description="The highest learning rate.")
    width: int = Field(default=192, ge=1, le=4096, description="Hidden units.")
    neighbours: int = Field(default=6, ge=0, le=64, description="The nearest other tracks that the model sees.")
    precedents: int = Field(
        default=10, ge=0, le=64, description="The earlier tracks through the same place that the model sees."
    )


class RasterSettings(Settings):
    """The models `baseline` and `resnet18_gru`."""

    size: int = Field(default=512, ge=32, le=2048, description="The raster's side in pixels.")
    pixel: float = Field(default=0.2, ge=0.01, le=100, description="Metres per pixel.")
    hidden: int = Field(default=2048, ge=1, le=8192, description="Units of each GRU. The baseline has twice as many.")
    epochs: int = Field(default=2, ge=1, description="Passes over the samples.")
    batch: int = Field(default=32, ge=2, le=4096, description="Samples per step.")
    rate: float = Field(default=1e-3, gt=0, description="The first learning rate.")
    decay: float = Field(default=0.99999, gt=0, le=1, description="The factor on the rate after each step.")
    validation_samples: int = Field(default=512, ge=1, description="The most samples that a validation scores.")


class Reading(Settings):
    """How to read tables and stores."""

    columns: tuple[str, str, str, str] | None = Field(
        default=None, description="A table's columns of frame, track, x and y, by name or by number from 1."
    )
    frame_step: float | None = Field(default=None, gt=0, description="A table's frames per step. Left out, inferred.")
    map: Path | None = Field(default=None, description="A store's semantic map, a .pb file.")
    meta: Path | None = Field(default=None, description="The map's meta.json, if not beside it or one folder up.")
    workers: int = Field(default=4, ge=1, le=256, description="Threads that draw a store's rasters.")


class ForecastConfig(TrainConfig, Reading):
    """Learn to predict several futures of each moving agent, with their confidences."""

    task = "forecast"

    data: Positional[tuple[Path, ...]] = Field(min_length=1, description="Tables of tracks, or Level 5 stores.")
    model: Literal["tracks", "baseline", "resnet18_gru"] | None = Field(
        default=None, description="Left out, tracks for tables and baseline for stores."
    )
    history: int | None = Field(
        default=None, ge=1, le=200, description="Positions seen in a table (8), or past frames drawn of a store (20)."
    )
    future: int | None = Field(default=None, ge=1, le=500, description="Steps to predict: 12, or 50 for stores.")
    modes: int | None = Field(default=None, ge=1, le=100, description="Futures to predict: 20, or 3 for stores.")
    backbone: str = Field(default="microsoft/resnet-18", description="For rasters: a ResNet, by name or folder.")
    debug: bool = Field(default=False, description="A trial of 40 steps, on four scenes of a store.")
    tracks: TrackSettings = Field(default=TrackSettings(), description=TrackSettings.__doc__)
    raster: RasterSettings = Field(default=RasterSettings(), description=RasterSettings.__doc__)

    @property
    def sizes(self) -> tuple[int, int, int]:
        """History, future and modes, with the model's usual ones where none is given."""
        history, future, modes = (8, 12, 20) if self.model in (None, "tracks") else (20, 50, 3)
        return self.history or history, self.future or future, self.modes or modes


class PredictOptions(Reading, ResultOptions):
    """What `predict` reads and writes."""

    mask: Path | None = Field(
        default=None, description="An .npz file that marks the agent rows of a store to forecast."
    )


class EvaluateOptions(Reading):
    """What `evaluate` scores."""

    chop: int = Field(default=CHOP, ge=0, description="The frame of each scene to score. With 0, all valid samples.")


class ChopOptions(Settings):
    """Cut a Level 5 store as the competition did, and write its mask and its truth."""

    store: Positional[Path] = Field(description="A Level 5 store.")
    out: Path = Field(description="A new folder for chopped.zarr, mask.npz and truth.csv.")
    frames: int = Field(default=CHOP, ge=1, description="Frames to keep of each scene.")
    future: int = Field(default=50, ge=1, le=500, description="Steps of truth.")


class ScoreOptions(Settings):
    """Score a file of forecasts in the format of the Level 5 competition."""

    truth: Positional[Path] = Field(description="The truth, as `chop` writes it.")
    submission: Positional[Path] = Field(description="The forecasts, as `predict` writes them.")
