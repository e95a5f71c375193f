"""What the agent knows of each move, and the network that values it.

The agent sees no features of the image, which it would learn by heart from a few hundred images. It sees how the
window that a move would make lies to the guesses, and that means the same for every class.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from rulesight.tasks.locate.actions import NAMES, NO_ACTION, reach

N_GUESSES = 20
LOOKAHEAD = 3  # moves
_IOUS = torch.tensor([0.3, 0.5, 0.7])
N_VOTE_CUES = 3 * len(_IOUS) * 6  # for each prospect, IoU and way to weigh the guesses
_CUES = N_VOTE_CUES + 5 + LOOKAHEAD + 1
_HIDDEN = 64


class States(NamedTuple):
    cues: Tensor  # (..., 13, cues), for each action
    histories: Tensor  # (..., length), the oldest action first


def prospects(windows: Tensor, guessed: Tensor, moves_left: int) -> Tensor:
    """Give the IoUs (B, ..., M, 3) of windows (B, ..., 4) with guesses (B, M, 4): now, after a move, and at the end."""
    count, guessed = min(moves_left, LOOKAHEAD), guessed.view(len(guessed), *[1] * (windows.ndim - 2), -1, 4)
    return reach(windows[..., None, :], guessed, count)[..., [0, min(count, 1), count]]


def vote_cues(ious: Tensor, trust: Tensor, covered: Tensor, claimed: Tensor, awaited: Tensor) -> Tensor:
    """Sum the trust of the guesses that each action brings within reach, and that the rest of the tree leaves to it.

    Args:
        ious: The prospects (B, actions, M, 3).
        trust: That of the guesses (B, M). The other arguments have this shape too.
        covered: The best IoU of an earlier window.
        claimed: The best IoU that a branch below an earlier window of this level can reach.
        awaited: The same for the windows of this level that are still to be chosen.
    """
    left = torch.sigmoid(12 * (0.55 - torch.stack([covered, claimed, awaited], -1))).cumprod(-1)
    weights = torch.cat([left * trust[..., None] ** 2, 2 * left * trust[..., None] ** 4], -1)
    hits = torch.sigmoid(15 * (ious[..., None] - _IOUS)).flatten(-2)
    return (4 * hits.mT @ weights[:, None]).flatten(-2).log1p()


def window_cues(windows: Tensor, repeats: Tensor, moves_left: int) -> Tensor:
    """Describe windows (..., 4) by their size and place, their best IoU with an earlier one, and the moves left."""
    sides, offsets = windows[..., 2:] - windows[..., :2], (windows[..., 2:] + windows[..., :2] - 1).abs()
    left = torch.eye(LOOKAHEAD + 1)[min(moves_left, LOOKAHEAD)].expand(*repeats.shape, -1)
    return torch.cat([(sides / 0.4).log(), 2 * offsets, 2 * repeats[..., None] - 1, left], -1)


class QNetwork(nn.Module):
    """One small network values every action from that action's cues, and from the past actions."""

    def __init__(self, history: int) -> None:
        super().__init__()
        self.history = history
        self.first = nn.Linear(_CUES, _HIDDEN)
        self.past = nn.Linear(history * len(NAMES) + 1, _HIDDEN, bias=False)
        self.kinds = nn.Parameter(torch.zeros(len(NAMES), _HIDDEN))
        self.values = nn.Sequential(nn.SiLU(), nn.Linear(_HIDDEN, _HIDDEN), nn.SiLU(), nn.Linear(_HIDDEN, 1))

    def forward(self, states: States, actions: Tensor | slice = slice(None)) -> Tensor:
        """Give the values (..., 13), on the CPU. With `actions` (..., A), the states hold only the cues of those."""
        cues, histories = (part.to(self.kinds.device) for part in states)
        past = functional.one_hot(histories, NO_ACTION + 1)[..., :-1].flatten(-2).float()
        context = self.past(functional.pad(past, (0, 1), value=1))  # the 1 keeps the layer whole without a history
        return (
            self.values(self.first(cues.float()) + self.kinds[actions] + 0.3 * context[..., None, :])[..., 0]
            .float()
            .cpu()
        )
