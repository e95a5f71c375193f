"""Scores by feedback, the outlines that dots get, clicks, and rules on a second channel. None of it needs torch."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import ndimage

import rulesight
from rulesight.metrics.instances import InstanceScores, Matches
from rulesight.rules import Contrast, Intensity
from rulesight.tasks.segment.images.listed import LoadedImage
from rulesight.tasks.segment.model.segmenter import Segmenter
from rulesight.tasks.segment.teaching.answers import best_answers
from rulesight.tasks.segment.teaching.feedback import Example, Feedback

CENTRES = np.array([(40, 40), (40, 76), (40, 170), (120, 50), (120, 150)])


def discs(centres=CENTRES, shape=(170, 220), radius=19):
    distances = np.linalg.norm(np.moveaxis(np.indices(shape), 0, -1)[..., None, :] - centres, axis=-1)
    labels = ((distances.argmin(-1) + 1) * (distances.min(-1) < radius)).astype(np.int32)
    return 20 + ndimage.gaussian_filter(100.0 * (labels > 0), 1) + np.random.default_rng(0).normal(0, 2, shape), labels


def f1(labels, truth, iou=0.8):
    (scores := InstanceScores()).add(labels, truth)
    return scores.f1(iou)


@pytest.fixture
def clicks():
    return rulesight.find(discs()[0], (28, 50), objects="bright").clicks()


@settings(max_examples=40, derandomize=True, deadline=None)
@given(arrays(np.int32, (2, 4, 5), elements=st.integers(0, 3)))
def test_whole_labels_score_as_evaluate_does(pair):
    assert Feedback.of_labels(pair[1]).score(pair[0]).f1 == f1(*pair, 0.5)


@pytest.mark.parametrize(("is_complete", "matches"), [(True, Matches(1, 3, 3)), (False, Matches(2, 2, 4))])
def test_an_object_needs_exactly_one_dot_and_partial_feedback_judges_only_what_it_touches(is_complete, matches):
    found, rejected = np.array([[1, 2, 2, 0, 3, 4, 0]], np.int32), np.array([[0, 0, 0, 0, 0, 1, 2]], np.int32)
    dots = np.array([(0, 0), (0, 1), (0, 2), (0, 3)])
    assert Feedback(0 * found, dots, rejected, is_complete).score(found).matches[0] == matches


@pytest.mark.parametrize("by_dot", [True, False])
def test_an_object_across_the_seam_of_two_tiles_counts_once(by_dot):
    found, truth = np.array([[1, 1, 1, 1, 1, 0, 0]], np.int32), np.array([[0, 1, 1, 1, 1, 1, 0]], np.int32)
    dots, left = np.array([(0, 4)])[: int(by_dot)], np.arange(7)[None] < 3
    one, other = (Feedback(truth * (not by_dot), dots, 0 * truth, zone=zone).score(found) for zone in (left, ~left))
    assert (one + other).matches[0] == Matches(1, 0, 0)


@pytest.mark.parametrize("is_complete", [True, False])
def test_dots_get_their_objects_outlines_and_the_rest_is_ground_or_a_guess(is_complete):
    image, truth = discs()
    origin = rulesight.find(image, (28, 50), objects="bright")._source
    working = (segmenter := Segmenter.ready(origin.config)).working(LoadedImage(origin.frames.read(0)))
    feedback = Feedback(0 * truth, CENTRES[:4] + np.array([6, -5]), 0 * truth, is_complete)
    ((labels, weights),) = best_answers(segmenter, [Example(working, feedback)])
    truth = Feedback.of_labels(truth).resized(labels.shape).labels
    assert f1(labels, truth * (truth < 5) if is_complete else truth) == 1
    assert weights[truth == 3].mean() > 0.95
    assert (weights[truth == 5].mean() > 0.5) == is_complete


def test_each_click_is_undone_by_its_opposite_and_by_undo(clicks):
    found, truth = clicks.labels.copy(), discs()[1]
    assert f1(found, truth) == 1
    clicks.join((40, 58))
    assert clicks.labels[40, 40] == clicks.labels[40, 58] == clicks.labels[40, 76] > 0
    clicks.split((40, 40))
    assert f1(clicks.labels, truth) == 1
    clicks.join(*CENTRES[:2])
    clicks.split((44, 36), (36, 80))
    clicks.reject(CENTRES[2])
    assert f1(clicks.labels, truth * (truth != 3)) == 1
    clicks.add(CENTRES[2] + 7)
    assert (f1(clicks.labels, truth), len(clicks)) == (1, 6)
    while clicks.undo():
        pass
    assert np.array_equal(clicks.labels, found)
    assert not clicks.feedback().marks_objects


def test_clicks_and_brush_strokes_become_feedback(clicks):
    clicks.confirm(CENTRES[0])
    clicks.reject(CENTRES[1])
    clicks.add((100, 100))
    clicks.labels[clicks.labels == clicks.labels[*CENTRES[2]]] = 0
    clicks.labels[115:125, 50:75] = clicks.labels[*CENTRES[3]]
    feedback = clicks.feedback()
    assert (feedback.labels[*CENTRES.T] > 0).tolist() == [True, False, False, True, False]
    assert (feedback.rejected[*CENTRES.T] > 0).tolist() == [False, True, True, False, False]
    assert feedback.dots.tolist() == [[100, 100]]
    assert not feedback.labels[100, 100]


def test_a_click_on_nothing_does_nothing_and_one_outside_is_refused(clicks):
    assert [clicks.confirm((5, 5)), clicks.split((5, 5)), clicks.join((165, 215)), len(clicks)] == [None, None, None, 0]
    with pytest.raises(rulesight.InputError, match="no place"):
        clicks.add((5, 220))


def test_every_object_is_asked_about_once_unless_it_is_skipped(clicks):
    asked = []
    clicks.skip(discs()[1] == 2)
    while questions := clicks.questions():
        _, place, label, _ = questions[0]
        asked += [discs()[1][place]] * bool(label)
        (clicks.confirm if label else clicks.reject)(place)
    assert sorted(asked) == [1, 3, 4, 5]


def test_clicks_work_in_a_stack():
    image, truth = discs(np.array([(14, 20, 20), (14, 20, 55)]), (28, 40, 76), 9)
    clicks = rulesight.find(image, (14, 24), objects="bright").clicks()
    clicks.join((14, 20, 20), (14, 20, 55))
    clicks.split((14, 20, 20))
    clicks.reject((14, 20, 55))
    clicks.add((13, 22, 54))
    assert f1(clicks.labels, truth, 0.6) == 1


@pytest.mark.parametrize(
    ("rule", "kept"),
    [
        (Contrast(channel=2), [1, 5]),
        (Contrast(channel=2, maximum=0.8), [4]),
        (Intensity(channel=2, range=(330, 1e4)), [3, 5]),
    ],
)
def test_a_rule_reads_another_channel_whose_ground_is_uneven(rule, kept):
    image, truth = discs()
    marker = (100 + 2.0 * np.arange(220)) * np.array([1, 1.5, 1, 1, 0.5, 1.5])[truth]
    found = rulesight.find(np.stack([image, marker]), (28, 50), objects="bright", axes="CYX", channel=1, rules=[rule])
    assert f1(found.labels, truth * np.isin(truth, kept)) == 1


def test_a_rule_on_a_missing_channel_names_it():
    with pytest.raises(rulesight.InputError, match="has no channel 'GFP'"):
        rulesight.find(discs()[0], (28, 50), objects="bright", rules=[Contrast(channel="GFP")])
