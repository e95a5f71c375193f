"""From a working image to evidence by the ready network, which reads planes. A stack is read along all three axes.

The network runs in ONNX Runtime, which starts in a fraction of the time that importing torch takes. Where the ranges of
its layers are known, all but the first and the last compute in 8-bit integers, about three times as fast as in floats.
"""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import reduce
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rulesight.nn.onnx import OnnxGraph
from rulesight.tasks.segment.arrays.native import logistic
from rulesight.tasks.segment.graph import Evidence
from rulesight.tasks.segment.images.tiles import STRIDE
from rulesight.tasks.segment.model.weights import Arrays
from rulesight.threads import thread_count
from rulesight.tiling import tiles_with_margins

_MOST_PIXELS = 2**21  # in one pass, which bounds the memory
_MARGIN = 3 * STRIDE
_TURNS = (0, 2, 1, 3)
_THINNEST = 10  # slices; from the side, a thinner stack shows no whole object
POWER_OF_VIEWS = 0.4  # for the product of three chances, which alone would shrink every soft edge
FAINTEST = 0.2  # of the foreground in a plane
_NORM_EPSILON = 1e-5  # torch's
_LARGEST_WEIGHT = 63  # with larger ones, x86 processors without VNNI would overflow, and give other labels

Maps = NDArray[np.float32]
Network = Callable[[Maps], Maps]
"""Maps grey or RGB planes (B, 1 or 3, H, W) to foreground, boundary and depth (B, 3, H, W)."""


def read_evidence(network: Network, channels: Maps, *, inverted: bool, tiled: bool, views: int = 1) -> Evidence:
    """Take the channels (1 or 3, *sides) of a working image, which is `inverted` if objects or walls are dark."""
    network, colours = from_views(network, views), 1 - channels if inverted else channels
    if colours.ndim == 3:
        maps = _read_planes(network, colours[None])[0]
    else:
        axes = (1, 2, 3) if colours.shape[1] >= _THINNEST else (1,)
        along = (np.moveaxis(_read_planes(network, np.moveaxis(colours, axis, 0)), 0, axis) for axis in axes)
        maps = next(along)
        # A plane that grazes an object, or passes through its haze, errs alone. So any view can veto.
        for foreground, boundary, depth in along:
            maps[0] *= foreground
            maps[1] += boundary
            np.minimum(maps[2], depth, out=maps[2])
        maps[0] **= POWER_OF_VIEWS if len(axes) > 1 else 1
        maps[1] /= len(axes)
    if tiled:
        maps[0] = 1
    return Evidence(maps[0], maps[1], maps[2], FAINTEST if colours.ndim == 3 else 0.5)


def from_views(network: Network, n_views: int) -> Network:
    """Average a network over turned and mirrored views of its planes. It errs differently in each."""

    def one_view(planes: Maps, number: int) -> Maps:
        turns, step = _TURNS[number % 4], -1 if number >= 4 else 1
        maps = network(np.ascontiguousarray(np.rot90(planes, turns, (2, 3))[..., ::step]))
        return np.rot90(maps[..., ::step], -turns, (2, 3))

    def averaged(planes: Maps) -> Maps:
        return reduce(np.add, (one_view(planes, number) for number in range(n_views))) / np.float32(n_views)

    return averaged if n_views > 1 else network


def _padded(network: Network, planes: Maps) -> Maps:
    height, width = planes.shape[2:]
    padded = np.pad(planes, [(0, 0), (0, 0), (0, -height % STRIDE), (0, -width % STRIDE)], mode="symmetric")
    return network(padded)[..., :height, :width]


