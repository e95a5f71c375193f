"""Sub-graphs: small groups of neighbouring edges, over which rewards are averaged."""

from collections import deque

import numpy as np

from rulesight.tasks.segment.graph import Indices, RegionGraph


def cover_with_subgraphs(graph: RegionGraph, size: int, rng: np.random.Generator) -> Indices:
    """Give (K, size) distinct edges per row, such that every edge is in some row.

    A sub-graph grows breadth-first from an uncovered edge. The background is no way through, since it would join
    unrelated places; when a clump of superpixels is used up, growth goes on from another uncovered edge.
    A graph of fewer than `size` edges makes one row, in which they repeat.
    """
    if graph.n_edges < size:
        return np.arange(size)[None] % graph.n_edges
    starts, listed = graph.incidence.indptr.tolist(), graph.incidence.indices.tolist()
    ends, is_background = graph.edges.ends.tolist(), graph.nodes.is_background.tolist()
    uncovered = dict.fromkeys(rng.permutation(graph.n_edges).tolist())
    rows = []
    while uncovered:
        held: dict[int, None] = {}
        visited: set[int] = set()
        queue: deque[int] = deque()
        while len(held) < size:
            if queue:
                edge = queue.popleft()
            else:
                edge = uncovered.popitem()[0] if uncovered else int(rng.integers(graph.n_edges))
            held[edge] = None
            uncovered.pop(edge, None)
            for node in ends[edge]:
                if node not in visited and not is_background[node]:
                    visited.add(node)
                    queue.extend(listed[starts[node] : starts[node + 1]])
        rows.append(list(held))
    return np.array(rows)
