"""The tree: each window has two children, from its best scaling and its best translation."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from rulesight.metrics.boxes import all_ious
from rulesight.tasks.locate.agent import (
    GROUPS,
    NAMES,
    NO_ACTION,
    WHOLE,
    States,
    moves,
    prospects,
    vote_cues,
    window_cues,
)
from rulesight.tasks.locate.votes import Guesses

Policy = Callable[[States], Tensor]  # values the 13 actions


@dataclass(frozen=True)
class Tree:
    """Nodes in breadth-first order, so that the children of node n are 2n + 1 and 2n + 2."""

    windows: Tensor  # (N, 4)
    actions: Tensor  # (N - 1,), that lead to the nodes from 1 on

    @property
    def action_pairs(self) -> list[tuple[str, str]]:
        return [(NAMES[scaling], NAMES[translation]) for scaling, translation in self.actions.view(-1, 2).tolist()]


@dataclass(frozen=True)
class Forest:
    """Trees of one shape, one for each image. The children of the node `forks[n]` are 2n + 1 and 2n + 2."""

    windows: Tensor  # (B, N, 4)
    actions: Tensor  # (B, N - 1), that lead to the nodes from 1 on
    forks: Tensor  # (F,), the nodes that have children
    moves_left: Tensor  # (F,), below each fork's children
    states: States  # (B, F), with each action's cues as they were when its group was chosen from

    def tree(self, image: int) -> Tree:
        return Tree(self.windows[image], self.actions[image])

    def branches(self) -> Tensor:
        """Tell (N, N) whether the second node is the first, or lies below it."""
        below = torch.eye(self.windows.shape[1], dtype=torch.bool)
        for number, fork in reversed(list(enumerate(self.forks.tolist()))):
            below[fork] |= below[2 * number + 1] | below[2 * number + 2]
        return below


@torch.no_grad()
def search(policy: Policy, guesses: Guesses, levels: int, history: int, most_forks: int | None = None) -> Forest:
    """Grow all images' trees side by side, one window at a time, so that each choice knows of all before it.

    With `most_forks`, only so many nodes of a level, drawn at random, get children. This bounds the cost of training.
    """
    guessed, trust = guesses
    images = torch.arange(len(guessed))
    windows, histories = WHOLE.repeat(len(images), 1, 1), torch.full((len(images), 1, history), NO_ACTION)
    covered, level = all_ious(windows, guessed)[:, 0], torch.tensor([0])
    actions, forks, left, cues = [], [], [], []
    for moves_left in reversed(range(levels - 1)):
        if most_forks and len(level) > most_forks:
            level = level[torch.randperm(len(level))[:most_forks]]
        options, first_child = moves(windows[:, level]), windows.shape[1]
        ious, claimed = prospects(options, guessed, moves_left), torch.zeros_like(covered)
        awaited = iter(_awaited(ious[..., -1]).unbind(1))
        for place, fork in enumerate(level.tolist()):
            seen = []
            for group in GROUPS:
                repeats = all_ious(options[:, place], windows).amax(-1)
                of_votes = vote_cues(ious[:, place], trust, covered, claimed, next(awaited))
                now = torch.cat([of_votes, window_cues(options[:, place], repeats, moves_left)], -1)
                chosen = group.start + policy(States(now, histories[:, fork]))[:, group].argmax(1)
                reached = ious[images, place, chosen]
                covered, claimed = covered.maximum(reached[..., 0]), claimed.maximum(reached[..., -1])
                windows = torch.cat([windows, options[images, place, chosen, None]], 1)
                past = torch.cat([histories[:, fork], chosen[:, None]], 1)[:, None, 1:]
                histories = torch.cat([histories, past], 1)
                actions.append(chosen)
                seen.append(now[:, group])
            cues.append(torch.cat(seen, 1))
        forks += level.tolist()
        left += [moves_left] * len(level)
        level = torch.arange(first_child, windows.shape[1])
    states = States(torch.stack(cues, 1), histories[:, forks])
    return Forest(windows, torch.stack(actions, 1), torch.tensor(forks), torch.tensor(left), states)


def _awaited(ious: Tensor) -> Tensor:
    """From what a level's actions can reach (B, forks, 13, M), give what the choices after each can (B, 2 forks, M)."""
    by_choice = torch.stack([ious[:, :, group].amax(2) for group in GROUPS], 2).flatten(1, 2)
    later = torch.cat([by_choice[:, 1:], torch.zeros_like(by_choice[:, :1])], 1)
    return later.flip(1).cummax(1).values.flip(1)
