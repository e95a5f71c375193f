"""The weights of a ready model, and those of the plain U-Net that they give for one description. No torch."""

import hashlib
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rulesight.errors import RunError
from rulesight.runs.arrays import read_arrays
from rulesight.runs.folder import MODEL, RunFolder, is_model_file
from rulesight.runs.migrations import migrated_weights
from rulesight.tasks.segment.arrays.native import logistic
from rulesight.tasks.segment.settings import Description
from rulesight.tasks.segment.settings.pretraining import SHIPPED, PretrainConfig

NETWORKS = "evidence", "actor", "rater", "object_policy"

Arrays = dict[str, NDArray[Any]]


def _below(prefix: str, arrays: Arrays) -> Arrays:
    return {name.removeprefix(prefix): values for name, values in arrays.items() if name.startswith(prefix)}


@dataclass(frozen=True)
class ReadyWeights:
    network: Arrays  # of a ReadyNetwork
    policy: Arrays  # of an Actor
    rater: Arrays  # of a Rater
    object_policy: Arrays  # of an ObjectPolicy
    ranges: NDArray[np.float32]  # see `ReadyNetwork.output_ranges`

    @cached_property
    def widths(self) -> tuple[int, ...]:
        names = takewhile(self.network.__contains__, (f"unet.down.{level}.0.weight" for level in count()))
        return tuple(len(self.network[name]) for name in names)

    @cached_property
    def digest(self) -> str:
        arrays = *self.network.values(), *self.policy.values(), *self.rater.values(), self.ranges
        arrays += tuple(self.object_policy.values())
        return hashlib.sha256(b"".join(each.tobytes() for each in arrays)).hexdigest()

    def specialised(self, description: Description) -> Arrays:
        """Give the weights of a plain UNet, with the description's tuning folded into its norm layers."""
        reader, unet, levels = _below("reader.", self.network), _below("unet.", self.network), range(len(self.widths))
        hidden = reader["0.weight"] @ description.for_network() + reader["0.bias"]
        tunings = reader["2.weight"] @ (hidden * logistic(hidden)) + reader["2.bias"]
        blocks = "stem", *(f"down.{level}" for level in levels), *(f"up.{level}" for level in reversed(levels[:-1]))
        for norm in (f"{block}.{layer}" for block in blocks for layer in (1, 4) if f"{block}.{layer}.bias" in unet):
            width = len(unet[f"{norm}.bias"])
            scale, shift, tunings = np.split(tunings, [width, 2 * width])
            unet[f"{norm}.weight"] = unet[f"{norm}.weight"] * (1 + scale)
            unet[f"{norm}.bias"] = unet[f"{norm}.bias"] * (1 + scale) + shift
        return unet


def is_ready_model(path: Path) -> bool:
    """Tell whether a path names a ready model, and not a run of `train`."""
    is_bare = path.suffix == ".safetensors" and not is_model_file(path)
    return is_bare or RunFolder(path).info.task == PretrainConfig.task


def read_ready(path: Path | None = None) -> ReadyWeights:
    """Read the run folder of a pretraining, or its weights file. Without a path, read the shipped model."""
    if path is None:
        return _shipped()
    if not is_ready_model(path):
        raise RunError(f"{path} is no run of `segment pretrain`. To use a run of `train`, give it to `predict`.")
    file = path if path.suffix == ".safetensors" else RunFolder(path).finished_model()
    arrays = migrated_weights(PretrainConfig.task, read_arrays(file))
    arrays = {name: each.astype(np.float32) if each.dtype.kind == "f" else each for name, each in arrays.items()}
    if "ranges" not in arrays:
        raise RunError(f"{path} is no ready model. Give a run of `segment pretrain`, or its {MODEL}.")
    network, actor, rater, on_objects = (_below(f"{name}.", arrays) for name in NETWORKS)
    return ReadyWeights(network, actor, rater, on_objects, arrays["ranges"])


@lru_cache(maxsize=1)
def _shipped() -> ReadyWeights:
    return read_ready(SHIPPED)
