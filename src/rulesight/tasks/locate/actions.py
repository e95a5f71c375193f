"""The 13 moves of a window, and what they can reach. Windows are (x1, y1, x2, y2) in shares of the image."""

import torch
from torch import Tensor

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
