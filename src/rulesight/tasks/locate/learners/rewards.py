"""What a window is worth: the objects that no window outside its own branch covers."""

import torch
from torch import Tensor

from rulesight.metrics.boxes import all_ious
from rulesight.tasks.locate.actions import GROUPS, HIT_IOU, moves, reach
from rulesight.tasks.locate.agent import LOOKAHEAD
from rulesight.tasks.locate.search import Forest

_FULL_HIT = 5.0
_LATER = 0.8  # the teacher's discount for each further move


def worth(ious: Tensor) -> Tensor:
    """Count an IoU as a hit. A near miss counts a little, and a close fit more than a bare hit."""
    return _FULL_HIT * (0.85 * torch.sigmoid(20 * (ious - HIT_IOU)) + 0.15 * torch.sigmoid(20 * (ious - 0.7)))


def _covered_elsewhere(forest: Forest, objects: Tensor) -> Tensor:
    """Give, for the nodes from 1 on, each object's best worth (B, N - 1, K) outside the node's branch."""
    hits = worth(all_ious(forest.windows, objects))
    return torch.stack([hits[:, ~branch].amax(1) for branch in forest.branches()[1:]], 1)


def rewards(forest: Forest, objects: Tensor) -> Tensor:
    """Give the reward (B, N - 1) of each move that was made, for the objects (B, K, 4)."""
    return (worth(all_ious(forest.windows[:, 1:], objects)) - _covered_elsewhere(forest, objects)).relu().sum(-1)


def teacher_values(forest: Forest, objects: Tensor) -> Tensor:
    """Value every action of every fork (B, F, 13) by what its branch could add to the rest of the tree."""
    elsewhere = _covered_elsewhere(forest, objects).unflatten(1, (-1, len(GROUPS)))
    elsewhere = elsewhere.repeat_interleave(torch.tensor([group.stop - group.start for group in GROUPS]), 2)
    options, values = moves(forest.windows[:, forest.forks]), []
    counts, sizes = forest.moves_left.clamp(max=LOOKAHEAD).unique_consecutive(return_counts=True)
    for count, forks in zip(counts.tolist(), torch.arange(len(forest.forks)).split(sizes.tolist()), strict=True):
        ious = reach(options[:, forks, :, None], objects[:, None, None], count)
        gains = (worth(ious) - elsewhere[:, forks, ..., None]).relu() * _LATER ** torch.arange(count + 1)
        values.append(gains.amax(-1).sum(-1))
    return torch.cat(values, 1)
