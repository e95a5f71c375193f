"""Which changes of settings forbid resuming a run."""

from pathlib import Path
from typing import Any

from rulesight.config import Settings

FREE_KEYS = frozenset({"device", "threads", "tensorboard", "wandb", "histograms", "steps"})


def changed_settings(stored: Settings, current: Settings) -> list[str]:
    """Describe each setting that differs and would alter the model, as in `seed (was 0, now 1)`."""
    old, new = _flatten(stored.model_dump()), _flatten(current.model_dump())
    return [
        f"{key} (was {old.get(key)}, now {new.get(key)})"
        for key in {**old, **new}
        if old.get(key) != new.get(key)
        and key.rpartition(".")[2] not in FREE_KEYS
        # Runs and data may move: the fingerprint tells whether the data is the same.
        and not (_is_location(old.get(key)) and _is_location(new.get(key)))
    ]


def _flatten(table: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in table.items():
        if isinstance(value, dict):
            flat |= _flatten(value, f"{prefix}{key}.")
        elif isinstance(value, tuple) and any(isinstance(item, dict) for item in value):
            flat |= _flatten({f"{key}[{index}]": item for index, item in enumerate(value)}, prefix)
        else:
            flat[prefix + key] = value
    return flat


def _is_location(value: Any) -> bool:
    return isinstance(value, Path) or (isinstance(value, tuple) and any(isinstance(item, Path) for item in value))
