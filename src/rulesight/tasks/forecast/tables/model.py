"""A small network that sees a track's last steps and the tracks round it, turned so that the track heads along x."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from rulesight.tasks.forecast.config import ForecastConfig

SOCIAL = 32
_FAINT = 0.02  # of a usual step; shorter lengths look alike


class Aligned(NamedTuple):
    """Vectors (B, ..., 2) with x along the agent's heading, and 0 where they are unknown."""

    vectors: Tensor
    is_known: Tensor  # (B, ..., 1)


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

    def forward(
        self, past: Tensor, neighbours: Tensor, precedents: Tensor, mirrored: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Give futures (B, K, T, 2) and logits (B, K) for the parts of `Windows`.

        Training mirrors half of the windows. `mirrored` (B,) tells which, so that a liking for one side is learned.
        """
        side = past.new_ones(len(past), 1) if mirrored is None else 1 - 2 * mirrored[:, None].float()
        moves = past.diff(dim=1)
        known = moves.nan_to_num()
        # For a track that has just stopped, its earlier steps give the heading.
        heading = known[:, -1:].sum(1) + 1e-3 * known.sum(1) + past.new_tensor([1e-9, 0])
        cos, sin = functional.normalize(heading).unbind(1)
        axes = torch.stack([cos, -sin, sin, cos], 1).view(-1, 2, 2)

        def aligned(vectors: Tensor) -> Aligned:
            with torch.autocast(past.device.type, enabled=False):
                turned = vectors.nan_to_num().flatten(1, -2) @ axes
            return Aligned(turned.view_as(vectors), vectors[..., :1].isfinite())

        steps = aligned(moves)
        last = steps.vectors[:, -1:].sum(1, keepdim=True)
        changes, logits = self.departures(steps, last, aligned(neighbours), aligned(precedents), side)
        with torch.autocast(past.device.type, enabled=False):
            futures = (last[:, None] + changes).cumsum(2).flatten(1, 2) @ axes.mT
        return futures.view_as(changes), logits / self.temperature

    def departures(
        self, steps: Aligned, last: Tensor, neighbours: Aligned, precedents: Aligned, side: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Give how each future step differs (B, K, T, 2) from the `last` seen one (B, 1, 2), and logits (B, K)."""
        raise NotImplementedError


class Pool(nn.Module):
    """Sums up any number of other tracks. Those that are near and move alike start out with the most attention."""

    def __init__(self, hints: int) -> None:
        super().__init__()
        self.each = nn.Sequential(nn.Linear(6 + hints, SOCIAL), nn.ReLU(), nn.Linear(SOCIAL, SOCIAL), nn.ReLU())
        self.attention = nn.Linear(SOCIAL, 1)

    def forward(self, places: Tensor, relative: Tensor, hints: Tensor, is_there: Tensor) -> Tensor:
        """Give (B, 2 * SOCIAL + F), which ends in the attended mean of the `hints` (B, M, F).

        `places` and the `relative` steps (B, M, 2) are as seen from the agent.
        """
        far, unlike = places.norm(dim=2, keepdim=True) / 2, relative.norm(dim=2, keepdim=True)
        bounded = torch.cat([(places / 3).tanh(), relative.tanh(), (-far).exp(), (-unlike).exp()], 2)
        each = self.each(torch.cat([2 * bounded, hints], 2)) * is_there
        logits = (self.attention(each) + 2 - far - unlike).masked_fill(~is_there, -torch.inf)
        shares = functional.pad(logits, (0, 0, 0, 1)).softmax(1)[:, :-1]  # The padding stands for heeding none.
        return torch.cat([each.amax(1), (shares * each).sum(1), 3 * (shares * hints).sum(1)], 1)


class LeadingModel(TrackModel):
    """Its first mode leads: it is always the most confident, so it can be trained as the best single guess."""

    def __init__(self, config: ForecastConfig) -> None:
        super().__init__(config, 4 * (config.sizes[0] - 1) + (2 * SOCIAL + 2) + (2 * SOCIAL + 4) + 1)
        self.company, self.experience = Pool(hints=2), Pool(hints=4)
        # It starts near constant velocity, with modes just different enough to share the windows out.
        with torch.no_grad():
            for parameter in self.steps.parameters():
                parameter.mul_(0.1)

    def departures(
        self, steps: Aligned, last: Tensor, neighbours: Aligned, precedents: Aligned, side: Tensor
    ) -> tuple[Tensor, Tensor]:
        # Fast agents swerve further than slow ones, but those that stand can still set off.
        pace = (last.norm(dim=2, keepdim=True) + 0.5) / 1.5
        bends = 4 * steps.vectors.diff(dim=1) * steps.is_known[:, :-1] / pace
        # Logarithms make it plain whether a track is smooth or jitters, and so how far to trust its last step.
        lengths = (torch.cat([steps.vectors[:, -1:], bends], 1).norm(dim=2) + _FAINT).log() / 2 + 0.5
        own = [steps.vectors[:, -1:].flatten(1), bends.flatten(1), lengths, steps.is_known[..., 0]]

        def pooled(pool: Pool, others: Aligned, first_hint: int) -> Tensor:
            relative = 2 * (others.vectors[:, :, 1:] - last[:, None]) / pace[:, None] * others.is_known[:, :, 1:]
            hints = 3 * functional.softsign(relative[:, :, first_hint:] / 3).flatten(2)
            return pool(others.vectors[:, :, 0], relative[:, :, 0], hints, others.is_known[:, :, 0])

        # A neighbour hints at the future by its last step, and a precedent by what it did next.
        around = pooled(self.company, neighbours, 0), pooled(self.experience, precedents, 1)
        hidden = self.body(torch.cat([*own, *around, side], 1))
        changes = self.steps(hidden).float().view(-1, self.modes, self.future, 2) * (pace[..., None] / 2)
        lead, others = self.odds(hidden).float().tensor_split([1], 1)
        if self.modes > 1:
            lead = others.amax(1, keepdim=True) + functional.softplus(lead)
        return changes, torch.cat([lead, others], 1)
