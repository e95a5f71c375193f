"""The votes of one image refine the tree's windows, and rank them."""

from torch import Tensor

from rulesight.metrics.boxes import all_ious
from rulesight.tasks.locate.guesses import Guesses, gathered

_NEARNESS = 0.25  # With so low a power of the IoU, a vote's trust counts for more than its distance.


def refined(windows: Tensor, votes: Guesses) -> Tensor:
    """Move each window (N, 4) to votes that it overlaps. One that finds none left stays as it is."""
    boxes, free, nearness = windows.clone(), votes.trust[0], all_ious(windows, votes.boxes[0]) ** _NEARNESS
    # The windows take turns, and each claims the votes that it follows, so that they do not all end on one object.
    for _ in windows:
        claims, leaders = (nearness * free).max(1)
        if claims[index := claims.argmax()] <= 0:
            break
        box, left = gathered(votes, leaders[index, None])
        boxes[index], nearness[index], free = box[0], 0, free * left[0]
    return boxes


def scored(boxes: Tensor, votes: Guesses) -> Tensor:
    """Score boxes (N, 4) from 0 to 1 by the best vote's trust, times its IoU. A repeat of a better box scores less."""
    scores = (all_ious(boxes, votes.boxes[0]) * votes.trust[0]).amax(1)
    repeats = (all_ious(boxes, boxes) * (scores > scores[:, None])).amax(1)
    return scores * (1 - repeats**2)
