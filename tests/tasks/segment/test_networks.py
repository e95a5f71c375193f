import pytest
import torch

from rulesight.tasks.segment.features import observe
from rulesight.tasks.segment.networks import Actor, SubgraphCritic
from rulesight.tasks.segment.rewards import Judge
from rulesight.tasks.segment.rules import Ellipse, Size


@pytest.fixture
def seen(graph_of, two_discs):
    torch.manual_seed(0)
    return observe(graph_of(*two_discs), Judge((Size(), Ellipse()), (14, 30)))


def test_swapping_the_ends_of_edges_changes_nothing(seen):
    swapped = seen._replace(ends=seen.ends.flip(1))
    actor, critic = Actor(16, 2), SubgraphCritic(16, 2, [3])
    actions, subgraphs = torch.rand(2, len(seen.ends)), [torch.tensor([[0, 1, 6], [7, 8, 9]])]
    torch.testing.assert_close(actor(seen), actor(swapped))
    torch.testing.assert_close(critic(seen, actions, subgraphs), critic(swapped, actions, subgraphs))


def test_features_depend_on_no_unit_of_length(seen, graph_of, two_discs):
    enlarged = observe(graph_of(*two_discs, pixel=5.0), Judge((Size(), Ellipse()), (70, 150)))
    torch.testing.assert_close(tuple(seen), tuple(enlarged), atol=1e-4, rtol=0)
