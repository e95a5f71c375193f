"""The agent learns from a teacher that knows the boxes, on the trees that the agent itself grows."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from rulesight.metrics.boxes import BoxScores, all_ious
from rulesight.tasks.locate.actions import GROUPS, HIT_IOU, NAMES, hits, moves
from rulesight.tasks.locate.agent import QNetwork, States
from rulesight.tasks.locate.examples import Examples
from rulesight.tasks.locate.search import search
from rulesight.training import Runtime, Validation
from rulesight.training.supervised import Supervised

BATCH = 6  # images
_LOOKAHEAD, _DISCOUNT = 2, 0.9
_LATER_GAIN = 2.2  # about what each move beyond the lookahead can multiply an IoU by
_MOST_NODES = 256


def teacher_values(windows: Tensor, objects: Tensor, found: Tensor, moves_left: int) -> Tensor:
    """Value each action (N, 13) by the objects (N, K, 4) not yet `found` that it brings within reach."""
    reached, values = windows, torch.zeros(len(windows), len(NAMES), objects.shape[1])
    for depth in range(min(moves_left, _LOOKAHEAD)):
        reached = moves(reached).view(len(windows), len(NAMES), -1, 4)
        ious, later = all_ious(reached, objects[:, None]).amax(2), moves_left - _LOOKAHEAD
        values = values.maximum(_DISCOUNT**depth * torch.sigmoid(20 * (ious - HIT_IOU)))
    if later > 0:
        values = values.maximum(0.5 * torch.sigmoid(20 * (ious * _LATER_GAIN**later - HIT_IOU)))
    return (values * ~found[:, None]).sum(-1)


def imitation_loss(values: Tensor, taught: Tensor) -> Tensor:
    """Cross-entropy within each group, weighted by how much better than the group's worst an action is."""
    gains = [taught[:, group] - taught[:, group].amin(1, keepdim=True) for group in GROUPS]
    losses = [-(gain * values[:, group].log_softmax(1)).sum() for gain, group in zip(gains, GROUPS, strict=True)]
    return torch.stack(losses).sum() / len(values)


@torch.no_grad()
def taught_trees(
    value: Callable[[States], Tensor], states: States, objects: Tensor, levels: int
) -> tuple[States, Tensor]:
    """Grow trees by actions drawn from the agent's softmax. Give their inner nodes and the teacher's values."""
    found, nodes, taught = hits(states.windows, objects), [], []
    for moves_left in range(levels - 1, 0, -1):
        nodes.append(states)
        taught.append(teacher_values(states.windows, objects, found, moves_left))
        if moves_left > 1:
            noisy = 2 * (values := value(states)) - torch.empty_like(values).exponential_().log()
            actions = torch.stack([group.start + noisy[:, group].argmax(1) for group in GROUPS], 1).flatten()
            kept = torch.randperm(len(actions))[:_MOST_NODES]
            states = States(*(part[kept] for part in states.twice().after(actions)))
            objects, found = objects[kept // 2], found[kept // 2]
            found |= hits(states.windows, objects)
    return States.join(nodes), torch.cat(taught)


def judge_trees(agent: QNetwork, held_out: Examples, levels: int, runtime: Runtime) -> Validation:
    """The score is the recall of the trees' own windows, averaged over three IoUs to steady it."""
    roots = (
        States.start(torch.tensor([image]), agent.history) for image in runtime.processes.share(range(len(held_out)))
    )
    trees = (
        (search(partial(agent, held_out.maps), root, levels), held_out.objects[int(root.images)]) for root in roots
    )
    scores = BoxScores(runtime.processes.gather([all_ious(tree.windows, objects) for tree, objects in trees]))
    recalls = [100 * scores.recall(threshold) for threshold in (0.4, HIT_IOU, 0.6)]
    return Validation(sum(recalls) / 3, {"recall": recalls[1]})


class Imitation(Supervised[Tensor]):
    network: QNetwork
    decay = 0.1

    def __init__(self, agent: QNetwork, rate: float, levels: int, examples: Examples, held_out: Examples) -> None:
        super().__init__(agent, rate)
        self.levels, self.examples, self.held_out = levels, examples, held_out

    def loss(self, network: nn.Module, batch: Tensor) -> Tensor:
        value, roots = partial(network, self.examples.maps), States.start(batch, self.network.history)
        states, taught = taught_trees(value, roots, self.examples.objects_of(batch), self.levels)
        return imitation_loss(value(states), taught)

    def validate(self) -> Validation:
        return judge_trees(self.network, self.held_out, self.levels, self.runtime)
