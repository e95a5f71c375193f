"""Outlines are judged through the files that hold them, by filling them again."""

import json
import tempfile
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest
import roifile
import shapely
from hypothesis import example, given, settings
from hypothesis import strategies as st
from matplotlib.path import Path as Polyline

from rulesight.errors import InputError
from rulesight.io.exchange import rois as zipstream
from rulesight.io.exchange.outlines import is_written_geojson, trace, write_geojson
from rulesight.io.exchange.rois import check_roi_extent, is_written_rois, write_rois

RING = np.array([[1, 1, 1], [1, 0, 1], [1, 1, 1]])
NESTED = np.pad(np.pad(RING, 1, constant_values=2), 1, constant_values=1)
PINCHED = np.array([[1, 1, 0], [1, 0, 1], [1, 1, 1]])  # its hole touches the outside at a corner
CHECKERED = np.pad(np.indices((5, 5)).sum(0) % 2, 1, constant_values=1)


@st.composite
def label_images(draw):
    generator = np.random.default_rng(draw(st.integers(0, 2**32)))
    shape = generator.integers(1, 14, 2)
    return np.where(generator.random(shape) < generator.random(), 1, generator.integers(0, 4, shape))


def export(folder, labels, measurements=None, n_time_points=1, **place):
    outlines = trace(labels, **place)
    with write_rois(folder / "x.zip", shape=labels.shape, n_time_points=n_time_points) as rois:
        rois.add(outlines)
    with write_geojson(folder / "x.geojson", shape=labels.shape, n_time_points=n_time_points) as features:
        features.add(outlines, measurements or {})
    return roifile.roiread(folder / "x.zip"), json.loads((folder / "x.geojson").read_text())["features"]


@settings(max_examples=200)
@given(label_images())
@example(RING)
@example(NESTED)
@example(PINCHED)
@example(CHECKERED)
@example(np.eye(3, dtype=int))
@example(np.array([[1]]))
@example(np.array([[1, 2], [2, 1]]))
def test_both_files_fill_back_to_exactly_the_labels(labels):
    with tempfile.TemporaryDirectory() as folder:
        rois, features = export(Path(folder), labels, origin=(20, 300))
    y, x = np.indices(labels.shape) + np.array([20.5, 300.5])[:, None, None]
    centres = np.column_stack([x.ravel(), y.ravel()])
    from_rois, from_features = np.zeros_like(labels), np.zeros_like(labels)
    for roi in rois:
        crossings = sum(Polyline(ring).contains_points(centres) for ring in roi.coordinates(multi=True))
        from_rois += int(roi.name) * (crossings % 2).reshape(labels.shape)
    for feature in features:
        label, outline = int(feature["properties"]["name"]), shapely.geometry.shape(feature["geometry"])
        assert outline.is_valid, shapely.is_valid_reason(outline)
        assert outline.area == np.count_nonzero(labels == label)
        assert all(part.exterior.is_ccw for part in shapely.get_parts(outline))  # as GeoJSON demands
        from_features += label * shapely.contains_xy(outline, x, y)
    assert np.array_equal(from_rois, labels)
    assert np.array_equal(from_features, labels)
    assert len(rois) == len(features) == len(np.unique(labels[labels > 0]))


def test_a_rectangle_has_four_corners_and_only_a_hole_needs_a_composite(tmp_path):
    (ring, box), _ = export(tmp_path, np.hstack([RING, np.full((3, 2), 2)]))
    assert (ring.composite, box.composite) == (True, False)
    assert box.coordinates().tolist() == [[3, 0], [5, 0], [5, 3], [3, 3]]


def test_slices_and_frames_count_from_1_in_rois_and_from_0_in_geojson(tmp_path):
    labels = np.array([[[1, 0]], [[0, 0]], [[1, 2]]])
    rois, features = export(tmp_path, labels, {"volume": [2, 1]}, n_time_points=9, origin=(4, 0, 0), t=2)
    assert [(roi.name, roi.z_position, roi.t_position) for roi in rois] == [("1", 5, 3), ("1", 7, 3), ("2", 7, 3)]
    with zipfile.ZipFile(tmp_path / "x.zip") as archive:
        assert archive.namelist() == ["1_z5_t3.roi", "1_z7_t3.roi", "2_z7_t3.roi"]
    assert [each["geometry"]["plane"] for each in features] == [{"c": -1, "z": z, "t": 2} for z in (4, 6, 6)]
    assert [each["properties"]["measurements"]["volume"] for each in features] == [2, 2, 1]


