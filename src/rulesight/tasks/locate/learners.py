"""How the votes learn from boxes, and how the agent learns: from a teacher, and then from rewards.

Deep Q-learning (Mnih et al., 2015), and double Q-learning (van Hasselt et al., 2016) as an option.

It departs from Jie et al. in its episodes, which are whole trees, in its reward, in Adam, and in keeping the imitation
loss after an imitation start.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from rulesight.metrics.boxes import BoxScores, all_ious, box_iou
from rulesight.rl.collector import follow, frozen_copy
from rulesight.rl.replay import Experience, UniformReplay
from rulesight.tasks.locate.agent import GROUPS, HIT_IOU, LOOKAHEAD, QNetwork, States, moves, reach
from rulesight.tasks.locate.config import LocateConfig
from rulesight.tasks.locate.examples import Examples
from rulesight.tasks.locate.features import GRID, centres, cropped
from rulesight.tasks.locate.search import Forest, search
from rulesight.tasks.locate.votes import Guesses, Voter, voted_boxes
from rulesight.training import Runtime, Validation
from rulesight.training.learner import MadeOfParts
from rulesight.training.supervised import Supervised

VOTING_BATCH = 8
_EVENNESS = 0.9  # With 1, all objects would weigh the same, and with 0 all patches.


def vote_loss(votes: Tensor, objects: Tensor) -> Tensor:
    voted, logits = voted_boxes(votes.float())
    sides, middles = objects[..., 2:] - objects[..., :2], (objects[..., 2:] + objects[..., :2]) / 2
    # An object smaller than a patch still gets the nearest ones.
    offsets = (centres(GRID, votes.device)[:, None] - middles[:, None]).abs() / (sides[:, None] / 2).clamp(
        min=0.6 / GRID
    )
    areas = sides.prod(-1)[:, None]
    inside = (offsets.amax(-1) < 1) & (areas > 0)
    owners = torch.where(inside, areas * (0.3 + offsets.square().sum(-1)), torch.inf).argmin(-1, keepdim=True)
    weights = torch.zeros_like(inside).scatter(2, owners, True) * inside * (-2.5 * offsets.square().sum(-1)).exp()
    weights = (weights / weights.sum(1, keepdim=True).clamp(min=1e-6) ** _EVENNESS).sum(-1)
    targets = objects.gather(1, owners.expand(-1, -1, 4))
    errors = (voted - targets).abs() / (targets[..., 2:] - targets[..., :2]).clamp(min=1 / GRID).repeat(1, 1, 2)
    misfit = 1 - box_iou(voted, targets) + 0.5 * errors.log1p().mean(-1)
    reached = all_ious(voted.detach().clamp(0, 1), objects).amax(-1) * inside.any(-1)
    weights = weights / weights.mean().clamp(min=1e-6)
    # The few patches of a small object would otherwise never learn to trust themselves.
    doubt = functional.binary_cross_entropy_with_logits(logits, reached, 1 + 0.6 * weights)
    return (weights * misfit).mean() + doubt


class VoteLearner(Supervised[Tensor]):
    decay = 0.1

    def __init__(self, voter: Voter, rate: float, examples: Examples[Tensor], held_out: Examples[Tensor]) -> None:
        super().__init__(voter, rate)
        self.examples, self.held_out = examples, held_out

    def loss(self, network: nn.Module, batch: Tensor) -> Tensor:
        maps, objects = cropped(self.examples.seen[batch], self.examples.objects_of(batch))
        return vote_loss(network(maps.to(self.runtime.device)), objects.to(self.runtime.device))

    @torch.no_grad()
    def validate(self) -> Validation:
        device, losses = self.runtime.device, []
        for images in torch.arange(len(self.held_out)).split(32):
            votes = self.network(self.held_out.seen[images].to(device, torch.float32))
            losses.append(len(images) * vote_loss(votes, self.held_out.objects_of(images).to(device)).item())
        return Validation(-sum(losses) / len(self.held_out))


_FULL_HIT = 5.0
_LATER = 0.8  # the teacher's discount for each further move


def worth(ious: Tensor) -> Tensor:
    """Count an IoU as a hit. A near miss counts a little, and a close fit more than a bare hit."""
    return _FULL_HIT * (0.85 * torch.sigmoid(20 * (ious - HIT_IOU)) + 0.15 * torch.sigmoid(20 * (ious - 0.7)))


def _covered_elsewhere(forest: Forest, objects: Tensor) -> Tensor:
    """Give, for the nodes from 1 on, each object's best worth (B, N - 1, K) outside the node's branch."""
    hits = worth(all_ious(forest.windows, objects))
    return torch.stack([hits[:, ~branch].amax(1) for branch in forest.branches()[1:]], 1)


def rewards(forest: Forest, objects: Tensor) -> Tensor:
    """Give the reward (B, N - 1) of each move that was made, for the objects (B, K, 4)."""
    return (worth(all_ious(forest.windows[:, 1:], objects)) - _covered_elsewhere(forest, objects)).relu().sum(-1)


def teacher_values(forest: Forest, objects: Tensor) -> Tensor:
    """Value every action of every fork (B, F, 13) by what its branch could add to the rest of the tree."""
    elsewhere = _covered_elsewhere(forest, objects).unflatten(1, (-1, len(GROUPS)))
    elsewhere = elsewhere.repeat_interleave(torch.tensor([group.stop - group.start for group in GROUPS]), 2)
    options, values = moves(forest.windows[:, forest.forks]), []
    counts, sizes = forest.moves_left.clamp(max=LOOKAHEAD).unique_consecutive(return_counts=True)
    for count, forks in zip(counts.tolist(), torch.arange(len(forest.forks)).split(sizes.tolist()), strict=True):
        ious = reach(options[:, forks, :, None], objects[:, None, None], count)
        gains = (worth(ious) - elsewhere[:, forks, ..., None]).relu() * _LATER ** torch.arange(count + 1)
        values.append(gains.amax(-1).sum(-1))
    return torch.cat(values, 1)


IMITATION_BATCH = 16  # images
MOST_FORKS = 8  # of a level, which a tree of five levels just fills


def imitation_loss(values: Tensor, taught: Tensor) -> Tensor:
    """Cross-entropy within each group, weighted by how much better than the group's worst an action is."""
    gains = [taught[..., group] - taught[..., group].amin(-1, keepdim=True) for group in GROUPS]
    losses = [-(gain * values[..., group].log_softmax(-1)).sum(-1) for gain, group in zip(gains, GROUPS, strict=True)]
    return torch.stack(losses).mean()


