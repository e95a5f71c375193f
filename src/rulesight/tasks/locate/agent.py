"""The 13 moves of a window (x1, y1, x2, y2), what the agent knows of each, and the network that values it.

The agent sees no features of the image, which it would learn by heart from a few hundred images. It sees how the
window that a move would make lies to the guesses, and that means the same for every class.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from rulesight.metrics.boxes import box_iou

# Each move shifts the four edges by these shares of the window's width or height.
_SHIFTS = {
    "top left": (0, 0, -0.45, -0.45),
    "top right": (0.45, 0, 0, -0.45),
    "bottom left": (0, 0.45, -0.45, 0),
    "bottom right": (0.45, 0.45, 0, 0),
    "centre": (0.225, 0.225, -0.225, -0.225),
    "right": (0.25, 0, 0.25, 0),
    "left": (-0.25, 0, -0.25, 0),
    "down": (0, 0.25, 0, 0.25),
    "up": (0, -0.25, 0, -0.25),
    "shorter": (0, 0.25, 0, -0.25),
    "narrower": (0.25, 0, -0.25, 0),
    "taller": (0, -0.25, 0, 0.25),
    "wider": (-0.25, 0, 0.25, 0),
}
NAMES = tuple(_SHIFTS)
GROUPS = slice(0, 5), slice(5, 13)  # scaling and translation
NO_ACTION = len(NAMES)  # in a history that is not yet full
WHOLE = torch.tensor([0.0, 0, 1, 1])
HIT_IOU = 0.5

_TABLE = torch.tensor(list(_SHIFTS.values()))
_SMALLEST_SIDE = 1 / 224


def moves(windows: Tensor) -> Tensor:
    """Give the results (..., 13, 4) of all actions. At the image's border, a shift shrinks the window."""
    sides = windows[..., 2:] - windows[..., :2]
    moved = (windows[..., None, :] + _TABLE * torch.cat([sides, sides], -1)[..., None, :]).clamp(0, 1)
    starts = moved[..., :2].clamp(max=1 - _SMALLEST_SIDE)
    return torch.cat([starts, moved[..., 2:].maximum(starts + _SMALLEST_SIDE)], -1)


def move(windows: Tensor, actions: Tensor) -> Tensor:
    """Move each of (N, 4) by its action."""
    return moves(windows)[torch.arange(len(windows)), actions]


def reach(windows: Tensor, boxes: Tensor, count: int) -> Tensor:
    """Walk from each window (..., 4) towards its box, each time by the move that raises their IoU most.

    Returns:
        The best IoU (..., count + 1) within 0, 1, ... `count` moves.
    """
    windows, boxes = torch.broadcast_tensors(windows, boxes)
    ious = [box_iou(windows, boxes)]
    for _ in range(count):
        moved = moves(windows)
        best, actions = box_iou(moved, boxes[..., None, :]).max(-1)
        windows = moved.take_along_dim(actions[..., None, None], -2)[..., 0, :]
        ious.append(best.maximum(ious[-1]))
    return torch.stack(ious, -1)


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
