import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import ndimage
from scipy.spatial import ConvexHull, distance
from skimage.measure import perimeter, regionprops

import rulesight
from rulesight.tasks.segment.arrays.saturation import saturated_pixels
from rulesight.tasks.segment.sizes import size_percentiles

label_arrays = arrays(
    np.int32, array_shapes(min_dims=2, max_dims=3, min_side=2, max_side=9), elements=st.integers(0, 4)
).filter(lambda labels: len(np.unique(labels[labels > 0])) > 1)


def table_of(labels, **options):
    return rulesight.measure(labels.astype(int), labels, **options).table


@settings(max_examples=100)
@given(label_arrays, st.sampled_from(["i2", "u1", "i4", "f4"]))
def test_measurements_agree_with_scikit_image_and_qhull(labels, dtype):
    pixels = np.random.default_rng(0).integers(-30000, 30000, (*labels.shape, 2)).astype(dtype)
    table, regions = rulesight.measure(pixels, labels, axes="ZYXC"[-pixels.ndim :]).table, regionprops(labels, pixels)
    for row, region in zip(table.to_dict("records"), regions, strict=True):
        corners = np.concatenate([region.coords + step for step in itertools.product((0, 1), repeat=labels.ndim)])
        others = [each.centroid for each in regions if each is not region]
        expected = {
            "label": region.label,
            "area_px" if labels.ndim == 2 else "volume_vox": region.area,
            **dict(zip(("x_px", "y_px", "z_px"), np.add(region.centroid[::-1], 0.5), strict=False)),
            "diameter_px": region.equivalent_diameter_area,
            "solidity": region.area / ConvexHull(corners).volume,
            "feret_max_px": distance.pdist(corners).max(),
            "nearest_px": distance.cdist([region.centroid], others).min(),
            "n_neighbours": len(set(labels[ndimage.binary_dilation(labels == region.label)]) - {0, region.label}),
            **{f"c2_{name}": region[f"intensity_{name}"][1] for name in ("min", "max", "mean", "median", "std")},
        }
        if labels.ndim == 2:
            normals = ConvexHull(corners).equations[:, :2]
            expected |= {"major_px": region.axis_major_length, "minor_px": region.axis_minor_length}
            expected |= {"perimeter_px": region.perimeter, "eccentricity": region.eccentricity}
            expected["feret_min_px"] = np.ptp(corners @ normals.T, axis=0).min()
            if region.eccentricity > 0.01:  # -90 and 90 degrees are one direction.
                assert np.cos(2 * (np.radians(row["orientation_deg"]) - region.orientation)) == pytest.approx(1)
        assert {name: row[name] for name in expected} == pytest.approx(expected, abs=2e-3, rel=1e-5)
        assert ("border" in row["flags"]) == ((region.coords == 0) | (region.coords + 1 == labels.shape)).any()


def test_solidity_and_the_longest_width_differ_a_little_from_scikit_images_which_draws_a_tighter_hull():
    y, x = np.mgrid[-20:20, -20:50] + 0.5
    disc = np.hypot(y, x) < 15
    for mask in disc, disc | (np.hypot(y, x - 28) < 15), disc & (np.hypot(y, x - 10) > 10):
        (region,), row = regionprops(mask.astype(int)), table_of(mask).iloc[0]
        assert 0 <= region.solidity - row["solidity"] < 0.04
        assert abs(row["feret_max_px"] - region.feret_diameter_max) < 1
    assert table_of(disc)["circularity"][0] == pytest.approx(4 * np.pi * disc.sum() / perimeter(disc) ** 2)


@pytest.mark.parametrize("steps", [(2, 0.5, 0.5), (1, 0.5)])
def test_a_ball_in_long_pixels_keeps_its_diameter(steps):
    labels = np.linalg.norm(np.meshgrid(*(np.arange(-12, 12.1, step) for step in steps), indexing="ij"), axis=0) < 10
    row = table_of(labels, pixel_size=steps).iloc[0]
    assert row[["diameter_px", "diameter_um"]].tolist() == pytest.approx([40, 20], rel=0.02)
    assert row[["feret_min_um", "feret_max_um"]].tolist() == pytest.approx([20, 20], rel=0.1)
    assert row.get("eccentricity", 0) < 0.25


@pytest.mark.parametrize(
    ("dtype", "highest", "share"), [("u1", 255, 0.25), ("u2", 4095, 0.25), ("u2", 4000, 0), ("f4", 255, None)]
)
def test_saturation_follows_the_cameras_bit_depth(dtype, highest, share):
    image = np.array([[highest, 9, 0, 9]], dtype)
    saturated = saturated_pixels(image[..., None])
    assert (None if saturated is None else saturated.mean()) == share
    assert ["saturated" in each for each in rulesight.measure(image, [[1, 1, 0, 2]]).table["flags"]] == [
        bool(share),
        False,
    ]


@given(st.lists(st.integers(1, 50), min_size=1, max_size=30))
def test_d50_is_the_median_and_by_volume_that_of_the_matter(diameters):
    sizes = size_percentiles(np.array(diameters, float), "px")
    assert sizes["d50_px"] == np.median(diameters)
    assert sizes["dv50_px"] == np.median(np.repeat(diameters, np.power(diameters, 3)))
    assert sizes["d90_px"] == pytest.approx(np.quantile(diameters, 0.9, method="averaged_inverted_cdf"))


@pytest.mark.parametrize(
    ("image", "labels", "options", "message"),
    [
        ((8, 9), (9, 8), {}, r"labels have shape \(9, 8\), but the image has shape \(8, 9\)"),
        ((8, 8, 8), (8, 8), {}, "Give `axes`"),
        ((2, 8, 8), (8, 8), {"cells": 3}, "has no channel '3'.*--cells"),
        ((8, 8), (8, 8), {"ring": "2um"}, "no pixel size, which --ring"),
        ((8, 8), (8, 8), {"stains": "he"}, "no colour image"),
        ((8, 8), (8, 8), {"spots": 1}, "--spot-diameter"),
        ((8, 8), (8, 8), {"positive": "c1_ratio>2"}, "no measured column.*--ring"),
        ((8, 8), (8, 8), {"positive": "__import__('os').getcwd()>1"}, "is not a column"),
        ((8, 8), (8, 8), {"positive": "area_px>1,000"}, "is not a column"),
    ],
)
def test_what_cannot_be_measured_is_named(image, labels, options, message):
    with pytest.raises(rulesight.RulesightError, match=message):
        rulesight.measure(np.ones(image), np.ones(labels, int), **options)


def test_no_object_gives_an_empty_table_whatever_is_asked():
    image, asked = np.random.default_rng(0).integers(200, size=(40, 40, 3)), {"spots": 1, "spot_diameter": 3}
    asked |= {"background": True, "ring": 2, "cells": 2, "stains": "he", "positive": "n_spots>1"}
    found = rulesight.measure(image, np.zeros((40, 40), int), **asked)
    assert (len(found.table), len(found.spots), found.cells.any()) == (0, 0, False)
    assert found.background == pytest.approx([100] * 3, abs=6)
