"""Trackers store the scalars and pictures of one stage. They never decide what is logged."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

Pictures = Mapping[str, NDArray[np.uint8]]


class Tracker(Protocol):
    def log(self, step: int, scalars: Mapping[str, float], pictures: Pictures) -> None:
        """Store finite scalars, and pictures of shape (H, W, 3)."""

    def close(self) -> None: ...


class JsonLinesTracker:
    """Appends one line for each logged step, and leaves out the pictures."""

    def __init__(self, path: Path, stage: str) -> None:
        self._file = path.open("a", encoding="utf-8", newline="\n", buffering=1)
        self._stage = stage

    def log(self, step: int, scalars: Mapping[str, float], pictures: Pictures) -> None:
        self._file.write(json.dumps({**scalars, "stage": self._stage, "step": step}) + "\n")

    def close(self) -> None:
        self._file.close()


class TensorBoardTracker:
    """Writes event files. TensorBoard hides what earlier files hold from `first_step` on."""

    def __init__(self, folder: Path, first_step: int) -> None:
        from torch.utils.tensorboard import SummaryWriter  # Slow to import, and not every run wants it.

        self._writer = SummaryWriter(str(folder), purge_step=first_step)

    def log(self, step: int, scalars: Mapping[str, float], pictures: Pictures) -> None:
        for name, value in scalars.items():
            self._writer.add_scalar(name, value, step)
        for name, picture in pictures.items():
            self._writer.add_image(name, picture, step, dataformats="HWC")

    def close(self) -> None:
        self._writer.close()
