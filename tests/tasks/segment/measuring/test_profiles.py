"""The features of `--profile` against cp_measure's, and profiles.csv as pycytominer reads it."""

import itertools
import re
import warnings

import numpy as np
import pandas as pd
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import ndimage
from scipy.spatial import KDTree
from skimage.measure import regionprops

import rulesight
from rulesight.tasks.segment.measuring.morphometry import enclosing_circles


def field(shape=(96, 120), seed=0, grain=1.5):
    """Give two channels, and ragged cells that touch each other and the edge. The first channel shows nuclei."""
    rng = np.random.default_rng(seed)

    def noise(sigma):
        return (smooth := ndimage.gaussian_filter(rng.normal(size=shape), sigma)) / smooth.std()

    away, nearest = KDTree(rng.uniform(0, shape, (7, len(shape)))).query(np.moveaxis(np.indices(shape), 0, -1))
    cells = (nearest + 1) * (away + 2 * noise(3) < 17)
    light = [20 + 130 * (away < 7) + 8 * noise(1), 10 + (cells > 0) * (90 + 30 * noise(grain))]
    return np.clip(light, 0, 255).astype(np.uint8), cells


def as_cp_measure_names_it(column):
    name = re.sub(r"_c\d", "", column.partition("_")[2])
    name = re.sub("^(AreaShape|Texture)_", "", name).replace("Correlation_Correlation", "Correlation_Pearson")
    return name + {"c1_c2": "_1", "c2_c1": "_2"}[column[-5:]] if re.search("_(K|Manders)_", column) else name


def by_cp_measure(labels, channels):
    core = pytest.importorskip("cp_measure.bulk")
    from cp_measure.core import measurecolocalization as both

    functions = core.get_core_measurements() if labels.ndim == 2 else core.get_core_measurements_3d()
    with warnings.catch_warnings(action="ignore"):
        found = {name: each for function in functions.values() for name, each in function(labels, channels[1]).items()}
        for function in both.get_correlation_pearson, both.get_correlation_manders_fold, both.get_correlation_overlap:
            found |= function(*channels, labels)
    return found


@pytest.mark.parametrize(("shape", "least"), [((96, 120), 210), ((20, 44, 48), 215)])
def test_every_feature_of_nucleus_cell_and_cytoplasm_equals_that_of_cp_measure(shape, least):
    image, cells = field(shape)
    found = rulesight.measure(image, cells, nuclei=1, profile=True)
    parts = {"Nuclei": found.nuclei, "Cells": cells, "Cytoplasm": cells * (found.nuclei == 0)}
    for part, labels in parts.items() if len(shape) == 2 else [("Cells", cells)]:
        ids, compact = np.unique(labels, return_inverse=True)
        theirs, table = by_cp_measure(compact, image / 255), found.table.set_index("label").loc[ids[1:]]
        # In stacks it has no radii, leaves cut faces out of the surface, and takes the ground from beyond the image.
        own_way = "Radi(us|al)|SurfaceArea|Granularity" if len(shape) == 3 else "^$"
        columns = [
            each for each in table if re.match(f"{part}_", each) and not re.search(f"{own_way}|(?<!c2)_c1(?!_c2)", each)
        ]
        assert len(columns) >= least
        differing = {
            name: (table[name].to_numpy(), expected)
            for name in columns
            if not np.allclose(table[name], expected := theirs[as_cp_measure_names_it(name)], 1e-5, 1e-6, True)
        }
        assert not differing


@settings(max_examples=40, deadline=None, derandomize=True)
@given(arrays(np.int32, (6, 7), elements=st.integers(0, 3)).filter(lambda each: len(set(each.flat) - {0}) > 1))
def test_specks_lines_and_scattered_objects_have_the_shapes_that_scikit_image_gives(labels):
    table = rulesight.measure(labels.astype(np.uint8), labels, profile=True).table
    for ours, theirs in ("ConvexArea", "area_convex"), ("EulerNumber", "euler_number"), ("Extent", "extent"):
        assert table[f"Nuclei_AreaShape_{ours}"].tolist() == pytest.approx(
            [each[theirs] for each in regionprops(labels)]
        )
    assert not np.isinf(table.filter(like="Nuclei_").to_numpy(float)).any()


