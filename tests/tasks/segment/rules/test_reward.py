import itertools

import numpy as np
import pytest

from rulesight.tasks.segment.graph.objects import Objects
from rulesight.tasks.segment.rules import Ellipse, Ring, Size, Support
from rulesight.tasks.segment.rules.reward import RuleReward

REWARD = RuleReward((Size(), Ellipse(), Support()), (14, 30))


def test_the_true_partition_alone_earns_the_top_reward(graph_of, two_discs):
    graph = graph_of(*two_discs)
    rewards = {}
    for cuts in itertools.product((0, 1), repeat=5):
        parts = np.cumsum([0, 1, *cuts])
        for kept in itertools.product((0, 1), repeat=parts[-1]):
            node_objects = np.append(0, np.cumsum(kept) * kept)[parts]
            rewards[tuple(node_objects)] = REWARD.edge_rewards(graph, node_objects).mean()
    truth = rewards.pop((0, 1, 1, 1, 2, 2, 2))
    assert truth > max(rewards.values()) + 0.1


def test_two_discs_that_touch_fill_their_ellipse_as_geometry_says(graph_of):
    y, x = np.mgrid[-25:25, -25:65] + 0.5
    graph = graph_of((np.hypot(y, x) < 20) + 2 * (np.hypot(y, x - 40) < 20))
    assert Objects.from_partition(graph, np.array([0, 1, 1]), (1, 2)).fill == pytest.approx([2 / 5**0.5], abs=0.005)


def test_a_speck_is_dropped_but_an_odd_object_is_kept(graph_of):
    labels = np.zeros((60, 60), int)
    labels[2:4, 2:5], labels[10:55, 10:55] = 1, 2
    graph = graph_of(labels)
    kept, dropped = (REWARD.node_rewards(graph, np.array(objects))[1:] for objects in ([0, 1, 2], [0, 0, 0]))
    assert (kept > dropped).tolist() == [False, True]


def test_a_speck_joins_one_neighbour_and_does_not_bridge_two(graph_of):
    labels = np.zeros((30, 50), int)
    labels[5:25, 4:24], labels[5:25, 26:46], labels[14:17, 24:26] = 1, 2, 3
    graph = graph_of(labels)
    actions = np.where((graph.edges.ends == (2, 3)).all(1), 0.7, 0.99)
    _, first, second, speck = REWARD.final_objects(graph, actions)
    assert {first, second} == {1, 2}
    assert speck == second


def test_a_selecting_rule_leaves_objects_out(graph_of):
    labels = np.zeros((100, 100), int)
    labels[40:60, 40:60], labels[40:60, 75:95] = 1, 2
    reward = RuleReward((*REWARD.rules, Ring(radius=(30, 40))), REWARD.diameters)
    assert reward.final_objects(graph_of(labels), np.ones(2)).tolist() == [0, 0, 1]
