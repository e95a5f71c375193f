"""The choice of the device to compute on."""

import torch

from rulesight.errors import ConfigError


def pick_device(name: str) -> torch.device:
    """Return the device of this name. For "auto", that is the first of cuda, mps and cpu that this machine has."""
    if name == "cpu":
        return torch.device("cpu")
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if name == "auto":
        return torch.device(next(kind for kind in present if present[kind]))
    if name not in present:
        raise ConfigError(f"Unknown device {name!r}. Choose auto, cpu, cuda or mps.")
    if not present[name]:
        raise ConfigError(f"The device {name!r} is not available to this installation of torch. Use --device cpu.")
    return torch.device(name)
