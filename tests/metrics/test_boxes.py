import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rulesight.metrics.boxes import BoxScores, box_iou

spans = st.lists(st.integers(0, 9), min_size=2, max_size=2).map(sorted)


@given(spans, spans, spans, spans)
def test_iou_equals_that_of_the_pixels(x1, y1, x2, y2):
    first, second = ({(x, y) for x in range(*xs) for y in range(*ys)} for xs, ys in ((x1, y1), (x2, y2)))
    boxes = (torch.tensor([xs, ys]).T.flatten().float() for xs, ys in ((x1, y1), (x2, y2)))
    assert box_iou(*boxes).item() == pytest.approx(len(first & second) / max(len(first | second), 1))


def test_one_box_may_recall_two_objects_but_pairs_with_one():
    scores = BoxScores([torch.tensor([[0.1, 0.2, 0], [0.6, 0.7, 0]])])
    assert (scores.recall(0.5), scores.recall(0.5, boxes=1), scores.one_to_one(0.5)) == (2 / 3, 0, (1 / 2, 1 / 3))
