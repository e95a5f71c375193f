"""Weights in a safetensors file. The format itself does not notice changed bytes, so we add a checksum."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from rulesight.atomic import write_atomically
from rulesight.errors import RunError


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
    damaged = f"{path} is damaged. Copy it again, or repeat the training command with --resume to rewrite it."
    try:
        with safe_open(path, framework="pt") as file:
            stored = (file.metadata() or {}).get("sha256")
            weights = snapshot({name: file.get_tensor(name) for name in file.offset_keys()})
    except OSError as error:
        raise RunError(f"Cannot read {path}: {error.strerror or error}.") from None
    except SafetensorError:
        raise RunError(damaged) from None
    if stored != _checksum(weights):
        raise RunError(damaged)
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
    digest = hashlib.sha256()
    for name, tensor in sorted(weights.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}\n".encode())
        digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
