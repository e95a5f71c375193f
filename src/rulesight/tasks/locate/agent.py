"""The Q-network, and the states that it values."""

from typing import NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from rulesight.tasks.locate.actions import NAMES, NO_ACTION, WHOLE, move
from rulesight.tasks.locate.features import pool
from rulesight.tasks.locate.votes import N_MAPS

_COMPONENTS = 16  # of the features. With more, the agent learns the training images by heart.
_CELLS, _CONTEXT = 6, 1.5  # so the window itself has the middle 4 x 4 cells
_WIDTH, _HIDDEN, _STEPS = 24, 128, 5


class States(NamedTuple):
    images: Tensor  # (N,), as indices of views
    windows: Tensor  # (N, 4)
    histories: Tensor  # (N, length), the oldest action first
    steps: Tensor  # (N,), the moves made

    @classmethod
    def start(cls, images: Tensor, history: int) -> Self:
        count = len(images)
        return cls(images, WHOLE.repeat(count, 1), torch.full((count, history), NO_ACTION), torch.zeros_like(images))

    def after(self, actions: Tensor) -> Self:
        histories = torch.cat([self.histories, actions[:, None]], 1)[:, 1:]
        return type(self)(self.images, move(self.windows, actions), histories, self.steps + 1)

    def twice(self) -> Self:
        return type(self)(*(part.repeat_interleave(2, 0) for part in self))

    @classmethod
    def join(cls, groups: list[Self]) -> Self:
        return cls(*map(torch.cat, zip(*groups, strict=True)))


def agent_views(maps: Tensor, votes: Tensor) -> Tensor:
    """Give what the agent sees of each image: (B, channels, GRID, GRID). The last channel marks the image's inside."""
    trust = votes[:, 4:].sigmoid()
    parts = [maps[:, :_COMPONENTS] / 4, 2 * trust * votes[:, :4], 4 * trust, torch.ones_like(trust)]
    return torch.cat(parts, 1).contiguous(memory_format=torch.channels_last)


class QNetwork(nn.Module):
    """Reads a grid over the window and its surroundings, the whole image's mean, the window's place and the past."""

    def __init__(self, history: int) -> None:
        super().__init__()
        channels, self.history = _COMPONENTS + N_MAPS + 1, history
        self.grid = nn.Sequential(
            nn.Conv2d(channels + 2, _WIDTH, 1), nn.ReLU(), nn.Conv2d(_WIDTH, _WIDTH, 3), nn.ReLU()
        )
        others = channels + 6 + _STEPS + history * len(NAMES)
        self.values = nn.Sequential(
            nn.Linear(_WIDTH * (_CELLS - 2) ** 2 + others, _HIDDEN),
            nn.ReLU(),
            nn.Linear(_HIDDEN, _HIDDEN),
            nn.ReLU(),
            nn.Linear(_HIDDEN, len(NAMES)),
        )

    def forward(self, views: Tensor, states: States) -> Tensor:
        """Give the values (N, 13), on the CPU."""
        device = next(self.parameters()).device
        seen = views[states.images].to(device, torch.float32)
        _, windows, histories, steps = (part.to(device) for part in states)
        middles, sides = (windows[:, :2] + windows[:, 2:]) / 2, windows[:, 2:] - windows[:, :2]
        cells = pool(seen, torch.cat([middles - _CONTEXT * sides / 2, middles + _CONTEXT * sides / 2], 1), _CELLS)
        scales = (sides / 0.3).log()
        grid = self.grid(torch.cat([cells, scales[..., None, None].expand(-1, -1, _CELLS, _CELLS)], 1)).flatten(1)
        past = functional.one_hot(histories, NO_ACTION + 1)[..., :-1].flatten(1)
        step = functional.one_hot(steps.clamp(max=_STEPS - 1), _STEPS)
        return self.values(torch.cat([grid, seen.mean((2, 3)), 2 * windows - 1, scales, step, past], 1)).float().cpu()
