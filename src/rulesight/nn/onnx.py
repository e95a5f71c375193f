"""Writing an ONNX graph. The `onnx` package would take a second to import, which is a third of a quick command.

The numbers of the fields are those of onnx.proto.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

_TYPES = {"float32": 1, "uint8": 2, "int8": 3, "int32": 6}
_INT, _STRING, _INTS = 2, 3, 7  # types of attributes

Attribute = int | str | Sequence[int]


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + _varint(number // 128)


def _message(*fields: tuple[int, int | str | bytes]) -> bytes:
    """Encode the fields of a protocol buffer. Numbers must not be negative."""
    parts = []
    for number, value in fields:
        content = value.encode() if isinstance(value, str) else value
        if isinstance(content, int):
            parts += [_varint(8 * number), _varint(content)]
        else:
            parts += [_varint(8 * number + 2), _varint(len(content)), content]
    return b"".join(parts)


def _attribute(name: str, value: Attribute) -> bytes:
    if isinstance(value, int):
        return _message((1, name), (20, _INT), (3, value))
    if isinstance(value, str):
        return _message((1, name), (20, _STRING), (4, value))
    return _message((1, name), (20, _INTS), *((8, each) for each in value))


def _images(name: str, channels: int) -> bytes:
    """Describe a batch of float images of any size."""
    shape = _message((1, b""), (1, _message((1, channels))), (1, b""), (1, b""))
    return _message((1, name), (2, _message((1, _message((1, _TYPES["float32"]), (2, shape))))))


class OnnxGraph:
    """A graph from the images `INPUT` to those of its last node."""

    INPUT = "input"

    def __init__(self) -> None:
        self._nodes: list[bytes] = []
        self._constants: list[bytes] = []

    def add(self, operator: str, *inputs: str | NDArray[Any] | np.generic, **attributes: Attribute) -> str:
        """Add a node, whose inputs are outputs of others or constants, and give the name of its output."""
        names = [each if isinstance(each, str) else self._constant(np.asarray(each)) for each in inputs]
        domain, _, operator = operator.rpartition(".")
        described = [(5, _attribute(name, value)) for name, value in attributes.items()]
        output = f"node{len(self._nodes)}"
        self._nodes.append(
            _message(*((1, name) for name in names), (2, output), (4, operator), (7, domain), *described)
        )
        return output

    def _constant(self, values: NDArray[Any]) -> str:
        name, sides = f"constant{len(self._constants)}", [(1, side) for side in values.shape]
        self._constants.append(_message(*sides, (2, _TYPES[values.dtype.name]), (8, name), (9, values.tobytes())))
        return name

    def model(self, input_channels: int, output_channels: int) -> bytes:
        graph = _message(
            *((1, node) for node in self._nodes),
            (2, "network"),
            *((5, constant) for constant in self._constants),
            (11, _images(self.INPUT, input_channels)),
            (12, _images(f"node{len(self._nodes) - 1}", output_channels)),
        )
        operator_sets = _message((1, ""), (2, 17)), _message((1, "com.microsoft"), (2, 1))
        return _message((1, 8), (7, graph), *((8, each) for each in operator_sets))
