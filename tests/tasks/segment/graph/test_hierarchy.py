import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from rulesight.tasks.segment.graph.hierarchy import Hierarchy
from rulesight.tasks.segment.model.rater import best_ious, shared_pixels, true_ratings


def groups_of(hierarchy):
    owner, node = hierarchy.members()
    return [frozenset(node[owner == each].tolist()) for each in range(owner.max() + 1)]


@given(seed=st.integers(0, 2**32), may_drop=st.booleans())
def test_the_best_partition_is_the_best_of_all_choices_of_candidates(graph_of, seed, may_drop):
    rng, graph = np.random.default_rng(seed), graph_of(np.arange(1, 7).reshape(2, 3).repeat(3, 0).repeat(3, 1))
    hierarchy = Hierarchy.of(graph, rng.beta(0.5, 0.5, graph.n_edges))
    groups = groups_of(hierarchy)
    assert len(set(groups)) == len(groups)
    assert all(one <= other or other <= one or not one & other for one, other in itertools.combinations(groups, 2))
    gains, totals = rng.normal(size=len(groups)), []
    for taken in itertools.product((False, True), repeat=len(groups)):
        nodes = [node for group in itertools.compress(groups, taken) for node in group]
        if len(nodes) == len(set(nodes)) and (may_drop or len(nodes) == 6):
            totals.append(gains @ taken)
    chosen = hierarchy.best_partition(gains, may_drop=may_drop)
    assert gains[np.unique(chosen[chosen >= 0])].sum() == pytest.approx(max(totals))


def test_a_true_object_is_rated_1_and_its_part_or_a_pair_by_their_overlap(two_discs):
    superpixels, truth = two_discs
    groups = np.array([[0, 1, 1, 1, 0, 0, 0], [0, 0, 0, 0, 1, 1, 1], [0, 1, 1, 1, 1, 1, 1], [0, 1, 0, 0, 0, 0, 0]])
    ratings = true_ratings(best_ious(sparse.csr_array(groups), shared_pixels(superpixels, truth)))
    assert ratings == pytest.approx([1, 1, (0.5 - 0.4) / 0.5, 0])
