"""Trackers store the scalars, pictures and histograms of one stage. They never decide what is logged."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from rulesight.config import TrainConfig
from rulesight.errors import ConfigError


@dataclass(frozen=True)
class Record:
    """What is logged at one step. All numbers are finite, and pictures have the shape (H, W, 3)."""

    step: int
    scalars: Mapping[str, float]
    pictures: Mapping[str, NDArray[np.uint8]]
    histograms: Mapping[str, NDArray[np.float32]]  # the values to count


class Tracker(Protocol):
    def log(self, record: Record) -> None: ...

    def close(self) -> None: ...


class JsonLinesTracker:
    """Appends one line of scalars for each logged step."""

    def __init__(self, path: Path, stage: str) -> None:
        self._file = path.open("a", encoding="utf-8", newline="\n", buffering=1)
        self._stage = stage

    def log(self, record: Record) -> None:
        self._file.write(json.dumps({**record.scalars, "stage": self._stage, "step": record.step}) + "\n")

    def close(self) -> None:
        self._file.close()


class TensorBoardTracker:
    """Writes event files. TensorBoard hides what earlier files hold from `first_step` on."""

    def __init__(self, folder: Path, first_step: int) -> None:
        from torch.utils.tensorboard import SummaryWriter  # Slow to import, and not every run wants it.

        self._writer = SummaryWriter(str(folder), purge_step=first_step)

    def log(self, record: Record) -> None:
        for name, value in record.scalars.items():
            self._writer.add_scalar(name, value, record.step)
        for name, picture in record.pictures.items():
            self._writer.add_image(name, picture, record.step, dataformats="HWC")
        for name, values in record.histograms.items():
            self._writer.add_histogram(name, values, record.step)

    def close(self) -> None:
        self._writer.close()


@contextmanager
def wandb_run(config: TrainConfig) -> Iterator[Any]:
    """Open the Weights & Biases run that all stages share. A resume is a new run in the same group."""
    import wandb

    name = config.out.resolve().name
    try:
        run = wandb.init(
            project=config.wandb,
            name=name,
            group=name,
            job_type=config.task,
            dir=config.out,
            config=config.model_dump(mode="json"),
            reinit="create_new",
            settings=wandb.Settings(console="off", quiet=True),  # It would capture every frame of the progress bar.
        )
    except wandb.Error as error:
        reason = " ".join(str(error).split()).rstrip(".")
        raise ConfigError(f"Cannot use --wandb: {reason}. To log without an account, set WANDB_MODE=offline.") from None
    with run:
        yield run


class WandbTracker:
    """Logs under `STAGE/`, against the stage's own steps."""

    def __init__(self, run: Any, stage: str) -> None:
        self._run, self._stage = run, stage
        run.define_metric(f"{stage}/*", step_metric=f"{stage}/step")

    def log(self, record: Record) -> None:
        import wandb

        values: dict[str, Any] = {**record.scalars, "step": record.step}
        values |= {name: wandb.Image(picture) for name, picture in record.pictures.items()}
        values |= {name: wandb.Histogram(each.astype(np.float64)) for name, each in record.histograms.items()}
        self._run.log({f"{self._stage}/{name}": value for name, value in values.items()})

    def close(self) -> None:
        """The run stays open for the next stage."""
