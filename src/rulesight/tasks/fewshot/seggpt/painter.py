"""transformers' SegGPT, behind one call in plain colours."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from rulesight.nn.pretrained import denormalised, normalised
from rulesight.tasks.fewshot.seggpt.colours import half_mask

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
