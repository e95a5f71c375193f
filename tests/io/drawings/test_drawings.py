"""Outlines are read as the commands read them, through the companion of an image."""

import json
import subprocess
import sys
import tempfile
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from roifile import ROI_OPTIONS, ROI_SUBTYPE, ROI_TYPE, ImagejRoi

from rulesight.errors import InputError
from rulesight.io.drawings import placing, shapes
from rulesight.io.exchange.outlines import trace, write_geojson
from rulesight.io.exchange.rois import write_rois
from rulesight.io.images import reading
from rulesight.io.images.labels import write_labels
from rulesight.io.listing.companions import Companion, companions
from rulesight.io.listing.discovery import files_by_id, find_images

Y, X = np.indices((40, 50)) + 0.5  # the centres of the pixels


def corners(left, top, right, bottom):
    return [[left, top], [right, top], [right, bottom], [left, bottom], [left, top]]


def inside(left, top, right, bottom):
    return (left < X) & (right > X) & (top < Y) & (bottom > Y)


def rect(left=0, top=0, right=1, bottom=1, roitype=ROI_TYPE.RECT, **fields):
    return ImagejRoi(roitype=roitype, left=left, top=top, right=right, bottom=bottom, **fields)


def polygon(points, **fields):
    roi = ImagejRoi.frompoints(points, name="")
    vars(roi).update(fields)
    return roi


def composite(*path):
    return rect(multi_coordinates=np.float32(path), shape_roi_size=len(path))


def feature(*box, plane=None, **properties):
    geometry = {"type": "Polygon", "coordinates": [corners(*box)]} | ({"plane": plane} if plane else {})
    return {"type": "Feature", "geometry": geometry, "properties": properties}


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, bytes):
        path.write_bytes(content)
    elif path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for index, roi in enumerate(content):
                archive.writestr(f"entry{index}.roi", roi.tobytes())
    else:
        path.write_text(json.dumps(content))
    return path


@pytest.fixture
def drawn(tmp_path):
    def companion(name, content, shape=X.shape, n_time_points=1, noun="labels", **image):
        return Companion(save(tmp_path / name, content), noun, 0, n_time_points, shape, **image)

    return companion


def export(rois_path, features_path, labels):
    layout = {"shape": labels.shape[1:], "n_time_points": len(labels)}
    with write_rois(rois_path, **layout) as rois, write_geojson(features_path, **layout) as features:
        for t, time_point in enumerate(labels):
            rois.add(trace(time_point, t=t))
            features.add(trace(time_point, t=t), {})


@settings(max_examples=100)
@given(st.integers(0, 2**32), st.integers(1, 3), st.sampled_from([(), (2,), (3,)]))
def test_our_exports_read_back_as_their_labels_in_every_window(seed, n_time_points, slices):
    generator = np.random.default_rng(seed)
    shape = (*slices, *generator.integers(1, 12, 2).tolist())
    labels = generator.integers(0, 6, (n_time_points, *shape))
    labels[generator.random(labels.shape) < generator.random()] = generator.integers(2)
    labels *= generator.random((*labels.shape[:-2], 1, 1)) < 0.7  # empty planes
    window = tuple(slice(*sorted(generator.choice(side + 1, 2, replace=False))) for side in shape)
    with tempfile.TemporaryDirectory() as folder:
        paths = Path(folder, "x.zip"), Path(folder, "x.geojson")
        export(*paths, labels)
        for path in paths:
            companion = Companion(path, "labels", 0, n_time_points, shape)
            for t, expected in enumerate(labels):
                assert np.array_equal(companion.labels(t), expected)
            assert np.array_equal(companion.labels(0, window), labels[0][window])


SUB_PIXEL = {"options": ROI_OPTIONS.SUB_PIXEL_RESOLUTION, "xd": 2.7, "yd": 3.2, "widthd": 9.0, "heightd": 4.4}
DIAMOND = [[20, 9.75], [30.25, 20], [20, 30.25], [9.75, 20]]
ROIS = {
    "rectangle": (rect(2, 3, 9, 7), inside(2, 3, 9, 7)),
    "over the edge": (rect(-5, -5, 9, 70), inside(0, 0, 9, 40)),
    "sub-pixel": (rect(2, 3, 12, 8, **SUB_PIXEL), inside(2.7, 3.2, 11.7, 7.6)),
    "rounded": (
        rect(0, 0, 30, 20, rounded_rect_arc_size=12),
        np.hypot(X - X.clip(6, 24), Y - Y.clip(6, 14)) < 6,
    ),
    "oval": (rect(4, 6, 44, 26, ROI_TYPE.OVAL), np.hypot((X - 24) / 20, (Y - 16) / 10) < 1),
    "rotated": (polygon(DIAMOND, subtype=ROI_SUBTYPE.ROTATED_RECT), abs(X - 20) + abs(Y - 20) < 10.25),
    "crossing itself": (
        polygon([[0, 0], [40, 20], [40, 0], [0, 20]], roitype=ROI_TYPE.POLYGON),
        (abs(Y - 10) < abs(X - 20) / 2) & (X < 40),
    ),
    "curved composite": (composite(0, 0, 0, 2, 16, 32, 32, 0, 4), X * (32 - X) / 16 > Y),
}


