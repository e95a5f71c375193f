"""Vision models that learn from rules, rewards and a few examples. Names load on first use."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from rulesight.errors import ConfigError, InputError, RulesightError, RunError

if TYPE_CHECKING:
    from rulesight import rules
    from rulesight.api import Run, compare, find, load, measure, train
    from rulesight.tasks.enhance.config import EnhanceConfig
    from rulesight.tasks.fewshot.config import FewshotConfig
    from rulesight.tasks.forecast.config import ForecastConfig
    from rulesight.tasks.locate.config import LocateConfig
    from rulesight.tasks.segment.settings import SegmentConfig
    from rulesight.training.progress import watch

# On its import, ONNX Runtime would store an ID of the device and queue an event for upload. Its own switch comes later.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

__version__ = "0.2.0"

__all__ = [
    "ConfigError",
    "EnhanceConfig",
    "FewshotConfig",
    "ForecastConfig",
    "InputError",
    "LocateConfig",
    "RulesightError",
    "Run",
    "RunError",
    "SegmentConfig",
    "__version__",
    "compare",
    "find",
    "load",
    "measure",
    "rules",
    "train",
    "watch",
]

_MODULES = dict.fromkeys(["Run", "compare", "find", "load", "measure", "train"], "api") | {"watch": "training.progress"}
_MODULES |= {name: f"tasks.{name.removesuffix('Config').lower()}.config" for name in __all__ if name.endswith("Config")}
_MODULES["SegmentConfig"] = "tasks.segment.settings"


def __getattr__(name: str) -> Any:
    if name == "rules":
        return import_module(f"{__name__}.rules")
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
