import pytest
import torch

from rulesight.tasks.segment.groups import ObjectGroups, Subgraphs
from rulesight.tasks.segment.networks import Actor, SubgraphCritic, TwinObjectCritics
from rulesight.tasks.segment.observation import observe
from rulesight.tasks.segment.rewards import Judge
from rulesight.tasks.segment.rules import Ellipse, Size


@pytest.fixture
def seen(graph_of, two_discs):
    torch.manual_seed(0)
    return observe(graph_of(*two_discs), Judge((Size(), Ellipse()), (14, 30)))


def test_swapping_the_ends_of_edges_changes_nothing(seen):
    swapped = seen._replace(ends=seen.ends.flip(1))
    actor, critic = Actor(16, 2), SubgraphCritic(16, 2, [3])
    actions, subgraphs = torch.rand(2, len(seen.ends)), [Subgraphs(torch.tensor([[0, 1, 6], [7, 8, 9]]))]
    torch.testing.assert_close(actor(seen), actor(swapped))
    torch.testing.assert_close(critic(seen, actions, subgraphs), critic(swapped, actions, subgraphs))


def test_the_object_critics_differ_from_each_other_but_not_with_the_order_of_ends(seen):
    critics, changes = TwinObjectCritics(16, 2), torch.randn(2, len(seen.ends))
    node_objects = torch.tensor([[0, 1, 1, 1, 2, 2, 2], [0, 3, 3, 0, 4, 4, 5]])
    swapped = seen._replace(ends=torch.where(torch.rand(len(seen.ends), 1) < 0.5, seen.ends, seen.ends.flip(1)))
    values, again = (critics(view, changes, ObjectGroups(view, node_objects))[0] for view in (seen, swapped))
    torch.testing.assert_close(values, again)
    assert values.shape == (2, 6)  # five objects and one dropped superpixel
    assert not torch.allclose(*values)


def test_features_depend_on_no_unit_of_length(seen, graph_of, two_discs):
    enlarged = observe(graph_of(*two_discs, pixel=5.0), Judge((Size(), Ellipse()), (70, 150)))
    torch.testing.assert_close(tuple(seen), tuple(enlarged), atol=1e-4, rtol=0)
