"""How the axes of an array are told."""

import numpy as np
import pytest
import xarray
import zarr

from rulesight.errors import InputError
from rulesight.tasks.segment.frames import frames_of
from rulesight.tasks.segment.settings import Reading


def noise(*shape, dtype=np.uint16):
    return np.random.default_rng(0).integers(0, 200, shape).astype(dtype)


@pytest.mark.parametrize(
    ("array", "said", "axes"),
    [
        (noise(2, 20, 20), {"channel": 1}, "CYX"),
        (noise(20, 20, 5), {"channel": 1}, "YXC"),
        (noise(12, 2, 20, 20), {"channel": 1}, "ZCYX"),
        (noise(20, 20, 4), {}, "YXC"),
        (noise(20, 20, 4, dtype=np.uint8), {}, "YXS"),
        (noise(2, 20, 20), {"pixel_size": (2, 1, 1)}, "ZYX"),
        (noise(12, 20, 20), {}, "ZYX"),
        (xarray.DataArray(noise(5, 20, 20), dims=("time", "Y", "x")), {}, "TYX"),
        (zarr.array(noise(5, 20, 20), dimension_names=("c", "y", "x")), {}, "CYX"),
        (xarray.DataArray(noise(12, 20, 20)), {}, "ZYX"),
    ],
)
def test_axes_follow_from_names_and_lengths(array, said, axes):
    assert frames_of(array, Reading(**said)).axes == axes


def test_a_few_planes_may_be_channels_or_slices():
    with pytest.raises(InputError, match="'CYX'"):
        frames_of(noise(3, 20, 20), Reading())


def test_the_coordinates_of_an_xarray_name_its_channels():
    array = xarray.DataArray(noise(2, 20, 20), {"channel": ["DAPI", "GFP"]}, ("channel", "y", "x"))
    assert frames_of(array, Reading()).read(0).channel_names == ("DAPI", "GFP")