@settings(max_examples=100, deadline=None, derandomize=True)
@given(st.lists(st.builds(complex, st.integers(0, 9), st.integers(0, 9)), min_size=1, max_size=9))
def test_no_smaller_circle_holds_the_points(points):
    (centre,), (radius,) = enclosing_circles(np.zeros(len(points), int), np.array(points))
    assert np.abs(np.subtract(points, centre)).max() == pytest.approx(radius)
    # A circle is the smallest if its points lie in no open half of it.
    turns = np.sort([np.angle(each - centre) for each in points if abs(each - centre) > radius - 1e-7])
    assert radius == 0 or np.diff(turns, append=turns[0] + 2 * np.pi).max() <= np.pi + 1e-6


def test_the_profile_is_the_same_at_any_bit_depth_and_can_be_asked_of_no_objects():
    image, cells = field()
    first, *others = (
        rulesight.measure(each, cells, profile=True).table.filter(like="Nuclei_")
        for each in (image, image * np.uint16(257), image.astype(np.uint16), image / 255)
    )
    for other in others:
        pd.testing.assert_frame_equal(first, other, rtol=1e-4, atol=1e-6)
    assert rulesight.measure(image, 0 * cells, profile=True).table.empty


@pytest.fixture
def plate(tmp_path):
    for folder in "images", "labels":
        (tmp_path / folder).mkdir()
    for seed, (well, site) in enumerate(itertools.product(["b2", "b3", "b4", "b5", "b6"], "12")):
        image, cells = field((64, 64), seed, grain=0.5 if well < "b4" else 2.5)
        metadata = {"axes": "CYX", "Channel": {"Name": ["DNA", "Mito_Red"]}}
        tifffile.imwrite(tmp_path / f"images/{well}_{site}.tif", image, ome=True, metadata=metadata)
        tifffile.imwrite(tmp_path / f"labels/{well}_{site}.tif", (cells * (well != "b6")).astype(np.uint8))
    (tmp_path / "map.csv").write_text("well,treatment\nB2,fine\nB3,fine\nB4,coarse\nB5,coarse\nB6,dead\n")
    return "segment", "measure", tmp_path / "images", tmp_path / "labels", "--out", tmp_path / "out", "--no-report"


def test_each_well_has_the_medians_of_its_objects_and_pycytominer_takes_them_as_they_are(plate, cli, tmp_path):
    wells = "--pattern", r"(?P<well>b\d)_(?P<site>\d)", "--plate-map", tmp_path / "map.csv"
    cli(*plate, *wells, "--profile", "--nuclei", "DNA", "--keep", "Cells_AreaShape_Area>60")
    profiles, objects = (pd.read_csv(tmp_path / f"out/{name}.csv") for name in ("profiles", "objects"))
    assert profiles[["Metadata_Well", "Metadata_treatment", "Metadata_Site_Count"]].to_numpy().tolist() == [
        ["B02", "fine", 2],
        ["B03", "fine", 2],
        ["B04", "coarse", 2],
        ["B05", "coarse", 2],
    ]
    assert objects["area_px"].min() > 60
    medians = objects.filter(regex="^(Nuclei|Cells|Cytoplasm)_").groupby(objects["well"]).median()
    assert profiles[medians.columns].to_numpy() == pytest.approx(medians.to_numpy(), rel=1e-6, nan_ok=True)
    contrast = profiles["Cytoplasm_Texture_Correlation_MitoRed_3_00_256"]
    assert contrast[:2].max() < contrast[2:].min()
    assert not pd.read_csv(tmp_path / "out/wells.csv").filter(like="Cells_").size
    pycytominer = pytest.importorskip("pycytominer")
    with warnings.catch_warnings(action="ignore"):
        chosen = pycytominer.feature_select(pycytominer.normalize(str(tmp_path / "out/profiles.csv")))
    assert chosen.filter(regex="^(Nuclei|Cells|Cytoplasm)_").shape[1] > 200


def test_without_wells_each_image_has_a_profile_which_goes_when_it_is_no_longer_asked_for(plate, cli, tmp_path):
    cli(*plate, "--profile")
    assert pd.read_csv(tmp_path / "out/profiles.csv")["Metadata_Image"].tolist()[:3] == ["b2_1", "b2_2", "b3_1"]
    cli(*plate, "--resume")
    assert not (tmp_path / "out/profiles.csv").exists()
