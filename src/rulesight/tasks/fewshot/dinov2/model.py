"""The frozen features, a learned prompt for each class, and the way from an image through both to its classes."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from rulesight.io.photos import Mask, Photo
from rulesight.nn.graph import Standardise
from rulesight.nn.pretrained import DINOV2_KINDS, load_pretrained, normalised, restored, stored
from rulesight.nn.resizing import resized
from rulesight.runs.weights import as_tensor, below, from_tensor, prefixed
from rulesight.tasks.fewshot.config import FewshotConfig, PromptSettings
from rulesight.tasks.fewshot.dinov2.pixels import Likeness, count_looks, looks_of
from rulesight.tiling import Scores, Tiling, Window

_HIDDEN = 32
_PIXELS_AT_ONCE = 8192  # whose hidden values stay in the processor's cache


class Prompt(nn.Module):
    """All that is learned about one class. It reads no other class, so classes can be added one by one.

    Its vectors match patches. A tiny network then weighs those matches with the look of each single pixel.
    """

    def __init__(self, width: int, vectors: int, n_looks: int) -> None:
        super().__init__()
        self.vectors = nn.Parameter(0.3 * torch.randn(vectors, width))
        self.offsets = nn.Parameter(torch.zeros(vectors))
        self.hidden = nn.Linear(vectors + n_looks, _HIDDEN)
        self.votes = nn.Parameter(torch.zeros(_HIDDEN))
        nn.init.normal_(self.hidden.weight, std=0.25)

    def match(self, patches: Tensor) -> Tensor:
        return patches @ self.vectors.T * (2 * self.vectors.shape[1] ** -0.5) + self.offsets

    def score(self, matches: Tensor, pixels: Tensor) -> Tensor:
        return matches.logsumexp(-1) + self.hidden(torch.cat([matches.tanh(), pixels], -1)).relu() @ self.votes


class Prompts(nn.Module):
    """A prompt for each class, and the scales of the features, which the first run fixes."""

    def __init__(self, width: int, n_looks: int) -> None:
        super().__init__()
        self.width, self.n_looks = width, n_looks
        self.patch_scale, self.pixel_scale = Standardise(width), Standardise(n_looks)
        self.classes: Any = nn.ModuleList()

    def add(self, count: int, vectors: int) -> None:
        self.classes.extend(Prompt(self.width, vectors, self.n_looks) for _ in range(count))

    def forward(self, patches: Tensor, pixels: Tensor) -> Tensor:
        """Score the classes (N, C) at N pixels, from features that are already scaled."""
        return torch.stack([prompt.score(prompt.match(patches), pixels) for prompt in self.classes], -1)

    def dense(self, patches: Tensor, pixels: Tensor) -> Tensor:
        """Do the same for maps (channels, Y, X) of raw features. Matches are enlarged, as they are far fewer."""
        patches, shape = self.patch_scale(patches.permute(1, 2, 0)), pixels.shape[1:]
        looks, scores = self.pixel_scale(pixels.flatten(1).T.contiguous()).split(_PIXELS_AT_ONCE), []
        for prompt in self.classes:
            matches = resized(prompt.match(patches)[None].permute(0, 3, 1, 2), shape)[0].flatten(1).T
            scores.append(torch.cat(list(map(prompt.score, matches.split(_PIXELS_AT_ONCE), looks))))
        return torch.stack(scores).unflatten(1, shape)


_DEPTHS = 0.5, 0.75, 1  # earlier blocks keep the texture and colour that the last one has abstracted away
_TILES = Tiling(28, 2, snug=True)  # in patches. Attention takes the longer per patch, the larger a tile is.
_BLOCK_PATCHES, _LONGEST_BLOCK = 84, 1400


class PromptedDino(nn.Module):
    """Maps an image block by block. The backbone sees a block in tiles, and its pixels then agree among themselves.

    Attributes:
        n_further: The channels beyond the three that the backbone sees.
        known: The number of classes after each training, of which `--init` adds one.
        tiling: The pieces, in pixels, that the backbone sees at once.
    """

    def __init__(self, backbone: Any, settings: PromptSettings, n_further: int = 0) -> None:
        super().__init__()
        self.backbone, self.zoom, self.patch = backbone, settings.zoom or 1, int(backbone.config.patch_size)
        self.n_further, self.known = n_further, list[int]()
        self.prompts = Prompts(len(_DEPTHS) * backbone.config.hidden_size, count_looks(n_further))
        self.tiling = Tiling(self.pixels_in(_TILES.side), self.pixels_in(_TILES.overlap), snug=True)
        side = max(min(self.pixels_in(_BLOCK_PATCHES), _LONGEST_BLOCK), self.tiling.side)
        self.blocks = Tiling(side, self.tiling.overlap, snug=True)

    @classmethod
    def pretrained(cls, config: FewshotConfig, n_further: int = 0) -> Self:
        return cls(load_pretrained(config.backbone or "", "--backbone", *DINOV2_KINDS), config.dinov2, n_further)

    @classmethod
    def from_weights(cls, weights: Mapping[str, Tensor], config: FewshotConfig) -> Self:
        design, prompts = from_tensor(weights["design"]), below("prompts", weights)
        model = cls(restored(below("backbone", weights)), config.dinov2, design["n_further"])
        model.prompts.add(sum(name.endswith(".vectors") for name in prompts), config.dinov2.vectors)
        model.prompts.load_state_dict(prompts)
        model.known = design["known"]
        return model

    def weights(self) -> dict[str, Tensor]:
        design = {"design": as_tensor({"n_further": self.n_further, "known": self.known})}
        return prefixed("backbone", stored(self.backbone)) | prefixed("prompts", self.prompts.state_dict()) | design

    def add_classes(self, count: int, vectors: int) -> None:
        self.prompts.add(count, vectors)
        self.known.append(len(self.prompts.classes))

    def pixels_in(self, patches: int) -> int:
        return round(patches * self.patch / self.zoom)

    def enlarged(self, image: Tensor, factor: float = 1) -> Tensor:
        """Give the colours of (channels, Y, X) at the zoom times `factor`, in whole patches."""
        grid = (max(1, round(side * self.zoom * factor / self.patch)) for side in image.shape[1:])
        return resized(image[None, :3], [count * self.patch for count in grid])[0]

    @torch.no_grad()
    def tokens(self, enlarged: Tensor) -> Tensor:
        """Give a map (channels, rows, columns) of the patches, from one pass of the backbone."""
        rows, columns = (side // self.patch for side in enlarged.shape[1:])
        _, *blocks = self.backbone(normalised(enlarged[None]), output_hidden_states=True).hidden_states
        tokens = [blocks[max(round(depth * len(blocks)), 1) - 1][0, -rows * columns :] for depth in _DEPTHS]
        return torch.cat(list(map(self.backbone.layernorm, tokens)), 1).T.unflatten(1, (rows, columns))

    def patch_features(self, image: Tensor) -> Tensor:
        """Give a map of patches that covers exactly the image, from as many passes as it needs."""
        enlarged = self.enlarged(image)

        def tile(window: Window) -> Scores:
            rows, columns = (slice(span.start * self.patch, span.stop * self.patch) for span in window)
            return self.tokens(enlarged[:, rows, columns]).contiguous().cpu().numpy()

        bands = _TILES.blend(tile, tuple(side // self.patch for side in enlarged.shape[1:]))
        return torch.from_numpy(np.concatenate([band for _, band in bands], 1)).to(image.device)

    def pixel_features(self, image: Tensor) -> Tensor:
        """Give a map that covers exactly the image. Seven points along a patch are fine enough for the prompts."""
        return looks_of(image, halved=self.zoom <= 1.5)

    @torch.no_grad()
    def classify(self, photo: Photo) -> Mask:
        def chances(window: Window) -> Scores:
            image = torch.from_numpy(photo.channels(window)).to(self.backbone.device)
            patches = self.patch_features(image)
            scores = self.prompts.dense(patches, self.pixel_features(image))
            scaled = self.prompts.patch_scale(patches.permute(1, 2, 0))
            likeness = Likeness(image[:3], scaled[..., -self.backbone.config.hidden_size :])
            return torch.cat([likeness.agreed(scores[:count].softmax(0)) for count in self.known]).cpu().numpy()

        # Each training's classes are decided as they were then, so that later ones can take pixels but move none.
        labels = np.zeros(photo.shape, np.uint8)
        for rows, blended in self.blocks.blend(chances, photo.shape):
            for n_old, part in zip([0, *self.known], np.split(blended, np.cumsum(self.known)[:-1]), strict=False):
                best = part.argmax(0)
                labels[rows] = np.where(best >= n_old, best, labels[rows])
        return labels