def judge_trees(agent: QNetwork, held_out: Examples[Guesses], levels: int, runtime: Runtime) -> Validation:
    """The score is the recall of the trees' own windows, averaged over three IoUs to steady it."""
    ious = []
    for images in runtime.processes.share(torch.arange(len(held_out)).split(IMITATION_BATCH)):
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


EPISODES = 8  # in each step, side by side
_EXPLORING_SHARE = 0.8  # of the steps, over which epsilon falls
_IMITATION_WEIGHT = 3.0


def targets(earned: Tensor, is_last: Tensor, valued: Tensor, choosing: Tensor, discount: float) -> Tensor:
    """Add to each reward the value, by `valued`, of the next action that is best by `choosing`."""
    return earned + discount * ~is_last * valued.gather(1, choosing.argmax(1, keepdim=True))[:, 0]


def transitions(forest: Forest, earned: Tensor) -> Experience:
    """Give a row for each move that ends its episode, or that leads to a fork, whose state follows it."""
    cues, histories = forest.states
    images, nodes = torch.arange(len(cues))[:, None], torch.arange(1, forest.windows.shape[1])
    parents, matches = (nodes - 1) // 2, nodes[:, None] == forest.forks
    is_last, following = forest.moves_left[parents] == 0, matches.int().argmax(1)
    rows = {
        "cues": cues[images, parents, forest.actions, None].half(),
        "histories": histories[:, parents],
        "actions": forest.actions[..., None],
        "rewards": earned,
        "is_last": is_last.expand_as(earned),
        "next_cues": cues[:, following].half(),
        "next_histories": histories[:, following],
    }
    return {name: part[:, is_last | matches.any(1)].flatten(0, 1) for name, part in rows.items()}


class QLearning(MadeOfParts):
    """One step grows a few trees, and learns from one batch of replayed moves."""

    def __init__(
        self, agent: QNetwork, config: LocateConfig, examples: Examples[Guesses], held_out: Examples[Guesses]
    ) -> None:
        self.agent, self.settings, self.levels = agent, config.q, config.levels
        self.examples, self.held_out, self.imitates = examples, held_out, config.imitation.steps > 0
        self.target, self.replay = frozen_copy(agent), UniformReplay(config.q.replay)

    def setup(self, runtime: Runtime) -> None:
        self.runtime = runtime
        optimiser = torch.optim.Adam(self.agent.parameters(), self.settings.rate, weight_decay=1e-4)
        self.trained, self.optimiser = runtime.prepare(self.agent, optimiser)
        self.target.to(runtime.device)

    @property
    def epsilon(self) -> float:
        last, first = self.settings.epsilon or ((0.05, 0.3) if self.imitates else (0.1, 1))
        return first + (last - first) * min(self.runtime.step / (_EXPLORING_SHARE * self.runtime.steps), 1)

    def explore(self, states: States) -> Tensor:
        """With the chance epsilon, value the actions at random."""
        values = self.agent(states)
        return torch.where(torch.rand(len(values), 1) < self.epsilon, torch.rand_like(values), values)

    def step(self, images: Tensor) -> dict[str, float]:
        runtime, settings, objects = self.runtime, self.settings, self.examples.objects_of(images)
        guesses = self.examples.seen.of(images)
        forest = search(self.explore, guesses, settings.episode + 1, self.agent.history, MOST_FORKS)
        self.replay.add(transitions(forest, earned := rewards(forest, objects)))
        scalars = {"epsilon": self.epsilon, "episode_reward": earned.sum().item() / len(images)}
        if self.replay.added < settings.head_start:
            return scalars

        batch = self.replay.draw(settings.batch, runtime.rng)
        with torch.no_grad():
            valued = self.target(moved := States(batch["next_cues"], batch["next_histories"]))
            choosing = self.agent(moved) if settings.double else valued
        wanted = targets(batch["rewards"], batch["is_last"], valued, choosing, settings.discount)
        values = self.trained(States(batch["cues"], batch["histories"]), batch["actions"])[:, 0]
        # Most moves earn nothing, and the Huber loss would take the rare hits for outliers.
        loss = error = functional.mse_loss(values, wanted)
        if self.imitates:
            taught = teacher_values(forest, objects)
            loss = error + _IMITATION_WEIGHT * imitation_loss(self.trained(forest.states), taught)
        runtime.update(loss, self.optimiser, clip=1, by_value=True)
        if (runtime.step + 1) % settings.target_every == 0:
            follow(self.target, self.agent, rate=1)
        return scalars | {"loss": error.item()}

    def validate(self) -> Validation:
        return judge_trees(self.agent, self.held_out, self.levels, self.runtime)

    def parts(self) -> Mapping[str, Any]:
        return {name: getattr(self, name) for name in ("agent", "target", "optimiser", "replay")}

    def export(self) -> dict[str, Tensor]:
        return self.agent.state_dict()
