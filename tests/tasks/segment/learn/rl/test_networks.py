import pytest
import torch

from rulesight.tasks.segment.learn.networks.policies import Actor, observe
from rulesight.tasks.segment.learn.rl.critics import SubgraphCritic, TwinObjectCritics
from rulesight.tasks.segment.learn.rl.groups import ObjectGroups, Subgraphs
from rulesight.tasks.segment.rules import Ellipse, Size
from rulesight.tasks.segment.rules.reward import RuleReward


@pytest.fixture
def observation(graph_of, two_discs):
    torch.manual_seed(0)
    return observe(graph_of(*two_discs), RuleReward((Size(), Ellipse()), (14, 30)))


def test_swapping_the_ends_of_edges_changes_nothing(observation):
    swapped = observation._replace(ends=observation.ends.flip(1))
    actor, critic = Actor(16, 2), SubgraphCritic(16, 2, [3])
    actions, subgraphs = torch.rand(2, len(observation.ends)), [Subgraphs(torch.tensor([[0, 1, 6], [7, 8, 9]]))]
    torch.testing.assert_close(actor(observation), actor(swapped))
    torch.testing.assert_close(critic(observation, actions, subgraphs), critic(swapped, actions, subgraphs))


def test_the_object_critics_differ_from_each_other_but_not_with_the_order_of_ends(observation):
    critics, changes = TwinObjectCritics(16, 2), torch.randn(2, len(observation.ends))
    node_objects = torch.tensor([[0, 1, 1, 1, 2, 2, 2], [0, 3, 3, 0, 4, 4, 5]])
    swapped = observation._replace(
        ends=torch.where(torch.rand(len(observation.ends), 1) < 0.5, observation.ends, observation.ends.flip(1))
    )
    values, again = (critics(view, changes, ObjectGroups(view, node_objects))[0] for view in (observation, swapped))
    torch.testing.assert_close(values, again)
    assert values.shape == (2, 6)  # five objects and one dropped superpixel
    assert not torch.allclose(*values)


def test_features_depend_on_no_unit_of_length(observation, graph_of, two_discs):
    enlarged = observe(graph_of(*two_discs, pixel=5.0), RuleReward((Size(), Ellipse()), (70, 150)))
    torch.testing.assert_close(tuple(observation), tuple(enlarged), atol=1e-4, rtol=0)
