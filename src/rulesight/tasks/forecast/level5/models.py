"""The raster models, after JerryIshihara's lyft-motion-prediction-for-autonomous-vehicle.

Its networks give positions. These give departures from a fan of constant-velocity guesses, and start at none.
"""

from collections.abc import Mapping
from typing import Any, Self

import torch
from torch import Tensor, nn

from rulesight.metrics.trajectories import Floats
from rulesight.nn.pretrained import load_pretrained, restored, stored
from rulesight.runs.weights import below, prefixed
from rulesight.tasks.forecast.baselines import Fan
from rulesight.tasks.forecast.config import ForecastConfig


class Direct(nn.Sequential):
    def __init__(self, features: int, hidden: int, modes: int, outputs: int) -> None:
        super().__init__(nn.Linear(features, 2 * hidden), nn.Linear(2 * hidden, modes * outputs))
        self.append(nn.Unflatten(1, (modes, outputs)))

    @property
    def outputs(self) -> nn.Module:
        return self[1]


class Chained(nn.Module):
    """One bidirectional GRU for each mode, which reads the outputs and the state of the one before."""

    def __init__(self, features: int, hidden: int, modes: int, outputs: int) -> None:
        super().__init__()
        self.grus = nn.ModuleList(
            nn.GRU(outputs if mode else features, hidden, bidirectional=True) for mode in range(modes)
        )
        self.outputs = nn.ModuleList(nn.Linear(2 * hidden, outputs) for _ in range(modes))

    def forward(self, features: Tensor) -> Tensor:
        results, state = [features[None]], None
        for gru, output in zip(self.grus, self.outputs, strict=True):
            hidden, state = gru(results[-1], state)
            results.append(output(hidden))
        return torch.cat(results[1:]).transpose(0, 1)


class RasterModel(nn.Module):
    anchor: Fan | None = None  # what its outputs depart from; without one they are positions

    def __init__(self, backbone: Any, config: ForecastConfig) -> None:
        super().__init__()
        _, future, modes = config.sizes
        head = Direct if config.model == "baseline" else Chained
        self.backbone = backbone.requires_grad_().to(memory_format=torch.channels_last)
        self.head = head(backbone.config.hidden_sizes[-1], config.raster.hidden, modes, 2 * future + 1)
        # Adam moves the outputs of a wide layer further in a step, which would throw the good start away.
        self.gain = 4 / (2 * config.raster.hidden) ** 0.5
        self.eval()

    @classmethod
    def pretrained(cls, config: ForecastConfig, channels: int) -> Self:
        backbone = load_pretrained(config.backbone, "--backbone", "resnet")
        first = backbone.embedder.embedder
        first.convolution = nn.Conv2d(channels, first.convolution.out_channels, 7, 2, 3, bias=False)
        backbone.embedder.num_channels = backbone.config.num_channels = channels
        model = cls(backbone, config)
        for parameter in model.head.outputs.parameters():
            nn.init.zeros_(parameter)
        return model

    @classmethod
    def from_weights(cls, weights: Mapping[str, Tensor], config: ForecastConfig) -> Self:
        model = cls(restored(below("backbone", weights)), config)
        model.head.load_state_dict(below("head", weights))
        model.anchor = stored_anchor(weights)
        return model

    def weights(self) -> dict[str, Tensor]:
        networks = prefixed("backbone", stored(self.backbone)) | prefixed("head", self.head.state_dict())
        return networks | prefixed("anchor", self.anchor.weights() if self.anchor else {})

    def forward(self, rasters: Tensor, past: Floats) -> tuple[Tensor, Tensor]:
        """Give futures (B, K, T, 2) and logits (B, K), for rasters in 8 bits and `past` (B, H, 2).

        Positions are in metres, in the agent's frame.
        """
        images = rasters.contiguous(memory_format=torch.channels_last).float().div_(255)
        outputs = self.head(self.backbone(images).pooler_output.flatten(1)).float()
        points, logits = outputs[..., :-1].unflatten(2, (-1, 2)), outputs[..., -1]
        if self.anchor is None:
            return points, logits
        steps = points.shape[2]
        guesses, confidences = map(outputs.new_tensor, self.anchor(past, steps))
        return guesses + self.gain / steps * points.cumsum(2), confidences.log() + self.gain * logits


def stored_anchor(weights: Mapping[str, Tensor]) -> Fan | None:
    return Fan.stored(below("anchor", weights))
