"""The networks together: from an image to ranked boxes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from rulesight.io.photos import Photo
from rulesight.nn.pretrained import stored
from rulesight.runs.weights import prefixed
from rulesight.tasks.locate.agent import N_GUESSES, QNetwork
from rulesight.tasks.locate.config import LocateConfig
from rulesight.tasks.locate.features import Reduction, patch_tokens
from rulesight.tasks.locate.search import Tree, search
from rulesight.tasks.locate.votes import Guesses, Voter, merged, poll, refined, scored


@dataclass(frozen=True)
class Proposals:
    """Boxes (N, 4) in shares of the image, the best first, with their scores and their nodes in the tree."""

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

    def explore(self, photo: Photo, levels: int) -> tuple[Tree, Tensor, Tensor]:
        """Give the tree, and each node's box and score."""
        raise NotImplementedError

    @torch.no_grad()
    def propose(self, photo: Photo, count: int | None = None) -> Proposals:
        """For more boxes than the tree has, it grows deeper."""
        tree, boxes, scores = self.explore(photo, max(self.levels, (count or 1).bit_length()))
        nodes = scores.argsort(descending=True, stable=True)[:count]
        return Proposals(boxes[nodes], scores[nodes], nodes, tree)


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

    def votes(self, photo: Photo) -> Guesses:
        return poll(self.voter, self.reduction(patch_tokens(self.backbone, photo)))

    def explore(self, photo: Photo, levels: int) -> tuple[Tree, Tensor, Tensor]:
        votes = self.votes(photo)
        tree = search(self.agent, merged(votes, N_GUESSES), levels, self.agent.history).tree(0)
        boxes = refined(tree.windows, votes) if self.refine else tree.windows
        return tree, boxes, scored(boxes, votes)
