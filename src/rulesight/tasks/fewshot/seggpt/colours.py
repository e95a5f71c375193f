"""Classes as colours, which is how SegGPT reads and answers, and the patches that it is asked to paint."""

import itertools
from functools import cache

import numpy as np
import torch
from torch import Tensor

# Black, red, cyan, green, yellow, blue, white, magenta
_FIRST = (0, 0, 0), (1, 0, 0), (0, 1, 1), (0, 1, 0), (1, 1, 0), (0, 0, 1), (1, 1, 1), (1, 0, 1)
_HIDDEN_SHARE = 0.7


@cache
def fixed_palette(count: int) -> Tensor:
    """Give colours (count, 3) from 0 to 1: the corners of the cube, then each time the one farthest from all others."""
    palette = torch.tensor(_FIRST, dtype=torch.float32)
    candidates = torch.tensor(list(itertools.product(range(7), repeat=3))) / 6
    while len(palette) < count:
        palette = torch.cat([palette, candidates[torch.cdist(candidates, palette).amin(1).argmax(), None]])
    return palette[:count]


def paint(targets: Tensor, palettes: Tensor) -> Tensor:
    """Colour (B, Y, X) with palettes (B, C, 3), giving (B, 3, Y, X). What is no class becomes black."""
    with_black = torch.cat([palettes, torch.zeros_like(palettes[:, :1])], 1)
    rows = torch.arange(len(targets), device=targets.device)[:, None, None]
    return with_black[rows, targets.long().clamp(max=palettes.shape[1])].permute(0, 3, 1, 2)


def snap(painted: Tensor, palettes: Tensor) -> Tensor:
    """Give each pixel of (B, 3, Y, X) the class of the nearest colour."""
    distances = torch.cdist(painted.clamp(0, 1).flatten(2).mT, palettes)
    return distances.argmin(-1).view(len(painted), *painted.shape[2:])


def half_mask(grid: int) -> Tensor:
    """Hide the query's patches, on a canvas of (2 grid, grid) that has the prompt above the query."""
    return (torch.arange(2 * grid) >= grid)[:, None].repeat(1, grid)


def random_mask(grid: int, rng: np.random.Generator) -> Tensor:
    count = 2 * grid * grid
    return torch.from_numpy(rng.permutation(count) < round(_HIDDEN_SHARE * count)).view(2 * grid, grid)


def seam_mask(grid: int, *, rows: bool, columns: bool) -> Tensor:
    """Hide the query's middle rows, its middle columns, or where the two cross: 8 of every 28."""
    margin = grid * 10 // 28
    middle, everything = slice(margin, grid - margin), slice(None)
    hidden = torch.zeros(2 * grid, grid, dtype=torch.bool)
    hidden[grid:][middle if rows else everything, middle if columns else everything] = True
    return hidden