def _read_planes(network: Network, planes: Maps) -> Maps:
    sides = planes.shape[2:]
    maps = np.empty((len(planes), 3, *sides), np.float32)
    batch = max(_MOST_PIXELS // 8 // math.prod(sides), 1)
    core = sides if math.prod(sides) <= _MOST_PIXELS else (math.sqrt(_MOST_PIXELS) - 2 * _MARGIN,) * 2
    for tile in tiles_with_margins(sides, core, (_MARGIN, _MARGIN), STRIDE):
        for chosen in (slice(start, start + batch) for start in range(0, len(planes), batch)):
            read = _padded(network, planes[chosen, :, *tile.window])
            maps[chosen, :, *tile.core] = read[:, :, *tile.core_in_window]
    return maps


@dataclass(frozen=True)
class OnnxNetwork:
    """A `Network`, from the weights of a plain U-Net.

    Attributes:
        ranges: The least and the most (R, 2) of each layer's output, in the order in which they are computed.
    """

    unet: Arrays
    ranges: Maps | None = None
    _sessions: dict[tuple[int, int], Any] = field(default_factory=dict)

    def __call__(self, colours: Maps) -> Maps:
        # A session keeps the threads that it began with, and a forked process has none of them.
        if (key := (os.getpid(), thread_count())) not in self._sessions:
            self._sessions[key] = self._new_session()
        (maps,) = self._sessions[key].run(None, {OnnxGraph.INPUT: _inputs(colours)})
        if self.ranges is None:
            np.nan_to_num(maps, copy=False, nan=-1e3, posinf=1e3, neginf=-1e3)
        maps[:, :2] = logistic(maps[:, :2])
        return maps

    def _new_session(self) -> Any:
        import onnxruntime  # Most trainings and dry runs need none.

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = thread_count()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        onnxruntime.disable_telemetry_events()
        translation = _InFloats(self.unet) if self.ranges is None else _InBytes(self.unet, self.ranges)
        return onnxruntime.InferenceSession(translation.model(), options, ["CPUExecutionProvider"])


def _inputs(colours: Maps) -> Maps:
    """Do what `network_inputs` does in torch."""
    colours, inputs = colours.clip(-0.5, 4), np.empty((len(colours), 5, *colours.shape[2:]), np.float32)
    grey = colours[:, 0] if colours.shape[1] == 1 else colours.mean(1)
    inputs[:, :3] = 2 * colours - 1
    for channel, light in (3, grey), (4, 1 - grey):
        inputs[:, channel] = np.log(np.maximum(light, -0.02) + 0.05) * 0.5 + 0.7
    return inputs


class _Node(NamedTuple):
    """The output of a node. If it is in bytes, its values are `scale` times those less `zero`."""

    name: str
    scale: np.float32 = np.float32(1)
    zero: np.uint8 = np.uint8(0)


class _InFloats:
    """Writes down what `nn.unet.UNet` computes, for sides that need no padding."""

    def __init__(self, unet: Arrays) -> None:
        self.unet, self.graph = unet, OnnxGraph()

    def model(self) -> bytes:
        add, unet, skips = self.graph.add, self.unet, []
        n_levels = next(level for level in count() if f"down.{level}.0.weight" not in unet)
        maps = self.entered(add("Conv", OnnxGraph.INPUT, *self.folded("stem", 0), pads=[1] * 4, strides=[2, 2]))
        for level in range(n_levels):
            if level:
                maps = maps._replace(name=add("MaxPool", maps.name, kernel_shape=[2, 2], strides=[2, 2]))
            skips.append(maps := self.block(f"down.{level}", maps))
        for level in reversed(range(n_levels - 1)):
            maps = self.convolution(maps, unet[f"narrow.{level}.weight"], unet[f"narrow.{level}.bias"])
            nearest = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
            maps = maps._replace(name=add("Resize", maps.name, "", np.array([1, 1, 2, 2], np.float32), **nearest))
            maps = self.block(f"up.{level}", self.sum(skips[level], maps))
        # The transposed convolution is faster as a plain one with an output for each of four pixels.
        transposed = np.pad(unet["head.weight"], [(0, 0), (0, 0), (1, 1), (1, 1)]).swapaxes(0, 1)
        kernel = np.concatenate([transposed[..., y::2, x::2][..., ::-1, ::-1] for y in (0, 1) for x in (0, 1)])
        quarters = add("Conv", self.floats(maps), kernel, np.tile(unet["head.bias"], 4), pads=[1] * 4)
        add("DepthToSpace", quarters, blocksize=2)
        return self.graph.model(unet["stem.0.weight"].shape[1], 3)

    def folded(self, block: str, layer: int) -> tuple[NDArray, NDArray]:
        """Give a convolution's kernel and bias, with the batch norm after it folded in."""
        parts = "weight", "bias", "running_mean", "running_var"
        gain, shift, mean, variance = (self.unet[f"{block}.{layer + 1}.{part}"] for part in parts)
        scale = gain / np.sqrt(variance + _NORM_EPSILON)
        return self.unet[f"{block}.{layer}.weight"] * scale[:, None, None, None], shift - mean * scale

    def block(self, name: str, maps: _Node) -> _Node:
        for layer in (layer for layer in (0, 3) if f"{name}.{layer}.weight" in self.unet):
            maps = self.rectified(self.convolution(maps, *self.folded(name, layer)))
        return maps

    def entered(self, stem: str) -> _Node:
        return self.rectified(_Node(stem))

    def convolution(self, maps: _Node, kernel: Maps, bias: Maps) -> _Node:
        return _Node(self.graph.add("Conv", maps.name, kernel, bias, pads=[kernel.shape[-1] // 2] * 4))

    def rectified(self, maps: _Node) -> _Node:
        return _Node(self.graph.add("Relu", maps.name))

    def sum(self, one: _Node, other: _Node) -> _Node:
        return _Node(self.graph.add("Add", one.name, other.name))

    def floats(self, maps: _Node) -> str:
        return maps.name


class _InBytes(_InFloats):
    def __init__(self, unet: Arrays, ranges: Maps) -> None:
        super().__init__(unet)
        self.ranges = iter(ranges.tolist())

    def next_node(self, operator: str, *inputs: Any, bias: tuple[NDArray, ...] = (), **attributes: Any) -> _Node:
        low, high = next(self.ranges)
        scale = max(high - low, 1e-6) / 255
        output = np.float32(scale), np.uint8(round(-low / scale))
        return _Node(self.graph.add(operator, *inputs, *output, *bias, **attributes), *output)

    def entered(self, stem: str) -> _Node:
        return self.next_node("QuantizeLinear", stem)

    def convolution(self, maps: _Node, kernel: Maps, bias: Maps) -> _Node:
        # A channel that has died must not get a step so small that its bias overflows.
        steps = np.maximum(np.abs(kernel).max((1, 2, 3)) / _LARGEST_WEIGHT, np.abs(bias) / maps.scale / 2**24 + 1e-12)
        weights = np.rint(kernel / steps[:, None, None, None]).astype(np.int8), steps, np.zeros(len(steps), np.int8)
        whole_bias = np.rint(bias / steps / maps.scale).astype(np.int32)
        return self.next_node("QLinearConv", *maps, *weights, bias=(whole_bias,), pads=[kernel.shape[-1] // 2] * 4)

    def rectified(self, maps: _Node) -> _Node:
        return maps  # Its range starts at 0.

    def sum(self, one: _Node, other: _Node) -> _Node:
        return self.next_node("com.microsoft.QLinearAdd", *one, *other)

    def floats(self, maps: _Node) -> str:
        return self.graph.add("DequantizeLinear", *maps)
