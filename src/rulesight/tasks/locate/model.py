"""The networks together: from an image to ranked boxes."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from rulesight.nn.pretrained import stored
from rulesight.runs.weights import prefixed
from rulesight.tasks.locate.agent import QNetwork, States, agent_views
from rulesight.tasks.locate.config import LocateConfig
from rulesight.tasks.locate.features import Reduction
from rulesight.tasks.locate.search import Tree, search
from rulesight.tasks.locate.votes import Voter, judge


@dataclass(frozen=True)
class Proposals:
    """Boxes (N, 4) in shares of the image, the best first, with their scores and their nodes in the tree."""

    boxes: Tensor
    scores: Tensor
    nodes: Tensor
    tree: Tree


class Model(nn.Module):
    def __init__(self, backbone: Any, config: LocateConfig) -> None:
        super().__init__()
        self.backbone, self.levels = backbone, config.levels
        self.refine = config.refine and config.votes.steps > 0
        self.reduction, self.voter, self.agent = (
            Reduction(backbone.config.hidden_size),
            Voter(),
            QNetwork(config.history),
        )
        self.eval()

    def own_parts(self) -> nn.ModuleDict:
        return nn.ModuleDict({"reduction": self.reduction, "voter": self.voter, "agent": self.agent})

    def weights(self) -> Mapping[str, Tensor]:
        return prefixed("backbone", stored(self.backbone)) | prefixed("own", self.own_parts().state_dict())

    @torch.no_grad()
    def propose(self, maps: Tensor, count: int | None = None) -> Proposals:
        """Search one image's maps (1, CHANNELS, GRID, GRID). For more boxes than the tree has, it grows deeper."""
        votes, root = self.voter(maps), States.start(torch.zeros(1, dtype=torch.long), self.agent.history)
        tree = search(partial(self.agent, agent_views(maps, votes)), root, max(self.levels, (count or 1).bit_length()))
        boxes, scores = judge(tree.windows, votes[0].cpu(), self.refine)
        nodes = scores.argsort(descending=True, stable=True)[:count]
        return Proposals(boxes[nodes], scores[nodes], nodes, tree)