@pytest.mark.parametrize(("roi", "expected"), ROIS.values(), ids=ROIS)
def test_a_roi_covers_the_pixels_whose_centres_it_holds(drawn, roi, expected):
    assert np.array_equal(drawn("x.roi", roi.tobytes()).labels(), expected)


def test_a_spline_through_points_of_a_circle_is_that_circle(drawn):
    angles = np.arange(6) * np.pi / 3
    roi = polygon(20 + 18 * np.column_stack([np.cos(angles), np.sin(angles)]))
    roi.options |= ROI_OPTIONS.SPLINE_FIT
    labels, radius = drawn("x.zip", [roi]).labels(), np.hypot(X - 20, Y - 20)
    assert labels[radius < 17.8].all()
    assert not labels[radius > 18.2].any()


def test_an_outline_over_many_blocks_keeps_its_hole(drawn):
    ring = {"type": "Polygon", "coordinates": [corners(3, 5, 700, 650), corners(200, 210, 560, 570)]}
    expected = np.zeros((660, 720), int)
    expected[5:650, 3:700], expected[210:570, 200:560] = 1, 0
    assert np.array_equal(drawn("x.json", ring, expected.shape).labels(), expected)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_collection_a_list_and_a_lone_feature_read_alike(drawn, encoding):
    one = feature(1, 2, 5, 6, name="Zelle ä")
    for document in one, [one], {"features": [one], "type": "FeatureCollection"}:
        content = json.dumps(document, ensure_ascii=False).encode(encoding)
        assert np.array_equal(drawn("x.geojson", content).labels(), inside(1, 2, 5, 6))


def test_the_smaller_outline_gets_shared_pixels_and_a_shared_edge_leaves_no_gap(drawn):
    features = [feature(1, 0, 2, 1), feature(0, 0, 3.5, 1), feature(3.5, 0, 6, 1)]
    assert drawn("x.geojson", features, (1, 6)).labels().tolist() == [[2, 1, 2, 2, 3, 3]]


def test_numbers_are_kept_and_a_flat_image_joins_no_outlines(drawn):
    rois = [rect(x, 0, x + 1, 1, name=name) for x, name in enumerate(["new", "7", "7", "0", "3"])]
    assert drawn("x.zip", rois, (1, 5)).labels().tolist() == [[8, 7, 9, 10, 3]]


def test_names_join_slices_unless_they_name_a_kind(drawn):
    names = [["4_z1", "a", "cell", "cell"], ["4", "a", "cell", "4_z2_t1"]]
    rois = [rect(x, 0, x + 1, 1, name=names[z][x], z_position=z + 1) for z in range(2) for x in range(4)]
    assert drawn("x.zip", rois, (2, 1, 4)).labels()[:, 0].tolist() == [[4, 5, 6, 7], [4, 5, 8, 4]]


@pytest.mark.parametrize(
    ("fields", "n_time_points", "n_slices", "planes"),
    [
        ({"position": 2}, 1, 3, [(0, 1)]),
        ({"position": 2, "z_position": 2}, 3, 1, [(1, 0)]),
        ({"position": 5}, 2, 3, [(1, 1)]),
        ({"position": 2}, 1, 1, [(0, 0)]),  # the second channel
        ({"name": "0003-0010-0020"}, 1, 3, [(0, 2)]),
        ({"c_position": 2, "z_position": 3, "t_position": 2}, 2, 3, [(1, 2)]),
        ({"c_position": 1, "z_position": 3, "t_position": 1}, 3, 1, [(2, 0)]),
        ({"c_position": 1, "z_position": 1, "t_position": 3}, 1, 3, [(0, 2)]),
        ({"t_position": 2}, 2, 2, [(1, 0), (1, 1)]),
        ({}, 2, 2, [(0, 0), (0, 1), (1, 0), (1, 1)]),
    ],
)
def test_a_position_takes_the_axes_of_the_image(drawn, fields, n_time_points, n_slices, planes):
    companion = drawn("x.zip", [rect(**fields)], (n_slices,) * (n_slices > 1) + (1, 1), n_time_points, n_channels=2)
    assert [(t, z) for t in range(n_time_points) for z in np.flatnonzero(companion.labels(t))] == planes


