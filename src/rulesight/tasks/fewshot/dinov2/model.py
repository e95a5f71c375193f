"""The frozen features, and the prompts that read classes from them."""

from collections.abc import Mapping
from typing import Any, Self

import torch
from torch import Tensor, nn

from rulesight.io.photos import Mask, Photo
from rulesight.nn.pretrained import DINOV2_KINDS, load_pretrained, normalised, restored, stored
from rulesight.nn.resizing import resized
from rulesight.nn.standardise import Standardise
from rulesight.runs.weights import below, prefixed
from rulesight.tasks.fewshot.config import FewshotConfig, PromptSettings
from rulesight.tasks.fewshot.dinov2.pixels import N_FEATURES, follow_edges, pixel_features
from rulesight.tiling import Scores, Tiling, Window

_DEPTHS = 0.5, 0.75, 1  # earlier blocks keep the texture and colour that the last one has abstracted away
_TILE_PATCHES, _OVERLAP_PATCHES = 36, 3
_HIDDEN = 16


class Prompt(nn.Module):
    """All that is learned about one class. It reads no other class, so classes can be added one by one.

    Its vectors match patches. A tiny network then weighs those matches with the look of each single pixel.
    """

    def __init__(self, width: int, vectors: int) -> None:
        super().__init__()
        self.vectors = nn.Parameter(0.3 * torch.randn(vectors, width))
        self.offsets = nn.Parameter(torch.zeros(vectors))
        self.hidden = nn.Linear(vectors + N_FEATURES, _HIDDEN)
        self.votes = nn.Parameter(torch.zeros(_HIDDEN))
        nn.init.normal_(self.hidden.weight, std=0.25)

    def match(self, patches: Tensor) -> Tensor:
        return patches @ self.vectors.T * (2 * self.vectors.shape[1] ** -0.5) + self.offsets

    def score(self, matches: Tensor, pixels: Tensor) -> Tensor:
        return matches.logsumexp(-1) + self.hidden(torch.cat([matches.tanh(), pixels], -1)).relu() @ self.votes


class Prompts(nn.Module):
    """A prompt for each class, and the scales of the features, which the first run fixes."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.patch_scale, self.pixel_scale = Standardise(width), Standardise(N_FEATURES)
        self.classes: Any = nn.ModuleList()

    def add(self, count: int, vectors: int) -> None:
        self.classes.extend(Prompt(len(self.patch_scale.mean), vectors) for _ in range(count))

    def forward(self, patches: Tensor, pixels: Tensor) -> Tensor:
        """Score the classes (N, C) at N pixels, from features that are already scaled."""
        return torch.stack([prompt.score(prompt.match(patches), pixels) for prompt in self.classes], -1)

    def dense(self, patches: Tensor, pixels: Tensor) -> Tensor:
        """Do the same for maps (channels, Y, X) of raw features. Matches are enlarged, as they are far fewer."""
        patches, looks = self.patch_scale(patches.permute(1, 2, 0)), self.pixel_scale(pixels.permute(1, 2, 0))
        matches = (resized(each.match(patches).permute(2, 0, 1)[None], looks.shape[:2])[0] for each in self.classes)
        pairs = zip(self.classes, matches, strict=True)
        return torch.stack([prompt.score(match.permute(1, 2, 0), looks) for prompt, match in pairs])


class PromptedDino(nn.Module):
    def __init__(self, backbone: Any, settings: PromptSettings) -> None:
        super().__init__()
        self.backbone, self.zoom, self.patch = backbone, settings.zoom or 1, int(backbone.config.patch_size)
        self.prompts = Prompts(len(_DEPTHS) * backbone.config.hidden_size)
        side, overlap = (round(count * self.patch / self.zoom) for count in (_TILE_PATCHES, _OVERLAP_PATCHES))
        self.tiling = Tiling(side, overlap, snug=True)

    @classmethod
    def pretrained(cls, config: FewshotConfig) -> Self:
        return cls(load_pretrained(config.backbone or "", "--backbone", *DINOV2_KINDS), config.dinov2)

    @classmethod
    def from_weights(cls, weights: Mapping[str, Tensor], config: FewshotConfig) -> Self:
        model, prompts = cls(restored(below("backbone", weights)), config.dinov2), below("prompts", weights)
        model.prompts.add(sum(name.endswith(".vectors") for name in prompts), config.dinov2.vectors)
        model.prompts.load_state_dict(prompts)
        return model

    def weights(self) -> dict[str, Tensor]:
        return prefixed("backbone", stored(self.backbone)) | prefixed("prompts", self.prompts.state_dict())

    @torch.no_grad()
    def patch_features(self, image: Tensor) -> Tensor:
        """Give a map (channels, rows, columns) that covers exactly the image (3, Y, X)."""
        rows, columns = (max(1, round(side * self.zoom / self.patch)) for side in image.shape[1:])
        enlarged = resized(image[None], (rows * self.patch, columns * self.patch))
        _, *blocks = self.backbone(normalised(enlarged), output_hidden_states=True).hidden_states
        tokens = [blocks[max(round(depth * len(blocks)), 1) - 1][0, -rows * columns :] for depth in _DEPTHS]
        return torch.cat(list(map(self.backbone.layernorm, tokens)), 1).T.unflatten(1, (rows, columns))

    @torch.no_grad()
    def classify(self, photo: Photo) -> Mask:
        def chances(window: Window) -> Scores:
            image = torch.from_numpy(photo.rgb(window)).to(self.backbone.device)
            scores = self.prompts.dense(self.patch_features(image), pixel_features(image))
            return follow_edges(scores.softmax(0), image).cpu().numpy()

        return self.tiling.best_classes(chances, photo.shape)
