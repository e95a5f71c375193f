"""The demo: walkers who slow down at a fork, where seven in ten turn left."""

from pathlib import Path
from typing import Any

import numpy as np

from rulesight.io.exchange.tables import write_table
from rulesight.tasks.forecast.config import ForecastConfig

LEFT_SHARE = 0.7
_STEPS, _FORK = 26, 11


def write_walkers(path: Path, count: int, rng: np.random.Generator) -> None:
    steps = np.arange(_STEPS)
    with write_table(path, ["frame", "track", "x", "y"]) as table:
        for track in range(count):
            headings = (1 if rng.random() < LEFT_SHARE else -1) * 0.3 * (steps - _FORK).clip(0, 3)
            speeds = rng.uniform(0.9, 1.1) * (0.5 + 0.06 * abs(steps - _FORK))
            x, y = (speeds * [np.cos(headings), np.sin(headings)]).cumsum(1) + rng.normal(0, 0.01, (2, _STEPS))
            table.add({"frame": steps + 15 * track, "track": track, "x": x, "y": y + rng.normal(0, 0.5)}, _STEPS)


def demo_config(out: Path, count: int = 300, **overrides: Any) -> ForecastConfig:
    """Write tracks to `out`/walkers.csv, and give the settings that train on them in `out`/run."""
    write_walkers(out / "walkers.csv", count, np.random.default_rng(0))
    settings = {"data": [out / "walkers.csv"], "out": out / "run", "modes": 2, "tracks": {"steps": 1000}}
    return ForecastConfig(**settings | overrides)
