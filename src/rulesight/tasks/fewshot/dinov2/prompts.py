"""All that is learned: a prompt for each class, which reads it from the frozen features."""

from typing import Any

import torch
from torch import Tensor, nn

from rulesight.nn.resizing import resized
from rulesight.nn.standardise import Standardise

_PIXELS_AT_ONCE = 8192  # whose hidden values stay in the processor's cache


class Prompt(nn.Module):
    """All that is learned about one class. It reads no other class, so classes can be added one by one.

    Its vectors match patches. A tiny network then weighs those matches with the look of each single pixel.
    """

    def __init__(self, width: int, vectors: int, n_looks: int, hidden: int) -> None:
        super().__init__()
        self.vectors = nn.Parameter(0.3 * torch.randn(vectors, width))
        self.offsets = nn.Parameter(torch.zeros(vectors))
        self.hidden = nn.Linear(vectors + n_looks, hidden)
        self.votes = nn.Parameter(torch.zeros(hidden))
        nn.init.normal_(self.hidden.weight, std=0.25)

    def match(self, patches: Tensor) -> Tensor:
        return patches @ self.vectors.T * (2 * self.vectors.shape[1] ** -0.5) + self.offsets

    def score(self, matches: Tensor, pixels: Tensor) -> Tensor:
        return matches.logsumexp(-1) + self.hidden(torch.cat([matches.tanh(), pixels], -1)).relu() @ self.votes


class Prompts(nn.Module):
    """A prompt for each class, and the scales of the features, which the first run fixes."""

    def __init__(self, width: int, n_looks: int, hidden: int) -> None:
        super().__init__()
        self.width, self.n_looks, self.hidden = width, n_looks, hidden
        self.patch_scale, self.pixel_scale = Standardise(width), Standardise(n_looks)
        self.classes: Any = nn.ModuleList()

    def add(self, count: int, vectors: int) -> None:
        self.classes.extend(Prompt(self.width, vectors, self.n_looks, self.hidden) for _ in range(count))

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
