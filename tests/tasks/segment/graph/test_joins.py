import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from rulesight.tasks.segment.arrays.labels import renumbered
from rulesight.tasks.segment.graph import Joins


def pairs_of(joins):
    return sorted(map(tuple, np.sort(joins.pairs, axis=1).tolist()))


@given(seed=st.integers(0, 2**32), reach=st.floats(0, 12))
def test_joins_are_the_objects_that_touch_and_some_that_share_a_neighbour(graph_of, seed, reach):
    superpixels = np.arange(1, 21).reshape(4, 5).repeat(3, 0).repeat(3, 1)
    node_objects = renumbered(np.append([0, 1], np.random.default_rng(seed).integers(9, size=19)))
    labels, joins = node_objects[superpixels], Joins.of(graph_of(superpixels), node_objects, reach)
    sides = np.vstack([np.column_stack([each[1:].ravel(), each[:-1].ravel()]) for each in (labels, labels.T)])
    touching = {(min(pair), max(pair)) for pair in sides.tolist() if 0 < min(pair) < max(pair)}
    assert pairs_of(joins.only(~joins.is_crossing)) == sorted(touching)
    assert len(set(pairs_of(joins))) == len(joins)
    assert (np.linalg.norm(joins.places[:, 0] - joins.places[:, 1], axis=1) <= reach + 1e-6).all()
    for ends in pairs_of(joins.only(joins.is_crossing)):
        one, other = ({sum(pair) - end for pair in touching if end in pair} for end in ends)
        assert one & other


def test_the_parts_of_a_rod_meet_on_either_side_of_the_one_that_crosses(graph_of, crossing_rods):
    joins = Joins.of(graph_of(*crossing_rods), np.arange(4), reach=10)
    across = joins.only(joins.is_crossing)
    assert pairs_of(across) == [(1, 2)]
    assert sorted(across.places[0].round().tolist()) == [[35, 31], [35, 39]]