@pytest.mark.parametrize(
    ("shape", "n_time_points", "n_channels", "position_z_t"),
    [
        ((1, 1), 1, 2, (0, 0, 0)),
        ((1, 1, 1), 1, 1, (5, 0, 0)),
        ((1, 1), 9, 1, (3, 0, 0)),
        ((1, 1, 1), 1, 2, (0, 5, 0)),
        ((1, 1), 9, 2, (0, 0, 3)),
    ],
)
def test_only_rois_of_a_hyperstack_have_its_positions(tmp_path, shape, n_time_points, n_channels, position_z_t):
    with write_rois(tmp_path / "x.zip", shape=shape, n_time_points=n_time_points, n_channels=n_channels) as rois:
        rois.add(trace(np.ones(shape, int), origin=(4, 0, 0)[-len(shape) :], t=2))
    (roi,) = roifile.roiread(tmp_path / "x.zip")
    assert (roi.position, roi.z_position, roi.t_position) == position_z_t


def test_only_finite_numbers_are_measurements(tmp_path):
    columns = {"a": np.float32([np.nan, 0.5]), "b": np.array([3, np.inf]), "flags": np.array(["", "border"])}
    _, features = export(tmp_path, np.array([[1, 2]]), columns)
    assert [each["properties"] for each in features] == [
        {"objectType": "detection", "name": "1", "measurements": {"b": 3}},
        {"objectType": "detection", "name": "2", "measurements": {"a": 0.5}},
    ]
    assert "plane" not in features[0]["geometry"]


def test_files_without_objects_are_valid_and_known_as_ours(tmp_path):
    assert export(tmp_path, np.zeros((4, 4), int)) == ([], [])
    assert is_written_rois(tmp_path / "x.zip")
    assert is_written_geojson(tmp_path / "x.geojson")


def test_a_users_files_are_not_taken_for_ours(tmp_path):
    roifile.roiwrite(tmp_path / "x.zip", [roifile.ImagejRoi.frompoints([[0, 0], [4, 0], [4, 4]])])
    (tmp_path / "x.geojson").write_text('{"type":"FeatureCollection","features":[]}')
    (tmp_path / "empty").touch()
    for name in "x.zip", "x.geojson", "empty", "missing":
        assert not is_written_rois(tmp_path / name)
        assert not is_written_geojson(tmp_path / name)


@pytest.mark.parametrize("write", [write_rois, write_geojson])
def test_an_interrupted_writer_leaves_the_old_file(tmp_path, write):
    (tmp_path / "x").write_text("old")
    with pytest.raises(KeyboardInterrupt), write(tmp_path / "x", shape=(3, 3)):
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_rois_reach_their_limit_and_name_geojson_beyond(tmp_path):
    (roi,), _ = export(tmp_path, np.array([[1]]), origin=(40_000, 60_534))
    assert roi.coordinates().max(axis=0).tolist() == [60_535, 40_001]
    check_roi_extent((70_000, 60_535, 60_535))
    for shape in (5, 60_536), (3, 60_536, 5):
        with pytest.raises(InputError, match=r"^is .*--geojson"):
            check_roi_extent(shape)


def test_memory_does_not_grow_with_the_number_of_tiles(tmp_path):
    outlines = trace(np.arange(1, 51)[None])
    with write_rois(tmp_path / "x", shape=(1, 50)) as rois, write_geojson(tmp_path / "y", shape=(1, 50)) as features:
        tracemalloc.start()
        for _ in range(30):
            rois.add(outlines)
            features.add(outlines, {})
        kept = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
    assert kept < 100 * 1500  # zipfile keeps several hundred bytes for each entry


@pytest.mark.parametrize(("n_entries", "start"), [(66_000, 0), (2, 2**32 - 10)])
def test_an_archive_outgrows_the_limits_of_a_classic_zip(tmp_path, n_entries, start):
    with (tmp_path / "x.zip").open("wb") as file, tempfile.TemporaryFile() as spool:
        file.seek(start)  # a gap, which takes no room on disk
        stream = zipstream.ZipStream(file, spool)
        for index in range(n_entries):
            stream.add(f"{index}.roi", b"%d" % index)
        stream.finish(b"")
    assert n_entries.to_bytes(8, "little") in read_end(tmp_path / "x.zip")  # zipfile itself ignores the count
    with zipfile.ZipFile(tmp_path / "x.zip") as archive:
        assert len(archive.namelist()) == n_entries
        assert archive.read(f"{n_entries - 1}.roi") == b"%d" % (n_entries - 1)
    (tmp_path / "x.zip").unlink()


def read_end(path):
    with path.open("rb") as file:
        file.seek(-98, 2)
        return file.read()
