"""All that is known of earlier formats: pure functions from what a run stored to what today's code reads.

They run in memory on every read, and never write to the user's folder. They go by the names and shapes of the weights,
not by the format's number, because `--init` could carry an old network into a run of a later format. Three networks
fit no migration, and lie in the `retired.py` of enhance, locate and forecast.
"""

import json
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]
Table = dict[str, Any]


def migrated_weights(task: str, weights: Arrays, settings: Table | None = None) -> Arrays:
    if task == "forecast" and settings and not _has(weights, "fan"):
        weights = weights | _even_fan(settings["modes"])
    for migration in _OF_WEIGHTS.get(task, ()):
        weights = weights | migration(weights)
    return weights


def migrated_settings(task: str, format_version: int, stages: Sequence[str], settings: Table) -> Table:
    """Make the settings alone say which of the `stages` a run had, as today's do."""
    if task != "segment" or format_version >= 5:
        return settings
    if settings.get("evidence") == "ready" and "rewards" not in stages:  # They only spelled out the defaults.
        settings = {name: value for name, value in settings.items() if name not in ("algorithm", "learner")}
    if "embeddings" in stages:  # In format 1, every run had this stage.
        loss = "labels" if "labels" in settings else "contrast"
        settings = settings | {"embeddings": {"loss": loss} | settings.get("embeddings", {})}
    return settings


def _has(weights: Arrays, network: str) -> bool:
    return any(name.startswith(f"{network}.") for name in weights)


def _packed(value: Any) -> NDArray[np.uint8]:
    return np.frombuffer(bytearray(json.dumps(value).encode()), np.uint8)


def _padded(values: NDArray[Any], *shape: int, fill: float = 0) -> NDArray[Any]:
    return np.pad(values, [(0, new - old) for old, new in zip(values.shape, shape, strict=True)], constant_values=fill)


def _idle_object_policy(weights: Arrays) -> Arrays:
    """Format 2 has a rater alone. Last layers of zeros leave all to it, and random ones before them can still learn."""
    if not _has(weights, "rater") or _has(weights, "object_policy"):
        return {}
    rng, n_keep = np.random.default_rng(0), weights["rater.0.weight"].shape[1] + 2
    added = {}
    for name, n_features in ("join", 3 * n_keep + 13), ("keep", n_keep):
        for layer, shape, spread in (0, (64, n_features), 0.05), (2, (64, 64), 0.05), (4, (1, 64), 0):
            added[f"object_policy.{name}.{layer}.weight"] = rng.normal(0, spread, shape).astype(np.float32)
            added[f"object_policy.{name}.{layer}.bias"] = np.zeros(shape[0], np.float32)
    return added


def _told_of_nuclei(weights: Arrays) -> Arrays:
    """Up to format 4, the U-Net was not told of a nuclear stain. A column of zeros ignores that input."""
    name = "evidence.reader.0.weight"
    return {name: _padded(weights[name], len(weights[name]), 11)} if name in weights else {}


def _sure_foreground_only(weights: Arrays) -> Arrays:
    """Up to format 4, no rater had learned to judge foreground with a chance below one half."""
    is_old = _has(weights, "rater") and "rater.faintest" not in weights
    return {"rater.faintest": np.array([0.5], np.float32)} if is_old else {}


def _one_view(weights: Arrays) -> Arrays:
    return {"views": np.array([1])} if _has(weights, "rater") and "views" not in weights else {}


def _channels_of_a_photograph(weights: Arrays) -> Arrays:
    return {} if "channels" in weights else {"channels": _packed({"names": [], "low": [], "high": []})}


def _wider_prompts(weights: Arrays) -> Arrays:
    """The prompts of format 1 read 4 fewer looks of a pixel, through 16 fewer hidden values. Zeros ignore the rest."""
    if not _has(weights, "prompts.classes") or "design" in weights:
        return {}
    wider = {"design": _packed({"n_further": 0, "known": [sum(name.endswith(".votes") for name in weights)]})}
    for name, values in weights.items():
        if name.startswith("prompts.pixel_scale."):
            wider[name] = _padded(values, len(values) + 4, fill=0 if name.endswith(".mean") else 1)
        elif name.startswith("prompts.classes.") and name.endswith(".hidden.weight"):
            wider[name] = _padded(values, len(values) + 16, values.shape[1] + 4)
        elif name.startswith("prompts.classes.") and name.endswith((".hidden.bias", ".votes")):
            wider[name] = _padded(values, len(values) + 16)
    return wider


def _even_fan(modes: int) -> Arrays:
    """Format 1 stored no baseline, and none can be tuned without the training data. So spread the guesses evenly."""
    order = np.arange(modes)
    radii, angles = 0.6 * np.sqrt(order / modes), np.pi * (3 - np.sqrt(5)) * order
    changes = np.zeros((modes, 2, 2))
    changes[:, 0] = np.column_stack([radii * np.cos(angles), radii * np.sin(angles)])
    return {"fan.spans": np.ones(modes, np.int64), "fan.changes": changes, "fan.confidences": np.full(modes, 1 / modes)}


_OF_WEIGHTS: dict[str, Sequence[Callable[[Arrays], Arrays]]] = {
    "segment": (_idle_object_policy, _sure_foreground_only, _one_view),
    "segment pretrain": (_idle_object_policy, _sure_foreground_only, _told_of_nuclei),
    "fewshot": (_channels_of_a_photograph, _wider_prompts),
}
