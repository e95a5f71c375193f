"""Choose among events that compete for the same objects, and tell how sure each choice is.

Each object has two slots, its past and its future. An event fills up to three slots, and no slot is filled twice. An
event's gain is the logarithm of how much likelier the movie is with it than with its slots left empty.
"""

import numpy as np
from scipy import sparse
from scipy.optimize import LinearConstraint, milp
from scipy.special import expit

from rulesight.tasks.segment.tracks.detections import Floats, Marks, Rows

NO_SLOT = -1
_BUNDLE = 4000  # events for one call of the solver, whose time grows faster than their number


def chances(slots: Rows, gains: Floats, n_rounds: int = 12) -> Floats:
    """Estimate each event's probability by belief propagation. `slots` is (3, events)."""
    result = expit(gains)
    contested = np.flatnonzero(_is_contested(slots))
    slots, odds = slots[:, contested] + 1, np.exp(np.minimum(gains[contested], 60))
    is_real, flat = slots > 0, slots.ravel()
    rivalry = np.ones(slots.shape)  # for each slot of an event: 1, and the odds of the slot's other events
    for _ in range(n_rounds):
        claims = rivalry * (odds / rivalry.prod(0)) * is_real
        others = 1 + np.maximum(np.bincount(flat, claims.ravel())[slots] - claims, 0)
        rivalry = np.sqrt(rivalry * others)  # half a step, as whole ones swing to and fro
    odds /= rivalry.prod(0)
    result[contested] = odds / (1 + odds)
    return np.asarray(result)


def _is_contested(slots: Rows) -> Marks:
    users = np.bincount(slots.ravel() + 1, minlength=1)
    users[0] = 0
    return np.asarray((users[slots + 1] > 1).any(0))


def choose(slots: Rows, gains: Floats) -> Marks:
    """Mark the events with the highest total gain that share no slot, by HiGHS.

    Events that compete are solved together. Where too many do, they are solved in their order, in bundles that overlap.
    """
    is_chosen = gains > 0
    rows = np.flatnonzero(is_chosen)
    rows = rows[_is_contested(slots[:, rows])]
    if not len(rows):
        return is_chosen
    is_chosen[rows] = False
    use = _use(slots[:, rows])
    groups = sparse.csgraph.connected_components(sparse.block_array([[None, use.T], [use, None]]), directed=False)[1]
    rows = rows[np.argsort(groups[: len(rows)], kind="stable")]
    groups, is_filled = np.sort(groups[: len(rows)]), np.zeros(slots.max() + 2, bool)
    for start in range(0, len(rows), _BUNDLE):
        middle = min(start + _BUNDLE, len(rows))
        stop = min(int(np.searchsorted(groups, groups[middle - 1], "right")), middle + _BUNDLE)
        free = start + np.flatnonzero(~is_filled[slots[:, rows[start:stop]]].any(0))
        best = free[_best(slots[:, rows[free]], gains[rows[free]])]
        taken = rows[best[best < middle]]
        is_chosen[taken], is_filled[slots[:, taken]], is_filled[NO_SLOT] = True, True, False
    return is_chosen


def _use(slots: Rows) -> sparse.csr_array:
    """Give a matrix with a row for each slot in use, and a 1 for each event that fills it."""
    is_real = slots != NO_SLOT
    rows = np.unique(slots[is_real], return_inverse=True)[1]
    return sparse.csr_array((np.ones(len(rows)), (rows, np.nonzero(is_real)[1])))


def _best(slots: Rows, gains: Floats) -> Marks:
    if not len(gains):
        return np.zeros(0, bool)
    use = _use(slots)
    # Even if events may be taken in part, nearly all come out whole. Only the rest and their rivals need a search.
    shares = milp(-gains, constraints=LinearConstraint(use, ub=1), bounds=(0, 1)).x
    is_open = use.T @ (use @ (abs(shares - 0.5) < 0.499)) > 0
    is_open = use.T @ (use @ is_open) > 0
    is_taken = (shares > 0.5) & ~is_open
    if is_open.any():
        room = LinearConstraint(use[:, is_open], ub=1 - use @ is_taken)
        found = milp(-gains[is_open], constraints=room, integrality=1, bounds=(0, 1), options={"mip_rel_gap": 1e-3})
        is_taken[is_open] = found.x > 0.5
    return np.asarray(is_taken)


def confidences(slots: Rows, gains: Floats, believed: Floats, is_chosen: Marks) -> Floats:
    """Take the events' `chances`, and lower a chosen one's halfway to its odds against small changes to the choice."""
    local = 1 / (1 + odds_against(slots, gains, is_chosen))
    return np.where(is_chosen, np.sqrt(believed * np.minimum(believed, local)), believed)


def odds_against(slots: Rows, gains: Floats, is_chosen: Marks) -> Floats:
    """Sum, for each chosen event, the odds of the small changes to the choice that would drop it.

    A change takes one other event, drops those in its way, and takes the event that fits the slots so freed, if any.
    This sees two neighbours that may have swapped, which belief propagation is too sure about.
    """
    codes = np.append(np.random.default_rng(0).integers(1, 2**58, slots.max() + 1), 0)  # sums of them name sets
    keys, owner = codes[slots].sum(0), np.full(len(codes), -1)
    owner[slots[:, is_chosen]], owner[NO_SLOT] = np.flatnonzero(is_chosen), -1
    others = np.flatnonzero(~is_chosen)
    dropped = owner[slots[:, others]]
    freed = -(codes[slots[:, others]] * (dropped >= 0)).sum(0)
    dropped.sort(axis=0)
    dropped[1:][dropped[1:] == dropped[:-1]] = -1
    freed += np.append(keys, 0)[dropped].sum(0)
    order = np.argsort(keys)
    fitting = order[np.minimum(np.searchsorted(keys, freed, sorter=order), len(keys) - 1)]
    change = gains[others] - np.append(gains, 0)[dropped].sum(0)
    # Both events of a swap find each other, so each counts for half.
    change += np.where(keys[fitting] == freed, np.logaddexp(gains[fitting] - np.log(2), 0), 0)
    against = np.bincount(dropped.ravel() + 1, np.tile(np.exp(np.minimum(change, 5)), 3), len(gains) + 1)[1:]
    return np.asarray(against + np.exp(-np.maximum(gains, -5)))
