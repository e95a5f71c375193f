"""The first release's networks together."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from rulesight.io.photos import Photo
from rulesight.tasks.locate.config import LocateConfig
from rulesight.tasks.locate.features import square
from rulesight.tasks.locate.first_release.agent import GridAgent, agent_view, search
from rulesight.tasks.locate.first_release.votes import GRID, KinshipVoter, Reduction, refined
from rulesight.tasks.locate.guesses import Guesses
from rulesight.tasks.locate.model import Proposer
from rulesight.tasks.locate.ranking import scored
from rulesight.tasks.locate.search import Tree
from rulesight.tasks.locate.votes import voted_boxes


def is_first_release(weights: Mapping[str, Tensor]) -> bool:
    return "own.agent.grid.0.weight" in weights


class FirstModel(Proposer):
    agent: GridAgent

    def __init__(self, backbone: Any, config: LocateConfig) -> None:
        super().__init__(backbone, config)
        self.reduction = Reduction(backbone.config.hidden_size)
        self.voter, self.agent = KinshipVoter(), GridAgent(config.history)
        self.eval()

    def explore(self, photo: Photo, levels: int) -> tuple[Tree, Tensor, Tensor]:
        maps = self.reduction(self.backbone(square(photo, self.backbone, GRID)).last_hidden_state)
        tree = search(self.agent, agent_view(maps, raw := self.voter(maps)), levels)
        voted, logits = voted_boxes(raw.cpu())
        votes = Guesses(voted.clamp(0, 1), logits.sigmoid())
        boxes = refined(tree.windows, votes) if self.refine else tree.windows
        return tree, boxes, scored(boxes, votes)
