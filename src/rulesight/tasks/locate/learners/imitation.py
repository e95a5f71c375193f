"""The agent learns from a teacher that knows the boxes, on the trees that the agent itself grows."""

import torch
from torch import Tensor, nn

from rulesight.metrics.boxes import BoxScores, all_ious
from rulesight.tasks.locate.actions import GROUPS, HIT_IOU
from rulesight.tasks.locate.agent import QNetwork
from rulesight.tasks.locate.examples import Examples
from rulesight.tasks.locate.guesses import Guesses
from rulesight.tasks.locate.learners.rewards import teacher_values
from rulesight.tasks.locate.search import search
from rulesight.training import Runtime, Validation
from rulesight.training.supervised import Supervised

BATCH = 16  # images
MOST_FORKS = 8  # of a level, which a tree of five levels just fills


def imitation_loss(values: Tensor, taught: Tensor) -> Tensor:
    """Cross-entropy within each group, weighted by how much better than the group's worst an action is."""
    gains = [taught[..., group] - taught[..., group].amin(-1, keepdim=True) for group in GROUPS]
    losses = [-(gain * values[..., group].log_softmax(-1)).sum(-1) for gain, group in zip(gains, GROUPS, strict=True)]
    return torch.stack(losses).mean()


def judge_trees(agent: QNetwork, held_out: Examples[Guesses], levels: int, runtime: Runtime) -> Validation:
    """The score is the recall of the trees' own windows, averaged over three IoUs to steady it."""
    ious = []
    for images in runtime.processes.share(torch.arange(len(held_out)).split(BATCH)):
        trees = search(agent, held_out.seen.of(images), levels, agent.history).windows
        ious += [all_ious(tree, held_out.objects[image]) for tree, image in zip(trees, images.tolist(), strict=True)]
    scores = BoxScores(runtime.processes.gather(ious))
    recalls = [100 * scores.recall(threshold) for threshold in (0.4, HIT_IOU, 0.6)]
    return Validation(sum(recalls) / 3, {"recall": recalls[1]})


class Imitation(Supervised[Tensor]):
    network: QNetwork

    def __init__(
        self, agent: QNetwork, rate: float, levels: int, examples: Examples[Guesses], held_out: Examples[Guesses]
    ) -> None:
        super().__init__(agent, rate)
        self.levels, self.examples, self.held_out = levels, examples, held_out

    def loss(self, network: nn.Module, batch: Tensor) -> Tensor:
        forest = search(self.network, self.examples.seen.of(batch), self.levels, self.network.history, MOST_FORKS)
        return imitation_loss(network(forest.states), teacher_values(forest, self.examples.objects_of(batch)))

    def validate(self) -> Validation:
        return judge_trees(self.network, self.held_out, self.levels, self.runtime)
