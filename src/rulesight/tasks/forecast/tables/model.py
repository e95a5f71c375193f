"""A small network that sees a track's last steps and its neighbours, turned so that the track heads along x."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from rulesight.tasks.forecast.config import ForecastConfig
from rulesight.tasks.forecast.tables.windows import REACH

_SOCIAL = 32


class TrackModel(nn.Module):
    """It works in usual steps, so that people in metres and cells in pixels look alike to it."""

    unit: Tensor  # the length of a usual step in the training data
    temperature: Tensor  # that calibrates the confidences

    def __init__(self, config: ForecastConfig) -> None:
        super().__init__()
        (history, self.future, self.modes), width = config.sizes, config.tracks.width
        self.social = nn.Sequential(nn.Linear(4, _SOCIAL), nn.ReLU())
        self.body = nn.Sequential(
            nn.Linear(3 * (history - 1) + 2 * _SOCIAL + 1, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()
        )
        self.steps = nn.Linear(width, self.modes * self.future * 2)
        self.odds = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, self.modes))
        self.register_buffer("unit", torch.ones(()))
        self.register_buffer("temperature", torch.ones(()))

    def forward(self, past: Tensor, neighbours: Tensor, mirrored: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Give futures (B, K, T, 2) and logits (B, K) for the parts of `Windows`.

        Training mirrors half of the windows. `mirrored` (B,) tells which, so that a liking for one side is learned.
        """
        side = past.new_ones(len(past), 1) if mirrored is None else 1 - 2 * mirrored[:, None].float()
        steps = past.diff(dim=1)
        is_seen, steps = steps[..., 0].isfinite(), steps.nan_to_num()
        # For a track that has just stopped, its earlier steps give the heading.
        heading = steps[:, -1:].sum(1) + 1e-3 * steps.sum(1) + past.new_tensor([1e-9, 0])
        cos, sin = functional.normalize(heading).unbind(1)
        axes = torch.stack([cos, -sin, sin, cos], 1).view(-1, 2, 2)
        with torch.autocast(past.device.type, enabled=False):
            steps, around = steps @ axes, neighbours.nan_to_num() @ axes[:, None]
        around = self.social((around * past.new_tensor([[3 / REACH], [1]])).flatten(2))
        around = around * neighbours[..., 0, :1].isfinite()
        bends = 4 * steps.diff(dim=1) * is_seen[:, :-1, None]
        features = [steps[:, -1:].flatten(1), bends.flatten(1), is_seen, around.amax(1), around.mean(1), side]
        hidden = self.body(torch.cat(features, 1))
        changes = self.steps(hidden).float().view(-1, self.modes, self.future, 2)
        with torch.autocast(past.device.type, enabled=False):
            futures = (steps[:, None, -1:].sum(2, keepdim=True) + changes).cumsum(2).flatten(1, 2) @ axes.mT
        return futures.view_as(changes), self.odds(hidden).float() / self.temperature
