"""A network's weights in torch, and their way to and from the arrays that a run stores."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from rulesight.errors import RunError
from rulesight.runs.arrays import write_arrays


def snapshot(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Copy weights to the CPU: contiguous, unshared, and safe from further training."""
    return {
        name: tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in weights.items()
    }


def write_weights(path: Path, weights: dict[str, Tensor]) -> None:
    write_arrays(path, {name: tensor.numpy() for name, tensor in snapshot(weights).items()})


def tensors_of(arrays: Mapping[str, Any]) -> dict[str, Tensor]:
    return {name: torch.from_numpy(values) for name, values in arrays.items()}


def as_tensor(value: Any) -> Tensor:
    """Pack plain values as JSON, so that they lie with the weights that they describe, under the same checksum."""
    return torch.frombuffer(bytearray(json.dumps(value, sort_keys=True).encode()), dtype=torch.uint8)


def from_tensor(tensor: Tensor) -> Any:
    return json.loads(tensor.numpy().tobytes())


def prefixed(prefix: str, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {f"{prefix}.{name}": tensor for name, tensor in weights.items()}


def below(prefix: str, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Undo `prefixed`."""
    return {name.removeprefix(f"{prefix}."): weights[name] for name in weights if name.startswith(f"{prefix}.")}


@contextmanager
def restoring(folder: Path) -> Iterator[None]:
    """Build networks for a run's weights, without using up the caller's random numbers."""
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    except (RuntimeError, KeyError, ValueError, TypeError) as error:
        raise RunError(f"The weights in {folder} do not fit its config.toml. Restore that file.") from error


def load_arrays(network: torch.nn.Module, arrays: Mapping[str, Any]) -> None:
    """Give a network weights that were read without torch."""
    network.load_state_dict(tensors_of(arrays))


def arrays_of(network: torch.nn.Module) -> dict[str, Any]:
    """Give a network's weights for use without torch. On the CPU they share its memory."""
    return {name: values.cpu().numpy() for name, values in network.state_dict().items()}
