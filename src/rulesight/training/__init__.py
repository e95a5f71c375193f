"""The one training loop. Names load on first use, so that prediction can import `devices` without Fabric."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rulesight.training.engine import Engine
    from rulesight.training.learner import Learner, Validation
    from rulesight.training.runtime import Runtime
    from rulesight.training.stage import Stage, StageResult

__all__ = ["Engine", "Learner", "Runtime", "Stage", "StageResult", "Validation"]

_MODULES = {name: name.lower() for name in __all__} | {"StageResult": "stage", "Validation": "learner"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
