"""The ready network in ONNX Runtime, which starts in a fraction of the time that importing torch takes.

All layers but the first and the last compute in 8-bit integers, which is about three times as fast as in floats.
"""

from typing import NamedTuple

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from rulesight.nn.onnx import OnnxGraph
from rulesight.tasks.segment.model.views import Maps
from rulesight.tasks.segment.model.weights import Arrays

_NORM_EPSILON = 1e-5  # torch's
_LARGEST_WEIGHT = 63  # with larger ones, x86 processors without VNNI would overflow, and give other labels


class _Bytes(NamedTuple):
    """The output of a node, whose values are `scale` times its bytes less `zero`."""

    name: str
    scale: np.float32
    zero: np.uint8


class _Translation:
    """Writes down what `nn.unet.UNet` computes, for sides that need no padding."""

    def __init__(self, unet: Arrays, ranges: Maps) -> None:
        """Take the least and the most (R, 2) of each layer's output, in the order in which they are computed."""
        self.unet, self.graph, self.ranges = unet, OnnxGraph(), iter(ranges.tolist())

    def next_scale(self) -> tuple[np.float32, np.uint8]:
        low, high = next(self.ranges)
        scale = max(high - low, 1e-6) / 255
        return np.float32(scale), np.uint8(round(-low / scale))

    def folded(self, block: str, layer: int) -> tuple[NDArray, NDArray]:
        """Give a convolution's kernel and bias, with the batch norm after it folded in."""
        parts = "weight", "bias", "running_mean", "running_var"
        gain, shift, mean, variance = (self.unet[f"{block}.{layer + 1}.{part}"] for part in parts)
        scale = gain / np.sqrt(variance + _NORM_EPSILON)
        return self.unet[f"{block}.{layer}.weight"] * scale[:, None, None, None], shift - mean * scale

    def convolution(self, maps: _Bytes, kernel: Maps, bias: Maps) -> _Bytes:
        """Where the output's range starts at 0, this is also the ReLU."""
        # A channel that has died must not get a step so small that its bias overflows.
        steps = np.maximum(np.abs(kernel).max((1, 2, 3)) / _LARGEST_WEIGHT, np.abs(bias) / maps.scale / 2**24 + 1e-12)
        weights = np.rint(kernel / steps[:, None, None, None]).astype(np.int8), steps, np.zeros(len(steps), np.int8)
        whole_bias, output = np.rint(bias / steps / maps.scale).astype(np.int32), self.next_scale()
        pads = [kernel.shape[-1] // 2] * 4
        return _Bytes(self.graph.add("QLinearConv", *maps, *weights, *output, whole_bias, pads=pads), *output)

    def block(self, name: str, maps: _Bytes) -> _Bytes:
        for layer in (layer for layer in (0, 3) if f"{name}.{layer}.weight" in self.unet):
            maps = self.convolution(maps, *self.folded(name, layer))
        return maps

    def head(self, maps: _Bytes) -> None:
        """Add the transposed convolution as a plain one with an output for each of four pixels, which is faster."""
        transposed = np.pad(self.unet["head.weight"], [(0, 0), (0, 0), (1, 1), (1, 1)]).swapaxes(0, 1)
        kernel = np.concatenate([transposed[..., y::2, x::2][..., ::-1, ::-1] for y in (0, 1) for x in (0, 1)])
        floats = self.graph.add("DequantizeLinear", *maps)
        quarters = self.graph.add("Conv", floats, kernel, np.tile(self.unet["head.bias"], 4), pads=[1] * 4)
        self.graph.add("DepthToSpace", quarters, blocksize=2)

    def model(self, n_levels: int) -> bytes:
        add, output = self.graph.add, self.next_scale()
        stem = add("Conv", OnnxGraph.INPUT, *self.folded("stem", 0), pads=[1] * 4, strides=[2, 2])
        maps, skips = _Bytes(add("QuantizeLinear", stem, *output), *output), []
        for level in range(n_levels):
            if level:
                maps = maps._replace(name=add("MaxPool", maps.name, kernel_shape=[2, 2], strides=[2, 2]))
            skips.append(maps := self.block(f"down.{level}", maps))
        for level in reversed(range(n_levels - 1)):
            maps = self.convolution(maps, self.unet[f"narrow.{level}.weight"], self.unet[f"narrow.{level}.bias"])
            nearest = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
            maps = maps._replace(name=add("Resize", maps.name, "", np.array([1, 1, 2, 2], np.float32), **nearest))
            output = self.next_scale()
            maps = self.block(
                f"up.{level}", _Bytes(add("com.microsoft.QLinearAdd", *skips[level], *maps, *output), *output)
            )
        self.head(maps)
        return self.graph.model(self.unet["stem.0.weight"].shape[1], 3)


def _inputs(colours: Maps) -> Maps:
    """Do what `network.network_inputs` does."""
    colours, inputs = colours.clip(-0.5, 4), np.empty((len(colours), 5, *colours.shape[2:]), np.float32)
    grey = colours[:, 0] if colours.shape[1] == 1 else colours.mean(1)
    inputs[:, :3] = 2 * colours - 1
    for channel, light in (3, grey), (4, 1 - grey):
        inputs[:, channel] = np.log(np.maximum(light, -0.02) + 0.05) * 0.5 + 0.7
    return inputs


class OnnxNetwork:
    """A `views.Network`, from the weights of a plain UNet."""

    def __init__(self, unet: Arrays, ranges: Maps, n_levels: int, threads: int) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        onnxruntime.disable_telemetry_events()
        model = _Translation(unet, ranges).model(n_levels)
        self._session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])

    def __call__(self, colours: Maps) -> Maps:
        (maps,) = self._session.run(None, {OnnxGraph.INPUT: _inputs(colours)})
        maps[:, :2] = 0.5 + 0.5 * np.tanh(0.5 * maps[:, :2])  # the logistic function, which SciPy takes longer over
        return maps
