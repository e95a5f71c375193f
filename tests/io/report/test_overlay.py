import numpy as np

from rulesight.io.report.overlay import FLAGGED_COLOURS, PLAIN_COLOURS, draw_outlines, to_display


def test_display_ignores_offset_and_a_hot_pixel():
    ramp = np.tile(np.arange(100, dtype=np.uint16) + 32768, (100, 1))
    ramp[0, 0] = 65535
    assert to_display(ramp)[1, [0, 33, 99]].tolist() == [[0] * 3, [85] * 3, [255] * 3]
    assert not to_display(np.full((4, 4, 2), 7)).any()


def test_neighbours_differ_flagged_objects_are_warm_and_insides_are_untouched():
    picture = draw_outlines(np.zeros((1, 4, 3), np.uint8), np.array([[1, 2, 3, 0]]), np.arange(3) == 2, zoom=3)
    first, second, third, background = map(tuple, picture[0, ::3].tolist())
    assert (first, second, third, background) == (*PLAIN_COLOURS[:2], FLAGGED_COLOURS[0], (0, 0, 0))
    assert not picture[1, 1::3].any()