def test_slices_of_a_projected_time_lapse_are_not_taken_for_frames(drawn):
    with pytest.raises(InputError, match="slice 2, but its image has 1 after --project"):
        drawn("x.zip", [rect(z_position=2, t_position=1)], n_time_points=3, is_projected=True).labels()


def test_without_a_plane_an_object_lies_in_the_first_slice_and_a_region_in_all(drawn):
    features = [feature(0, 0, 1, 1)]
    assert drawn("x.geojson", features, (3, 1, 1)).labels().ravel().tolist() == [1, 0, 0]
    assert drawn("x.geojson", features, (3, 1, 1), noun="region mask").labels().ravel().tolist() == [1, 1, 1]


def test_an_annotation_around_detections_is_a_region_but_no_object(drawn, caplog):
    cell = feature(5, 5, 9, 9, objectType="cell") | {"nucleusGeometry": feature(6, 6, 8, 8)["geometry"]}
    features = [cell, feature(0, 0, 20, 20, objectType="annotation"), feature(30, 0, 50, 20, objectType="annotation")]
    assert np.array_equal(drawn("x.geojson", features).labels(), inside(5, 5, 9, 9) + 2 * inside(30, 0, 50, 20))
    assert "enclose other objects (1)" in caplog.text
    assert "whole cells count" in caplog.text
    assert drawn("x.geojson", features, noun="region mask").labels()[:20, :20].all()


def test_a_frame_around_rois_is_left_out_but_a_cell_around_its_nucleus_is_not(drawn):
    frame, first, second = rect(0, 0, 20, 20), rect(1, 1, 3, 3), rect(5, 5, 7, 7)
    assert np.count_nonzero(drawn("x.zip", [frame, first, second]).labels()) == 8
    assert np.count_nonzero(drawn("y.zip", [frame, first]).labels()) == 400


def test_what_covers_no_pixels_is_left_out_with_a_warning(drawn, caplog):
    line, text = polygon(DIAMOND, roitype=ROI_TYPE.FREELINE), rect(0, 0, 9, 9, subtype=ROI_SUBTYPE.TEXT)
    companion = drawn("x.zip", [line, text, rect(0, 0, 0, 5), rect(50, 0, 60, 9), rect(1, 1, 3, 3)])
    with zipfile.ZipFile(companion.path, "a") as archive:
        archive.writestr("__MACOSX/._entry0.roi", b"attributes")
        archive.mkdir("folder")
    assert np.array_equal(companion.labels(), inside(1, 1, 3, 3))
    assert "no area (3)" in caplog.text
    assert "outside the image (1)" in caplog.text


BAD = [
    ("x.zip", b"PK\3\4", "damaged or cut short"),
    ("x.roi", b"", "damaged or cut short"),
    ("x.roi", rect(z_position=2).tobytes()[:70], "damaged or cut short"),
    ("x.roi", composite(0, 0, 0, 9, 1).tobytes(), "damaged or cut short"),
    ("x.zip", [polygon(DIAMOND, roitype=ROI_TYPE.POINT)], "only points, lines"),
    ("x.zip", [rect(position=4)], "slice 4, but its image has 1"),
    ("x.geojson", b'{"type": "Feat', "not JSON"),
    ("x.geojson", b"\xff\x00\xfe", "not JSON"),
    ("x.geojson", b"[" * 100_000, "nested too deeply"),
    ("x.json", {"shapes": []}, "other than GeoJSON"),
    ("x.json", {"type": "FeatureCollection"}, "other than GeoJSON"),
    ("x.geojson", {"type": "LineString", "coordinates": [[0, 0], [9, 9]]}, "only points, lines"),
    ("x.geojson", {"type": "Polygon", "coordinates": [[0, 0], [9, 9]]}, "malformed"),
    ("x.geojson", {"type": "Circle", "coordinates": [4, 4]}, "malformed"),
    ("x.geojson", feature(0, 0, float("nan"), 5), "malformed"),
    ("x.geojson", feature(0, 0, 1e300, 5), "malformed"),
    ("x.geojson", feature(0, 0, 5, 5, plane={"z": "top"}), "malformed"),
    ("x.geojson", feature(0, 0, 5, 5, plane={"t": 1}), "frame 2, but its image has 1"),
    ("x.geojson", feature(50, 0, 60, 5), "outside the image of 50 x 40"),
]


@pytest.mark.parametrize(("name", "content", "cause"), BAD, ids=[cause for *_, cause in BAD])
def test_a_bad_file_is_named_with_its_fault(drawn, name, content, cause):
    with pytest.raises(InputError, match=f"{name} .*{cause}"):
        drawn(name, content).labels()


