"""The one training loop. Names load on first use, so that prediction can import `processes` without Fabric."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rulesight.training.engine import Engine
    from rulesight.training.learner import Learner, Stage, StageResult, Validation
    from rulesight.training.runtime import Runtime

__all__ = ["Engine", "Learner", "Runtime", "Stage", "StageResult", "Validation"]

_MODULES = {name: name.lower() for name in __all__} | dict.fromkeys(("Stage", "StageResult", "Validation"), "learner")


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
