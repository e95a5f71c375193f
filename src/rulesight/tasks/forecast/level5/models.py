"""The raster models, after JerryIshihara's lyft-motion-prediction-for-autonomous-vehicle."""

from collections.abc import Mapping
from typing import Any, Self

import torch
from torch import Tensor, nn

from rulesight.nn.pretrained import load_pretrained, restored, stored
from rulesight.runs.weights import below, prefixed
from rulesight.tasks.forecast.config import ForecastConfig


class Direct(nn.Sequential):
    def __init__(self, features: int, hidden: int, modes: int, outputs: int) -> None:
        super().__init__(nn.Linear(features, 2 * hidden), nn.Linear(2 * hidden, modes * outputs))
        self.append(nn.Unflatten(1, (modes, outputs)))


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
    def __init__(self, backbone: Any, config: ForecastConfig) -> None:
        super().__init__()
        _, future, modes = config.sizes
        head = Direct if config.model == "baseline" else Chained
        self.backbone = backbone.requires_grad_().to(memory_format=torch.channels_last)
        self.head = head(backbone.config.hidden_sizes[-1], config.raster.hidden, modes, 2 * future + 1)
        self.eval()

    @classmethod
    def pretrained(cls, config: ForecastConfig, channels: int) -> Self:
        backbone = load_pretrained(config.backbone, "--backbone", "resnet")
        first = backbone.embedder.embedder
        first.convolution = nn.Conv2d(channels, first.convolution.out_channels, 7, 2, 3, bias=False)
        backbone.embedder.num_channels = backbone.config.num_channels = channels
        return cls(backbone, config)

    @classmethod
    def from_weights(cls, weights: Mapping[str, Tensor], config: ForecastConfig) -> Self:
        model = cls(restored(below("backbone", weights)), config)
        model.head.load_state_dict(below("head", weights))
        return model

    def weights(self) -> dict[str, Tensor]:
        return prefixed("backbone", stored(self.backbone)) | prefixed("head", self.head.state_dict())

    def forward(self, rasters: Tensor) -> tuple[Tensor, Tensor]:
        """Give futures (B, K, T, 2) in metres in the agent's frame, and logits (B, K), for rasters in 8 bits."""
        images = rasters.contiguous(memory_format=torch.channels_last).float().div_(255)
        outputs = self.head(self.backbone(images).pooler_output.flatten(1)).float()
        return outputs[..., :-1].unflatten(2, (-1, 2)), outputs[..., -1]