def test_a_zip_of_other_files_and_outlines_as_a_map_are_refused(drawn):
    companion = drawn("x.zip", [])
    with zipfile.ZipFile(companion.path, "a") as archive:
        archive.writestr("x.tif", b"pixels")
    with pytest.raises(InputError, match=r"x\.zip holds no ImageJ ROIs"):
        companion.labels()
    with pytest.raises(InputError, match=r"x\.zip holds outlines"):
        companion.values()


def test_the_size_limit_counts_unpacked_bytes(drawn, monkeypatch):
    monkeypatch.setattr(shapes, "MAX_BYTES", 1000)
    for name, content in ("x.zip", [rect(name="x" * 1000)]), ("x.json", b" " * 1001):
        with pytest.raises(InputError, match="above the limit of 1,000"):
            drawn(name, content).labels()


def test_tiles_of_a_huge_image_share_one_parse_and_need_little_memory(drawn, monkeypatch):
    monkeypatch.setattr(reading, "SETTLED_NANOSECONDS", 0)
    parsed, read = [], placing.read_features
    monkeypatch.setattr(placing, "read_features", lambda path: parsed.append(path) or read(path))
    companion = drawn("x.geojson", [feature(0, 0, 90_000, 90_000)], (100_000, 100_000))
    tracemalloc.start()
    areas = [companion.labels(0, np.s_[:100, x : x + 100]).sum() for x in (0, 89_950, 95_000)]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (areas, len(parsed)) == ([10_000, 5_000, 0], 1)
    assert peak < 2**21


@pytest.fixture
def paired(tmp_path, sources):
    """Pair the images of these names with what lies in a folder, and give the files' paths below it."""

    def pair(images, folder="drawn"):
        (tmp_path / "pictures").mkdir(exist_ok=True)
        for name in images:
            tifffile.imwrite(tmp_path / f"pictures/{name}.tif", np.zeros((2, 2), np.uint8))
        found = companions(sources(tmp_path / "pictures"), tmp_path / folder, "labels", partly=True)
        return {name: each.path.relative_to(tmp_path / folder).as_posix() for name, each in found.items()}

    return pair


@pytest.mark.parametrize(
    "name", ["a.1.roi", "A.1.ZIP", "a.1_RoiSet.zip", "RoiSet_a.1.zip", "a.1.tif.zip", "a.1.ome.tif.geojson", "a.1.json"]
)
def test_outlines_pair_under_their_usual_names(tmp_path, paired, name):
    for each in name, f"__MACOSX/._{name}", "RoiSet.zip":
        save(tmp_path / "drawn" / each, b"")
    assert paired(["a.1", "b"]) == {"a.1": name}


def test_a_nameless_set_serves_the_only_image_and_a_literal_name_goes_first(tmp_path, paired):
    save(tmp_path / "drawn/RoiSet.zip", [])
    assert paired(["a"]) == {"a": "RoiSet.zip"}
    save(tmp_path / "drawn/a_roi.zip", [])
    assert paired(["a", "a_roi"]) == {"a_roi": "a_roi.zip"}


def test_outlines_beside_images_are_labels_and_never_images(tmp_path, paired):
    save(tmp_path / "pictures/a.zip", [rect()])
    save(tmp_path / "pictures/a.json", {"exposure": 20})
    assert paired(["a", "b"], "pictures") == {"a": "a.zip"}
    assert [file.path.name for file in find_images([tmp_path / "pictures"]).files] == ["a.tif", "b.tif"]
    assert [path.name for path in files_by_id(tmp_path / "pictures").values()] == ["a.tif", "b.tif"]


def test_in_a_results_folder_the_one_corrected_file_counts(tmp_path, paired):
    out, labels = tmp_path / "drawn", np.ones((1, 2, 2), np.int32)
    save(out / "objects.csv", b"")
    write_labels(out / "labels/a.tif", labels[0])
    export(out / "rois/a.zip", out / "geojson/a.geojson", labels)
    assert paired(["a"]) == {"a": "labels/a.tif"}
    save(out / "rois/a.zip", [rect()])
    assert paired(["a"]) == {"a": "rois/a.zip"}
    save(out / "geojson/a.geojson", [feature(0, 0, 1, 1)])
    with pytest.raises(InputError, match=r"a\.geojson and .*a\.zip would share"):
        paired(["a"])


def test_pairing_loads_no_library_for_outlines():
    code = "import sys, rulesight.io.listing.companions; sys.exit(bool({'roifile', 'shapely'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], check=True)
