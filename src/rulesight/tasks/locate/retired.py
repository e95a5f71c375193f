"""The networks of runs whose agent reads feature maps on a grid. Their weights fit nothing else."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from rulesight.io.photos import Photo
from rulesight.metrics.boxes import all_ious
from rulesight.tasks.locate.agent import GROUPS, NAMES, NO_ACTION, WHOLE, move, moves
from rulesight.tasks.locate.config import LocateConfig
from rulesight.tasks.locate.features import centres, square
from rulesight.tasks.locate.model import Proposer
from rulesight.tasks.locate.search import Tree
from rulesight.tasks.locate.votes import N_MAPS, Guesses, Voter, voted_boxes

TELLING_WEIGHT = "own.agent.grid.0.weight"
GRID = 16
_CHANNELS = 96
_SHARPNESSES = 4, 10


class Reduction(nn.Module):
    mean: Tensor
    axes: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("axes", torch.zeros(width, _CHANNELS))

    def forward(self, tokens: Tensor) -> Tensor:
        """Give maps (B, channels, GRID, GRID) for the backbone's output."""
        return ((tokens[:, -GRID * GRID :] - self.mean) @ self.axes).mT.unflatten(2, (GRID, GRID))


class KinshipVoter(Voter):
    def __init__(self) -> None:
        super().__init__(_CHANNELS + 4 * len(_SHARPNESSES) + 2)

    def relations(self, maps: Tensor) -> Tensor:
        """Tell each patch where the patches like it lie, and how widely."""
        unit, places = functional.normalize(maps.flatten(2), dim=1), centres(GRID, maps.device)
        likeness, cues = unit.mT @ unit, []
        for sharpness in _SHARPNESSES:
            mean, square = ((sharpness * likeness).softmax(-1) @ torch.cat([places, places**2], 1)).chunk(2, -1)
            cues += [10 * (mean - places), 10 * (square - mean**2).clamp(min=1e-6).sqrt() - 1.5]
        return torch.cat([*cues, 4 * places.expand_as(mean) - 2], -1).mT.unflatten(2, (GRID, GRID))


_COMPONENTS = 16
_CELLS, _CONTEXT = 6, 1.5  # so the window itself has the middle 4 x 4 cells
_WIDTH, _HIDDEN, _STEPS = 24, 128, 5
_REPEAT_IOU = 0.7


def agent_view(maps: Tensor, votes: Tensor) -> Tensor:
    """Give what the agent sees: (1, channels, GRID, GRID). The last channel marks the image's inside."""
    trust = votes[:, 4:].sigmoid()
    return torch.cat([maps[:, :_COMPONENTS] / 4, 2 * trust * votes[:, :4], 4 * trust, torch.ones_like(trust)], 1)


def pool(maps: Tensor, windows: Tensor, cells: int) -> Tensor:
    """Average each map (N, C, GRID, GRID) over a grid of cells in its window, exactly. Outside the image it is 0."""

    def shares(start: Tensor, stop: Tensor) -> Tensor:
        edges = GRID * torch.lerp(start[:, None], stop[:, None], torch.linspace(0, 1, cells + 1, device=maps.device))
        covered = (edges[..., None] - torch.arange(GRID, device=maps.device)).clamp(0, 1)
        return covered.diff(dim=1) / edges.diff(dim=1)[..., None]

    rows, columns = shares(windows[:, 1], windows[:, 3]), shares(windows[:, 0], windows[:, 2])
    bands = (rows @ maps.permute(0, 2, 3, 1).flatten(2)).unflatten(2, (GRID, -1))
    return (columns[:, None] @ bands).permute(0, 3, 1, 2)


class GridAgent(nn.Module):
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

    def forward(self, view: Tensor, windows: Tensor, histories: Tensor, depth: int) -> Tensor:
        """Give the values (N, 13) of one level's actions, on the CPU."""
        seen, windows = view.expand(len(windows), -1, -1, -1), windows.to(view.device)
        middles, sides = (windows[:, :2] + windows[:, 2:]) / 2, windows[:, 2:] - windows[:, :2]
        cells = pool(seen, torch.cat([middles - _CONTEXT * sides / 2, middles + _CONTEXT * sides / 2], 1), _CELLS)
        scales = (sides / 0.3).log()
        grid = self.grid(torch.cat([cells, scales[..., None, None].expand(-1, -1, _CELLS, _CELLS)], 1)).flatten(1)
        past = functional.one_hot(histories, NO_ACTION + 1)[..., :-1].flatten(1).to(view)
        step = torch.eye(_STEPS)[min(depth, _STEPS - 1)].expand(len(windows), -1).to(view)
        return self.values(torch.cat([grid, seen.mean((2, 3)), 2 * windows - 1, scales, step, past], 1)).cpu()


def search(agent: GridAgent, view: Tensor, levels: int) -> Tree:
    """Grow the tree a level at a time. A move that repeats a window yields to the next."""
    level = windows = WHOLE[None]
    histories, actions = torch.full((1, agent.history), NO_ACTION), []
    for depth in range(levels - 1):
        values, candidates, chosen = agent(view, level, histories, depth).numpy(), moves(level), []
        repeats = (all_ious(candidates, windows) > _REPEAT_IOU).any(-1).numpy()
        for node in range(len(values)):
            for group in GROUPS:
                chosen.append(group.start + int(np.lexsort((-values[node, group], repeats[node, group]))[0]))
                repeats |= (all_ious(candidates, candidates[node, chosen[-1], None])[..., 0] > _REPEAT_IOU).numpy()
        actions += chosen
        level = move(level.repeat_interleave(2, 0), torch.tensor(chosen))
        histories = torch.cat([histories.repeat_interleave(2, 0), torch.tensor(chosen)[:, None]], 1)[:, 1:]
        windows = torch.cat([windows, level])
    return Tree(windows, torch.tensor(actions))


class GridModel(Proposer):
    agent: GridAgent

    def __init__(self, backbone: Any, config: LocateConfig) -> None:
        super().__init__(backbone, config)
        self.reduction = Reduction(backbone.config.hidden_size)
        self.voter, self.agent = KinshipVoter(), GridAgent(config.history)
        self.eval()

    def explore(self, photo: Photo, levels: int) -> tuple[Tree, Guesses]:
        maps = self.reduction(self.backbone(square(photo, self.backbone, GRID)).last_hidden_state)
        tree = search(self.agent, agent_view(maps, raw := self.voter(maps)), levels)
        voted, logits = voted_boxes(raw.cpu())
        return tree, Guesses(voted.clamp(0, 1), logits.sigmoid())
