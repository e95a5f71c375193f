"""Prediction with SegGPT: choose prompts, paint four tiles, stitch their seams, and overlay the new classes."""

import itertools
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from rulesight.io.photos import Mask, Photo, resized_mask
from rulesight.nn.pretrained import denormalised, load_pretrained, normalised, restored, stored
from rulesight.nn.resizing import resized
from rulesight.runs.weights import as_tensor, below, from_tensor, prefixed
from rulesight.tasks.fewshot.config import FewshotConfig, SegGptSettings
from rulesight.tasks.fewshot.seggpt.painter import LOADER, Painter, fixed_palette, paint, seam_mask, snap
from rulesight.tasks.fewshot.seggpt.samples import View
from rulesight.tiling import Scores, Tiling, Window

BLACK_AND_WHITE = torch.tensor([[0.0, 0, 0], [1, 1, 1]])
_CHOOSER_SIDE = 224


class LearnedPrompt(nn.Module):
    """A prompt's image and colours as free parameters, in SegGPT's normalised values.

    Attributes:
        examples: The mean embedding of the images that show its class.
    """

    examples: Tensor

    def __init__(self, side: int, examples: Tensor) -> None:
        super().__init__()
        self.image, self.colours = (nn.Parameter(nn.init.kaiming_normal_(torch.empty(1, 3, side, side))) for _ in "ic")
        self.register_buffer("examples", examples)

    def pictures(self) -> tuple[Tensor, Tensor]:
        return denormalised(self.image), denormalised(self.colours)

    def forward(self, painter: Painter, queries: Tensor) -> Tensor:
        return painter(*(each.expand_as(queries) for each in self.pictures()), queries)[:, :, painter.side :]


class PromptedSegGpt(nn.Module):
    """Holds the labelled images that prompt the base classes, and a learned prompt for each later class.

    Attributes:
        span: The side, in input pixels, of the largest piece of an image that is painted as one overview.
    """

    images: Tensor
    targets: Tensor
    embeddings: Tensor

    def __init__(self, network: Any, chooser: Any, settings: SegGptSettings) -> None:
        super().__init__()
        self.painter, self.chooser, self.settings = Painter(network), chooser, settings
        self.novel = nn.ModuleList()
        self.n_base = self.span = 0
        for name in "images", "targets", "embeddings":
            self.register_buffer(name, torch.zeros(0))

    @classmethod
    def pretrained(cls, config: FewshotConfig) -> Self:
        network = load_pretrained(config.backbone or "", "--backbone", "seggpt", loader=LOADER)
        return cls(network, load_pretrained(config.seggpt.chooser, "--seggpt.chooser", "dinov2"), config.seggpt)

    @classmethod
    def from_weights(cls, weights: Mapping[str, Tensor], config: FewshotConfig) -> Self:
        model = cls(restored(below("seggpt", weights), LOADER), restored(below("chooser", weights)), config.seggpt)
        model.n_base, model.span, n_novel = from_tensor(weights["sizes"])
        model.images, model.targets, model.embeddings = weights["images"], weights["targets"], weights["embeddings"]
        model.novel.extend(LearnedPrompt(model.painter.side, model.embeddings[0].clone()) for _ in range(n_novel))
        model.novel.load_state_dict(below("prompts", weights))
        return model

    def weights(self) -> dict[str, Tensor]:
        return {
            **prefixed("seggpt", stored(self.painter.network)),
            **prefixed("chooser", stored(self.chooser)),
            **prefixed("prompts", self.novel.state_dict()),
            **dict(self.named_buffers(recurse=False)),
            "sizes": as_tensor([self.n_base, self.span, len(self.novel)]),
        }

    def remember(self, overviews: list[View]) -> None:
        views, device = [overview.at(2 * self.painter.side) for overview in overviews], self.images.device
        self.images = torch.stack([view.image for view in views]).to(device)
        self.targets = torch.stack([view.targets for view in views]).to(device)
        self.embeddings = torch.stack([self.embed(image / 255) for image in self.images])

    @torch.no_grad()
    def embed(self, image: Tensor) -> Tensor:
        small = resized(image[None].to(self.images.device), (_CHOOSER_SIDE, _CHOOSER_SIDE))
        return functional.normalize(self.chooser(normalised(small)).last_hidden_state[0, 0], dim=0)

    def choose_prompts(self, embedding: Tensor) -> list[int]:
        return (self.embeddings @ embedding).argsort(descending=True, stable=True)[: self.settings.prompts].tolist()

    @torch.no_grad()
    def classify(self, photo: Photo) -> Mask:
        def votes(window: Window) -> Scores:
            labels = self._classify_overview(torch.from_numpy(photo.rgb(window)).to(self.images.device))
            return (labels == np.arange(self.n_base + len(self.novel))[:, None, None]).astype(np.float32)

        side = max(photo.shape) if max(photo.shape) <= 1.25 * self.span else self.span
        return Tiling(side, side // 8).best_classes(votes, photo.shape)

    def _classify_overview(self, image: Tensor) -> Mask:
        side, embedding = self.painter.side, self.embed(image)
        overview, palette = resized(image[None], (2 * side, 2 * side)), fixed_palette(self.n_base).to(image.device)
        chosen = (View(self.images[index], self.targets[index]) for index in self.choose_prompts(embedding))
        tiles = [tile for view in chosen for tile in view.quarters(side)]
        colours = paint(torch.stack([tile.targets for tile in tiles]), palette.expand(len(tiles), -1, -1))
        labels = self.patch_and_stitch(overview, torch.stack([tile.image for tile in tiles]) / 255, colours, palette)
        # Pure black is what satellite products show where they have no data.
        has_data, is_first = overview[0].amax(0) > 0, labels == 0
        low, high = self.settings.likeness or (-2, -2)
        for number, prompt in enumerate(self.novel, self.n_base):
            assert isinstance(prompt, LearnedPrompt)
            if (likeness := float(prompt.examples @ embedding)) > low:
                found = self.patch_and_stitch(overview, *prompt.pictures(), BLACK_AND_WHITE.to(image.device)) == 1
                labels[found & has_data & (is_first | (likeness >= high))] = number
        return resized_mask(labels.byte().cpu().numpy(), tuple(image.shape[1:]))

    def patch_and_stitch(self, overview: Tensor, prompts: Tensor, prompt_colours: Tensor, palette: Tensor) -> Tensor:
        """Give the classes (2 side, 2 side) of an overview. A seam is painted again, with both its sides in view."""
        painter, side, half = self.painter, self.painter.side, self.painter.side // 2
        labels = torch.zeros(2 * side, 2 * side, dtype=torch.long, device=overview.device)
        tiles, seams = itertools.product((0, side), repeat=2), [(0, half), (side, half), (half, 0), (half, side)]
        for top, left in *tiles, *seams, (half, half):
            window = ..., slice(top, top + side), slice(left, left + side)
            hidden = seam_mask(painter.grid, rows=top == half, columns=left == half).to(overview.device)
            query, known = (
                each.expand_as(prompts) for each in (overview[window], paint(labels[window][None], palette[None]))
            )
            painted = painter(prompts, prompt_colours, query, known, hidden, ensemble=len(prompts) > 1)[:1, :, side:]
            labels[window] = torch.where(
                painter.pixels_of(hidden)[side:], snap(painted, palette[None])[0], labels[window]
            )
        return labels
