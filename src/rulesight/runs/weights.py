"""A network's weights in a safetensors file, with a checksum."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from rulesight.atomic import write_atomically
from rulesight.errors import RunError
from rulesight.runs.checksums import checksum, opened, verify


def snapshot(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Copy weights to the CPU: contiguous, unshared, and safe from further training."""
    return {
        name: tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in weights.items()
    }


def write_weights(path: Path, weights: dict[str, Tensor]) -> None:
    weights = snapshot(weights)
    # `save_file` would make the file private, and report a full disk as an error of its own.
    write_atomically(path, safetensors.torch.save(weights, metadata={"sha256": _checksum(weights)}))


def read_weights(path: Path) -> dict[str, Tensor]:
    with opened(path, "pt") as file:
        weights = snapshot({name: file.get_tensor(name) for name in file.offset_keys()})
        verify(file, path, _checksum(weights))
    return weights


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


def _checksum(weights: dict[str, Tensor]) -> str:
    return checksum(
        (name, str(tensor.dtype), tensor.shape, tensor.reshape(-1).view(torch.uint8).numpy().data)
        for name, tensor in sorted(weights.items())
    )


def load_arrays(network: torch.nn.Module, arrays: Mapping[str, Any]) -> None:
    """Give a network weights that were read without torch."""
    network.load_state_dict({name: torch.from_numpy(values) for name, values in arrays.items()})


def arrays_of(network: torch.nn.Module) -> dict[str, Any]:
    """Give a network's weights for use without torch. On the CPU they share its memory."""
    return {name: values.cpu().numpy() for name, values in network.state_dict().items()}
