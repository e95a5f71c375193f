from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rulesight.tiling import Tiling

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
