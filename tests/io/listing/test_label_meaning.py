"""Labels and points as other programs save them."""

import gzip
import json
import zipfile

import numpy as np
import pytest
import roifile
import tifffile

from rulesight.io.drawings.placing import Target, read_points
from rulesight.io.images.labels import read_labels
from rulesight.io.listing.companions import companions

NUCLEI = np.zeros((20, 30), np.uint8)
NUCLEI[2:6, 2:6], NUCLEI[2:6, 12:16], NUCLEI[12:16, 20:24] = 1, 2, 3
TILED = np.kron(np.arange(1, 7, dtype=np.uint8).reshape(2, 3), np.ones((10, 10), np.uint8))


@pytest.fixture
def paired(tmp_path, sources):
    (tmp_path / "labels").mkdir()

    def pair(shape=NUCLEI.shape):
        tifffile.imwrite(tmp_path / "x.tif", np.zeros(shape, np.uint8), metadata={"axes": "TYX"[-len(shape) :]})
        return companions(sources(tmp_path / "x.tif"), tmp_path / "labels", "labels")["x"]

    return pair


@pytest.mark.parametrize(
    ("saved", "objects"),
    [
        (1 + (NUCLEI > 0), NUCLEI),
        (2 - (NUCLEI > 0), NUCLEI),
        (NUCLEI + 1, (NUCLEI + 1) * (NUCLEI > 0)),
        (NUCLEI * 0 + 1, NUCLEI * 0),
        (NUCLEI * 0 + 2, NUCLEI * 0),
        (TILED, TILED),
    ],
)
def test_a_background_that_has_a_label_is_no_object(tmp_path, paired, saved, objects):
    tifffile.imwrite(path := tmp_path / "labels/x_Simple Segmentation.tif", saved.astype(np.uint8))
    window = slice(0, 8), slice(10, 30)
    assert np.array_equal(paired().labels(), objects)
    assert np.array_equal(paired().labels(0, window), objects[window])
    assert np.array_equal(read_labels(path), objects)


def test_a_map_of_classes_is_named_as_one(tmp_path, paired, caplog):
    classes = np.zeros_like(NUCLEI)
    classes[2, ::4], classes[8, ::4] = 1, 2
    tifffile.imwrite(tmp_path / "labels/x.tif", classes)
    paired().labels()
    assert "2 values in 16 separate parts" in caplog.text


@pytest.mark.parametrize(("first", "last"), [(NUCLEI, [0, 7]), (7 * (NUCLEI > 0), [0, 1, 2, 3])])
def test_a_time_point_is_a_mask_only_if_all_are(tmp_path, paired, first, last):
    tifffile.imwrite(tmp_path / "labels/x.tif", np.uint8([first, 7 * (NUCLEI > 0)]), metadata={"axes": "TYX"})
    assert np.unique(paired((2, 20, 30)).labels(1)).tolist() == last


def square(left, top, side, kind, children=()):
    ring = [[left, top], [left + side, top], [left + side, top + side], [left, top + side], [left, top]]
    properties = {"objectType": kind, "childObjects": list(children)}
    return {"type": "Feature", "geometry": {"type": "Polygon", "coordinates": [ring]}, "properties": properties}


@pytest.mark.parametrize("name", ["x.geojson", "x.geojson.gz", "x.zip", "x.geojson.zip"])
def test_nested_and_compressed_geojson_gives_its_cells(tmp_path, paired, name):
    cells = [square(2, 2, 4, "cell", [square(3, 3, 1, "detection")]), square(12, 2, 4, "cell")]
    text = json.dumps(
        [square(0, 0, 19, "annotation", [square(1, 1, 17, "annotation", cells)]), square(20, 12, 4, "cell")]
    )
    if name.endswith("zip"):
        with zipfile.ZipFile(tmp_path / "labels" / name, "w") as archive:
            archive.writestr("x.geojson", text)
    else:
        (tmp_path / "labels" / name).write_bytes(gzip.compress(text.encode()) if name.endswith("gz") else text.encode())
    assert np.array_equal(paired().labels(), NUCLEI)


def test_points_have_their_planes_and_pixels(tmp_path):
    roi = roifile.ImagejRoi.frompoints([[3, 4], [7, 1]])
    roi.roitype, roi.counters, roi.counter_positions = roifile.ROI_TYPE.POINT, np.uint8([0, 0]), np.uint32([1, 6])
    roi.tofile(tmp_path / "x.roi")
    geometries = [{"type": "Point", "coordinates": [3.5, 4.5]}]
    geometries += [{"type": "MultiPoint", "coordinates": [[7.5, 1.5]], "plane": {"z": 2}}]
    features = [{"type": "Feature", "geometry": each} for each in geometries]
    (tmp_path / "x.geojson").write_text(json.dumps([*features, square(0, 0, 5, "annotation")]))
    stack = Target((3, 20, 30), n_time_points=1, n_channels=2, is_projected=False, wants_objects=True)
    for name in "x.roi", "x.geojson":
        assert read_points(tmp_path / name, stack).tolist() == [[0, 0, 4.5, 3.5], [0, 2, 1.5, 7.5]]
