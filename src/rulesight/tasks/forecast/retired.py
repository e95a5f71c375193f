"""The network of runs that see no precedents. Their weights fit nothing else, so it predicts, but no longer trains."""

import torch
from torch import Tensor, nn

from rulesight.tasks.forecast.config import ForecastConfig
from rulesight.tasks.forecast.tables.model import SOCIAL, Aligned, TrackModel
from rulesight.tasks.forecast.tables.windows import REACH

TELLING_WEIGHT = "social.0.weight"


class NeighbourModel(TrackModel):
    def __init__(self, config: ForecastConfig) -> None:
        super().__init__(config, 3 * (config.sizes[0] - 1) + 2 * SOCIAL + 1)
        self.social = nn.Sequential(nn.Linear(4, SOCIAL), nn.ReLU())

    def departures(
        self, steps: Aligned, last: Tensor, neighbours: Aligned, precedents: Aligned, side: Tensor
    ) -> tuple[Tensor, Tensor]:
        around = (neighbours.vectors * last.new_tensor([[3 / REACH], [1]])).flatten(2)
        around = self.social(around) * neighbours.is_known[:, :, 0]
        bends = 4 * steps.vectors.diff(dim=1) * steps.is_known[:, :-1]
        own = [steps.vectors[:, -1:].flatten(1), bends.flatten(1), steps.is_known[..., 0]]
        hidden = self.body(torch.cat([*own, around.amax(1), around.mean(1), side], 1))
        return self.steps(hidden).float().view(-1, self.modes, self.future, 2), self.odds(hidden).float()
