"""The resume state of one stage."""

import io
import pickle
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from rulesight.atomic import write_atomically
from rulesight.errors import RunError


@dataclass
class Checkpoint:
    """The last state and the best weights of a stage. They share one file, so that no kill can set them at odds.

    Attributes:
        step: The steps done.
        validated_step: The step of the latest validation.
        stale: The validations since the best one.
        unlogged: The scalars of the steps since the latest logged row.
        replays: What the processes after the main one have under their learner's "replay". All else is equal.
    """

    step: int = 0
    validated_step: int | None = None
    stale: int = 0
    unlogged: dict[str, list[float]] = field(default_factory=dict)
    learner: dict[str, Any] = field(default_factory=dict)
    replays: list[Any] = field(default_factory=list)
    best_step: int | None = None
    best_score: float = float("-inf")
    best_weights: dict[str, Tensor] = field(default_factory=dict)

    def write(self, path: Path) -> None:
        # Writing to a file itself, torch reports a full disk as an obscure RuntimeError.
        buffer = io.BytesIO()
        torch.save(vars(self), buffer)
        write_atomically(path, buffer.getvalue())

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            with zipfile.ZipFile(path) as archive:
                if archive.testzip() is not None:  # torch does not verify the checksums that it wrote.
                    raise zipfile.BadZipFile
            return cls(**torch.load(path, map_location="cpu", weights_only=True))
        except OSError as error:
            raise RunError(f"Cannot read {path}: {error.strerror}.") from None
        except (zipfile.BadZipFile, pickle.UnpicklingError, RuntimeError, EOFError, ValueError, TypeError) as error:
            raise RunError(f"{path} is damaged. Delete it to train this stage again.") from error
