import numpy as np

from rulesight.tasks.segment.graph.region_graph import usual_sizes


def test_debris_does_not_set_the_usual_size_in_a_stack_whose_objects_are_all_cut_off():
    sizes = np.array([6000.0] * 5 + [300] * 11)
    usual, _ = usual_sizes(sizes, np.random.default_rng(0).random((16, 3)), sizes > 1000)
    assert (np.exp(usual) > 5000).all()
