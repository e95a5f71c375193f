from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rulesight.tiling import Tiling, tiles_with_margins

TILINGS = st.builds(Tiling, st.integers(8, 20), st.integers(0, 6), st.booleans())


@given(TILINGS, st.integers(1, 200))
def test_spans_are_the_fewest_that_cover_with_the_overlap(tiling, length):
    spans = tiling.spans(length)
    assert (spans[0].start, spans[-1].stop) == (0, length)
    assert all(first.stop - second.start >= tiling.overlap for first, second in pairwise(spans))
    assert max(span.stop - span.start for span in spans) <= tiling.side
    assert len(spans) == 1 or (len(spans) - 1) * (tiling.side - tiling.overlap) + tiling.overlap < length


@given(TILINGS, st.integers(1, 60), st.integers(1, 60))
def test_blending_tiles_of_one_map_gives_that_map(tiling, height, width):
    whole = np.random.default_rng(0).random((2, height, width), np.float32)
    bands = tiling.blend(lambda window: whole[:, *window], (height, width))
    assert np.concatenate([scores for _, scores in bands], 1) == pytest.approx(whole, abs=1e-5)


@given(st.integers(1, 90), st.integers(1, 90), st.floats(4, 40))
def test_every_pixel_lies_in_one_core_and_its_window_holds_that(height, width, side):
    owners = np.zeros((height, width), int)
    for tile in tiles_with_margins(owners.shape, (side, side), (3, 5), 8):
        owners[tile.window][tile.core_in_window] += 1
        assert all(part.start % 8 == 0 for part in tile.core)
    assert (owners == 1).all()
