"""transformers' SegGPT behind one call, and classes as the colours in which it reads and answers."""

import itertools
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from rulesight.nn.pretrained import denormalised, normalised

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


LOADER = "SegGptForImageSegmentation"


class Painter(nn.Module):
    """Paints the hidden patches of a canvas with a prompt's colours above a query's.

    Attributes:
        side: Of a prompt or a query, in pixels.
        grid: The same in patches.
        overview: The side to which whole images are resized, from which samples are cut.
    """

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network, config = network, network.config
        self.side = int(config.image_size[1])
        self.grid, self.overview = self.side // config.patch_size, round(self.side * 1024 / 448)
        # In the block that merges images with colours, transformers' ensemble averages across the two. The original
        # keeps them apart, and only then do several copies of one prompt equal that prompt alone.
        merging = network.model.encoder.layers[config.merge_index]
        merging.register_forward_pre_hook(lambda _, arguments: (arguments[0], 2, *arguments[2:]))

    def forward(
        self,
        prompts: Tensor,
        prompt_colours: Tensor,
        queries: Tensor,
        query_colours: Tensor | None = None,
        hidden: Tensor | None = None,
        ensemble: bool = False,
    ) -> Tensor:
        """Give the painted canvas (B, 3, 2 side, side).

        Args:
            prompts: (B, 3, side, side) from 0 to 1, as are the next three.
            query_colours: The model sees them wherever they are not hidden.
            hidden: (B, 2 grid, grid), or one such mask for all. The default hides the query.
            ensemble: Share features across the batch, which must then repeat one query.
        """
        hidden = half_mask(self.grid) if hidden is None else hidden
        canvas = self.network(
            pixel_values=normalised(queries),
            prompt_pixel_values=normalised(prompts),
            prompt_masks=normalised(prompt_colours),
            labels=None if query_colours is None else normalised(query_colours),
            bool_masked_pos=hidden.to(queries.device).expand(len(queries), -1, -1).flatten(1),
            feature_ensemble=ensemble,
            embedding_type="semantic",
        ).pred_masks
        return denormalised(canvas.float())

    def thaw(self) -> None:
        self.requires_grad_(True)
        self.network.model.embeddings.type_token_instance.requires_grad_(False)  # it never gets a gradient

    def pixels_of(self, hidden: Tensor) -> Tensor:
        """Enlarge a mask of patches to one of pixels."""
        size = self.side // self.grid
        return hidden.repeat_interleave(size, -1).repeat_interleave(size, -2)


def painting_loss(painted: Tensor, colours: Tensor, counts: Tensor) -> Tensor:
    """Give the mean smooth L1 error of normalised colours (B, 3, Y, X), over the pixels (B, Y, X) that count."""
    errors = functional.smooth_l1_loss(normalised(painted), normalised(colours), reduction="none", beta=0.01)
    return torch.sum(errors.mean(1) * counts) / counts.sum().clamp(min=1)
