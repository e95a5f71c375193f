"""The tree: each window has two children, from its best scaling and its best translation."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from rulesight.metrics.boxes import all_ious
from rulesight.tasks.locate.actions import GROUPS, NAMES, moves
from rulesight.tasks.locate.agent import States

_REPEAT_IOU = 0.7


@dataclass(frozen=True)
class Tree:
    """Nodes in breadth-first order, so that the children of node n are 2n + 1 and 2n + 2."""

    windows: Tensor  # (N, 4)
    actions: Tensor  # (N - 1,), that lead to the nodes from 1 on

    @property
    def action_pairs(self) -> list[tuple[str, str]]:
        return [(NAMES[scaling], NAMES[translation]) for scaling, translation in self.actions.view(-1, 2).tolist()]


@torch.no_grad()
def search(value: Callable[[States], Tensor], root: States, levels: int) -> Tree:
    """Grow one image's tree, with one call of `value` per level. A move that repeats a window yields to the next."""
    states, windows, actions = root, root.windows, []
    for _ in range(levels - 1):
        values, candidates, chosen = value(states).numpy(), moves(states.windows), []
        repeats = (all_ious(candidates, windows) > _REPEAT_IOU).any(-1).numpy()
        for node in range(len(values)):
            for group in GROUPS:
                chosen.append(group.start + int(np.lexsort((-values[node, group], repeats[node, group]))[0]))
                repeats |= (all_ious(candidates, candidates[node, chosen[-1], None])[..., 0] > _REPEAT_IOU).numpy()
        actions += chosen
        states = states.twice().after(torch.tensor(chosen))
        windows = torch.cat([windows, states.windows])
    return Tree(windows, torch.tensor(actions))
