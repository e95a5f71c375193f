"""The networks together: from an image to ranked boxes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from rulesight.io.photos import Photo
from rulesight.metrics.boxes import all_ious
from rulesight.nn.pretrained import stored
from rulesight.runs.weights import prefixed
from rulesight.tasks.locate.agent import N_GUESSES, WHOLE, QNetwork
from rulesight.tasks.locate.config import LocateConfig
from rulesight.tasks.locate.features import Reduction, patch_tokens
from rulesight.tasks.locate.search import Tree, search
from rulesight.tasks.locate.votes import Guesses, Voter, merged, poll, pooled, scored, small_ones


@dataclass(frozen=True)
class Proposals:
    """Boxes (N, 4) in shares of the image, the best first, with their scores and their nearest nodes."""

    boxes: Tensor
    scores: Tensor
    nodes: Tensor
    tree: Tree


class Proposer(nn.Module):
    """What prediction needs of a model."""

    reduction: nn.Module
    voter: nn.Module
    agent: nn.Module

    def __init__(self, backbone: Any, config: LocateConfig) -> None:
        super().__init__()
        self.backbone, self.levels = backbone, config.levels
        self.refine = config.refine and config.votes.steps > 0

    def own_parts(self) -> nn.ModuleDict:
        return nn.ModuleDict({"reduction": self.reduction, "voter": self.voter, "agent": self.agent})

    def explore(self, photo: Photo, levels: int) -> tuple[Tree, Guesses]:
        """Give the tree, and all votes."""
        raise NotImplementedError

    @torch.no_grad()
    def propose(self, photo: Photo, count: int | None = None) -> Proposals:
        """For more boxes than the tree has, it grows deeper."""
        tree, votes = self.explore(photo, max(self.levels, (count or 1).bit_length()))
        if not self.refine:
            scores = scored(tree.windows, votes)
            nodes = scores.argsort(descending=True, stable=True)[:count]
            return Proposals(tree.windows[nodes], scores[nodes], nodes, tree)
        (boxes,), (scores,) = merged(votes, count or len(tree.windows))
        boxes = torch.where(scores[:, None] > 0, boxes, tree.windows[: len(boxes)])  # A long list outlasts the votes.
        return Proposals(boxes, scores, all_ious(boxes, tree.windows).argmax(1), tree)


class Model(Proposer):
    reduction: Reduction
    voter: Voter
    agent: QNetwork

    def __init__(self, backbone: Any, config: LocateConfig) -> None:
        super().__init__(backbone, config)
        self.reduction = Reduction(backbone.config.hidden_size)
        self.voter, self.agent = Voter(), QNetwork(config.history)
        self.eval()

    def weights(self) -> Mapping[str, Tensor]:
        return prefixed("backbone", stored(self.backbone)) | prefixed("own", self.own_parts().state_dict())

    def votes(self, photo: Photo, window: Tensor = WHOLE) -> Guesses:
        """Give the votes of a part of the image, in shares of that part."""
        (left, top, right, bottom), (height, width) = window.tolist(), photo.shape
        part = photo.pixels[
            int(top * height) : math.ceil(bottom * height), int(left * width) : math.ceil(right * width)
        ]
        return poll(self.voter, self.reduction(patch_tokens(self.backbone, Photo(part, photo.white))))

    def explore(self, photo: Photo, levels: int) -> tuple[Tree, Guesses]:
        """With `refine`, the agent searches for small objects, and the patches of its first zoom vote too."""
        votes = self.votes(photo)
        guesses = merged(votes, N_GUESSES)
        tree = search(self.agent, small_ones(guesses) if self.refine else guesses, levels, self.agent.history).tree(0)
        if self.refine:
            votes = pooled(votes, self.votes(photo, tree.windows[1]), tree.windows[1])
        return tree, votes
