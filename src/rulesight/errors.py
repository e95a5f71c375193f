"""The errors that a user can cause and mend. Each message is one line that names the cause and the remedy."""

import re

# torch, ONNX Runtime, OpenCV and the system raise general errors, which only their words tell from others.
_NO_MEMORY = re.compile(
    "out of memory|(not enough|insufficient) memory|(can't|cannot|failed to) allocate memory|bad.alloc", re.IGNORECASE
)


class RulesightError(Exception):
    """The base of every error that rulesight raises on purpose."""


class ConfigError(RulesightError):
    """A setting is unknown, missing, out of range or at odds with another."""


class InputError(RulesightError):
    """An input file, folder or array cannot be used."""


class RunError(RulesightError):
    """A run folder or an output folder cannot be read, written or resumed."""


def is_out_of_memory(error: Exception) -> bool:
    is_foreign = not isinstance(error, RulesightError)
    return isinstance(error, MemoryError) or (is_foreign and _NO_MEMORY.search(str(error)) is not None)
