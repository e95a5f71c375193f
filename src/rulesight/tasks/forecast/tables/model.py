"""A small network that sees a track's last steps and its neighbours, turned so that the track heads along x."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional

from rulesight.tasks.forecast.config import ForecastConfig
from rulesight.tasks.forecast.tables.windows import REACH

_SOCIAL = 32
_FAINT = 0.02  # of a usual step; shorter lengths look alike


class TrackModel(nn.Module):
    """It works in usual steps, so that people in metres and cells in pixels look alike to it."""

    unit: Tensor  # the length of a usual step in the training data
    temperature: Tensor  # that calibrates the confidences

    def __init__(self, config: ForecastConfig, features: int) -> None:
        super().__init__()
        (_, self.future, self.modes), width = config.sizes, config.tracks.width
        self.body = nn.Sequential(nn.Linear(features, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU())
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
            steps, around = steps @ axes, (neighbours.nan_to_num().flatten(1, 2) @ axes).view_as(neighbours)
        changes, logits = self.departures(steps, is_seen, around, neighbours[..., :1].isfinite(), side)
        with torch.autocast(past.device.type, enabled=False):
            futures = (steps[:, None, -1:].sum(2, keepdim=True) + changes).cumsum(2).flatten(1, 2) @ axes.mT
        return futures.view_as(changes), logits / self.temperature

    def departures(
        self, steps: Tensor, is_seen: Tensor, around: Tensor, is_there: Tensor, side: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Give how each future step differs from the last seen one (B, K, T, 2), and logits (B, K).

        `is_seen` (B, H - 1) marks the known `steps`, and `is_there` (B, M, 2, 1) the known parts of `around`.
        """
        raise NotImplementedError


class LeadingModel(TrackModel):
    """Its first mode leads: it is always the most confident, so it can be trained as the best single guess."""

    def __init__(self, config: ForecastConfig) -> None:
        steps = config.sizes[0] - 1
        super().__init__(config, 4 * steps + 2 * _SOCIAL + 3)
        self.social, self.attention = nn.Sequential(nn.Linear(8, _SOCIAL), nn.ReLU()), nn.Linear(_SOCIAL, 1)
        # It starts near constant velocity, with modes just different enough to share the windows out.
        with torch.no_grad():
            for parameter in self.steps.parameters():
                parameter *= 0.1

    def departures(
        self, steps: Tensor, is_seen: Tensor, around: Tensor, is_there: Tensor, side: Tensor
    ) -> tuple[Tensor, Tensor]:
        last = steps[:, -1:].sum(1, keepdim=True)
        # Fast agents swerve further than slow ones, but those that stand can still set off.
        pace = (last.norm(dim=2, keepdim=True) + 0.5) / 1.5
        bends = 4 * steps.diff(dim=1) * is_seen[:, :-1, None] / pace
        # On a logarithmic scale it is plain whether a track is smooth or jitters, and so how far to trust its last step.
        lengths = (torch.cat([steps[:, -1:], bends], 1).norm(dim=2) + _FAINT).log() / 2 + 0.5
        crowd, drift = self._company(around, is_there, last)
        own = [steps[:, -1:].flatten(1), bends.flatten(1), lengths, is_seen]
        hidden = self.body(torch.cat([*own, crowd, 8 * drift / pace[:, 0], side], 1))
        changes = self.steps(hidden).float().view(-1, self.modes, self.future, 2) * pace[..., None] / 2
        lead, others = self.odds(hidden).float().tensor_split([1], 1)
        if self.modes > 1:
            lead = others.amax(1, keepdim=True) + functional.softplus(lead)
        return changes, torch.cat([lead, others], 1)

    def _company(self, around: Tensor, is_there: Tensor, last: Tensor) -> tuple[Tensor, Tensor]:
        """Give features of the neighbours, and how the step of the agent's companions differs from its own."""
        places, moves = around.unbind(2)
        relative = (moves - last) * is_there[:, :, 1]
        far, unlike = places.norm(dim=2, keepdim=True) / 2, 3 * relative.norm(dim=2, keepdim=True)
        features = [places * 3 / REACH, moves, 2 * relative, 2 * (-far).exp(), 2 * (-unlike).exp()]
        each = self.social(torch.cat(features, 2)) * is_there[:, :, 0]
        # Who is near and moves alike starts out as a companion. The padded logit stands for having none.
        logits = (self.attention(each) + 2 - far - unlike).masked_fill(~is_there[:, :, 0], -torch.inf)
        shares = functional.pad(logits, (0, 0, 0, 1)).softmax(1)[:, :-1]
        return torch.cat([each.amax(1), (shares * each).sum(1)], 1), (shares * relative).sum(1)


class OlderModel(TrackModel):
    """The network of runs from before `LeadingModel`."""

    def __init__(self, config: ForecastConfig) -> None:
        super().__init__(config, 3 * (config.sizes[0] - 1) + 2 * _SOCIAL + 1)
        self.social = nn.Sequential(nn.Linear(4, _SOCIAL), nn.ReLU())

    def departures(
        self, steps: Tensor, is_seen: Tensor, around: Tensor, is_there: Tensor, side: Tensor
    ) -> tuple[Tensor, Tensor]:
        around = self.social((around * steps.new_tensor([[3 / REACH], [1]])).flatten(2)) * is_there[:, :, 0]
        bends = 4 * steps.diff(dim=1) * is_seen[:, :-1, None]
        features = [steps[:, -1:].flatten(1), bends.flatten(1), is_seen, around.amax(1), around.mean(1), side]
        hidden = self.body(torch.cat(features, 1))
        return self.steps(hidden).float().view(-1, self.modes, self.future, 2), self.odds(hidden).float()


def model_for(config: ForecastConfig, weights: Mapping[str, Tensor] | None) -> TrackModel:
    """Build the untrained network that a run's weights fit, or today's."""
    return LeadingModel(config) if weights is None or "attention.weight" in weights else OlderModel(config)
