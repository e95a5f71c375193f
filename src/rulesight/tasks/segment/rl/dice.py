"""The reward that labels give: how well the cuts in a group of edges agree with the true ones."""

import torch
from torch import Tensor

from rulesight.tasks.segment.rl.groups import ObjectGroups, Subgraphs


def dice(actions: Tensor, cuts: Tensor, groups: Subgraphs | ObjectGroups) -> Tensor:
    """Score actions (S, E) against the true cuts (E,) in each group, from 0 to 1. Edges whose cut is NaN are left out.

    Cuts and merges are scored apart and averaged, so that the rarer of the two counts as much.
    """
    known, truth = ~cuts.isnan(), cuts.nan_to_num()
    # Adding 1 lets a group with nothing to cut reach the full score.
    scores = [
        (2 * groups.total(known * tried * true) + 1) / (groups.total(known * (tried**2 + true**2)) + 1)
        for tried, true in ((actions, truth), (1 - actions, 1 - truth))
    ]
    return torch.stack(scores).mean(0)


def mixed_reward(rules: Tensor, actions: Tensor, cuts: Tensor, groups: Subgraphs | ObjectGroups, tau: float) -> Tensor:
    """Average the rules' rewards (S, E) over each group, with Dice in place of a share `tau` on labelled edges."""
    shares = (tau * ~cuts.isnan()).expand_as(rules)
    if not shares.any():
        return groups.mean(rules)
    return groups.mean((1 - shares) * rules) + groups.mean(shares) * dice(actions, cuts, groups)
