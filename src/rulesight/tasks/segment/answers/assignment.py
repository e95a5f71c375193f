"""The cheapest one-to-one links between two sets of points, by laptrack, in time that grows with their number."""

import numpy as np
from laptrack import LapTrack
from numpy.typing import NDArray
from scipy import sparse
from scipy.spatial import KDTree

Rows = NDArray[np.intp]
Floats = NDArray[np.float64]

# laptrack compares every point with every other, so it gets a few independent neighbourhoods at a time.
_BUNDLE, _LARGEST_NEIGHBOURHOOD = 400, 2000
_CANDIDATES = 8


def near_pairs(these: Floats, those: Floats, reach: float) -> tuple[Rows, Rows, Floats]:
    """Give the rows of each of these with its few nearest of those within reach, and their distances."""
    distances, nearest = KDTree(those).query(these, _CANDIDATES, distance_upper_bound=reach)
    found = np.isfinite(distances)
    return np.nonzero(found)[0], nearest[found], distances[found]


def assign(earlier: Floats, later: Floats, cutoff: float) -> tuple[Rows, Rows]:
    """Give the rows of linked points. A link costs its squared length, and leaving both ends free costs `cutoff`."""
    starts, ends, lengths = near_pairs(earlier, later, cutoff**0.5)
    points, count = np.concatenate([earlier, later]), len(earlier)
    groups = _neighbourhoods(starts, ends + count, lengths, len(points))
    sizes = np.bincount(groups)
    is_plain = (sizes[groups[starts]] == 2) & (groups[starts] == groups[ends + count])
    links = [np.column_stack([starts, ends + count])[is_plain]]
    contested = np.flatnonzero(sizes[groups] > 2)
    bundles = (np.cumsum(sizes * (sizes > 2)) // _BUNDLE)[groups[contested]]
    tracker = LapTrack(cutoff=cutoff, track_start_cost=cutoff / 2, track_end_cost=cutoff / 2, gap_closing_cutoff=False)
    for bundle in np.unique(bundles):
        members = contested[bundles == bundle]
        before, after = members[members < count], members[members >= count]
        edges = tracker.predict([points[before], points[after]], split_merge_validation=False).edges
        links.append(np.array([(before[i], after[j]) for (_, i), (_, j) in edges], np.intp).reshape(-1, 2))
    linked = np.concatenate(links)
    return linked[:, 0], linked[:, 1] - count


def _neighbourhoods(starts: Rows, ends: Rows, lengths: Floats, count: int) -> Rows:
    """Group the points that compete for links. A group that is too large is parted at its longest ones."""
    while True:
        graph = sparse.coo_array((np.ones(len(starts)), (starts, ends)), shape=(count, count))
        groups = sparse.csgraph.connected_components(graph, directed=False)[1]
        too_large = np.bincount(groups)[groups[starts]] > _LARGEST_NEIGHBOURHOOD
        if not too_large.any():
            return groups
        kept = ~too_large | (lengths < np.quantile(lengths[too_large], 0.85))
        starts, ends, lengths = starts[kept], ends[kept], lengths[kept]
