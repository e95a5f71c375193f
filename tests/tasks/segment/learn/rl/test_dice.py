import numpy as np
import pytest
import torch

from rulesight.tasks.segment.learn.networks.policies import Observation
from rulesight.tasks.segment.learn.rl.environment import true_cuts
from rulesight.tasks.segment.learn.rl.groups import ObjectGroups, Subgraphs, cover_with_subgraphs, dice, mixed_reward

NAN = float("nan")


def test_the_truth_beats_its_split_and_merged_versions(graph_of, two_discs):
    graph = graph_of(*two_discs)
    partitions = np.array([[0, 1, 1, 1, 2, 2, 2], [0, 3, 4, 4, 5, 5, 5], [0, 6, 6, 6, 6, 6, 6]])
    actions = torch.from_numpy(np.stack([true_cuts(graph, nodes) for nodes in partitions]))
    cover = Subgraphs(torch.from_numpy(cover_with_subgraphs(graph, 6, np.random.default_rng(0))))
    observation = Observation(
        None, None, torch.from_numpy(graph.edges.ends), torch.from_numpy(graph.nodes.is_background)
    )
    objects = ObjectGroups(observation, torch.from_numpy(partitions))
    for scores in dice(actions, actions[0], cover), objects.to_edges(dice(actions, actions[0], objects)):
        truth, split, merged = scores.mean(1).tolist()
        assert truth == pytest.approx(1)
        assert max(split, merged) < 0.99


def test_dice_averages_cuts_and_merges_and_skips_unlabelled_edges():
    score = dice(torch.tensor([[1.0, 1, 0, 1]]), torch.tensor([1, 0, 0, NAN]), Subgraphs(torch.tensor([[0, 1, 2, 3]])))
    assert score.item() == pytest.approx(((2 + 1) / (2 + 1 + 1) + (2 + 1) / (1 + 2 + 1)) / 2)


def test_labels_take_their_share_only_on_labelled_edges():
    labelled_half_and_not = Subgraphs(torch.tensor([[0, 1], [1, 2], [2, 3]]))
    rules, actions, cuts = torch.full((1, 4), 0.2), torch.ones(1, 4), torch.tensor([1, 1, NAN, NAN])
    assert mixed_reward(rules, actions, cuts, labelled_half_and_not, 0.5)[0].tolist() == pytest.approx([0.6, 0.4, 0.2])


def test_a_contact_is_shared_and_a_dropped_superpixel_is_a_group():
    ends = torch.tensor([[0, 1], [1, 2], [2, 3], [0, 3]])
    groups = ObjectGroups(Observation(None, None, ends, torch.arange(4) == 0), torch.tensor([[0, 1, 1, 0]]))
    assert sorted(groups.total(torch.tensor([[1.0, 10, 100, 1000]])).tolist()) == [61, 1050]
