"""Each baseline on two touching discs of three superpixels each."""

import time
from dataclasses import replace

import numpy as np
import pytest
import torch

from rulesight.tasks.segment.learn import baselines
from rulesight.tasks.segment.learn.networks.embedder import pool
from rulesight.tasks.segment.rules import Ellipse, Size, Support
from rulesight.tasks.segment.rules.greedy_merging import greedy_search
from rulesight.tasks.segment.rules.reward import RuleReward

REWARD = RuleReward([Size(), Ellipse(), Support()], (16, 24))
DISCS, ONE_LUMP = [0, 1, 1, 1, 2, 2, 2], [0, 1, 1, 1, 1, 1, 1]


def groups(objects):
    """Number the objects in the order of their first superpixels."""
    order = list(dict.fromkeys(objects.tolist()))
    assert order[0] == 0
    assert sorted(order) == list(range(len(order)))
    return [order.index(each) for each in objects]


def by_embeddings(method, superpixels, graph, truth):
    """Run an embedding baseline on vectors that point one way in each true object."""
    features = pool(torch.eye(truth.max() + 1)[truth], superpixels, graph, "cosine")
    if method == "multicut":
        return baselines.embedding_multicut(graph, REWARD, features)
    return baselines.embedding_clustering(graph, REWARD, features, "cosine")


def test_the_ceiling_follows_the_majority_and_joins_nothing_that_lies_apart(regions_of):
    superpixels, labels = np.array([[0, 1, 1, 1, 2, 5, 3, 3, 3, 4]]), np.array([[9, 9, 9, 4, 4, 4, 4, 0, 0, 9]])
    assert groups(baselines.superpixel_ceiling(regions_of(superpixels, labels))) == [0, 1, 2, 0, 0, 2]


def test_the_ceiling_joins_a_rod_across_another_only_within_reach(regions_of, crossing_rods):
    assert groups(baselines.superpixel_ceiling(regions_of(*crossing_rods), reach=7)) == [0, 1, 0, 2]
    assert groups(baselines.superpixel_ceiling(regions_of(*crossing_rods), reach=9)) == [0, 1, 1, 2]


def test_boundary_multicut_cuts_only_where_the_evidence_shows_a_seam(graph_of, two_discs):
    superpixels, truth = two_discs
    assert groups(baselines.boundary_multicut(graph_of(superpixels, truth), REWARD)) == DISCS
    assert groups(baselines.boundary_multicut(graph_of(superpixels, truth > 0), REWARD)) == ONE_LUMP


@pytest.mark.parametrize(("diameters", "expected"), [((19, 21), DISCS), ((27, 29), ONE_LUMP)])
def test_greedy_search_follows_the_rules_where_the_evidence_is_silent(graph_of, two_discs, diameters, expected):
    superpixels, truth = two_discs
    reward = RuleReward([Size()], diameters)
    assert groups(greedy_search(graph_of(superpixels, truth > 0), reward)) == expected


def test_greedy_search_drops_what_the_evidence_doubts(graph_of, two_discs):
    graph = graph_of(*two_discs)
    doubted = replace(graph.nodes, foreground=graph.nodes.foreground * [1, 1, 1, 1, 0.3, 0.3, 0.3])
    assert groups(greedy_search(replace(graph, nodes=doubted), REWARD)) == [0, 1, 1, 1, 0, 0, 0]


def test_greedy_search_is_quick_on_thousands_of_edges(graph_of, two_discs):
    offsets = np.arange(400).reshape(20, 20).repeat(28, 0).repeat(46, 1)
    superpixels, truth = (np.tile(ids, (20, 20)) for ids in two_discs)
    graph = graph_of((superpixels + 6 * offsets) * (superpixels > 0), (truth + 2 * offsets) * (truth > 0))
    began = time.process_time()
    objects = greedy_search(graph, REWARD)
    assert time.process_time() - began < 3
    assert graph.n_edges > 4000
    assert np.bincount(objects).tolist() == [1] + [3] * 800


@pytest.mark.parametrize("method", ["multicut", "clustering"])
def test_embedding_baselines_follow_the_embeddings_and_not_the_evidence(graph_of, two_discs, method):
    superpixels, truth = two_discs
    lump = np.int64(truth > 0)
    assert groups(by_embeddings(method, superpixels, graph_of(superpixels, lump), truth)) == DISCS
    assert groups(by_embeddings(method, superpixels, graph_of(superpixels, truth), lump)) == ONE_LUMP


@pytest.mark.parametrize("method", ["multicut", "clustering"])
def test_like_embeddings_do_not_join_objects_that_lie_apart_and_specks_go(graph_of, method):
    superpixels = np.zeros((20, 50), np.int32)
    superpixels[2:18, 2:18], superpixels[2:18, 22:38], superpixels[5:7, 44:46] = 1, 2, 3
    objects = by_embeddings(method, superpixels, graph_of(superpixels), np.int64(superpixels > 0))
    assert groups(objects) == [0, 1, 2, 0]


@pytest.mark.parametrize(("value", "expected"), [(0, [0]), (1, [0, 1])])
def test_a_graph_without_edges_keeps_what_it_has(regions_of, graph_of, value, expected):
    superpixels = np.full((18, 18), value)
    graph = graph_of(superpixels)
    for objects in (
        baselines.superpixel_ceiling(regions_of(superpixels)),
        baselines.boundary_multicut(graph, REWARD),
        greedy_search(graph, REWARD),
        by_embeddings("multicut", superpixels, graph, superpixels),
        by_embeddings("clustering", superpixels, graph, superpixels),
    ):
        assert objects.tolist() == expected
