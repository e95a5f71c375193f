"""Percentiles that allow for the edge, and the means of directions."""

import numpy as np
import pandas as pd
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st

from rulesight.tasks.segment.sizes import direction_spread, mean_direction, median_direction, size_percentiles


@given(st.lists(st.tuples(st.integers(1, 50), st.integers(1, 4)), min_size=1, max_size=12))
def test_a_weight_counts_as_so_many_objects(pairs):
    diameters, weights = np.transpose(pairs)
    repeated = np.repeat(diameters, weights).astype(float)
    found = size_percentiles(diameters.astype(float), "px", weights.astype(float))
    assert found == pytest.approx(size_percentiles(repeated, "px"))
    assert found["d50_px"] == np.median(repeated)


@given(st.lists(st.floats(-20, 20), min_size=2, max_size=9), st.floats(-180, 180))
def test_directions_turn_with_the_objects(angles, turn):
    turned = (np.add(angles, turn) + 90) % 180 - 90
    for average in mean_direction, median_direction:
        assert np.sin(np.radians(average(turned) - average(angles) - turn)) == pytest.approx(0, abs=1e-9)
    assert np.isclose(median_direction(angles), np.median(angles))
    assert direction_spread(turned) == pytest.approx(np.std(angles, ddof=1), abs=1e-9)


def test_large_objects_count_in_full_although_the_edge_cuts_most_of_them(cli, tmp_path):
    """A powder has two large squares for each small one. Over all placings, the edge spares more of the small."""
    powder = np.zeros((32, 32), np.uint8)
    powder[:14, :14], powder[16:30, :14], powder[:2, 20:22] = 1, 2, 3
    fields = np.stack([np.roll(powder, (y, x), (0, 1)) for y in range(0, 32, 4) for x in range(0, 32, 4)])
    for name in "images", "labels":
        tifffile.imwrite(tmp_path / f"{name}.tif", fields, imagej=True, metadata={"axes": "TYX"})
    cli(
        "segment", "measure", tmp_path / "images.tif", tmp_path / "labels.tif", "--out", tmp_path / "out", "--no-report"
    )
    whole = pd.read_csv(tmp_path / "out/objects.csv").query("flags != flags")
    assert whole["area_px"].median() == 4
    assert pd.read_csv(tmp_path / "out/sizes.csv")["d50_px"][0] == pytest.approx(28 / np.sqrt(np.pi))
