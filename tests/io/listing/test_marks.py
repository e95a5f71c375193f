import json

import numpy as np
import pytest
import tifffile
from roifile import ROI_TYPE, ImagejRoi

from rulesight.errors import InputError
from rulesight.io.listing.catalogue import catalogue
from rulesight.io.listing.marks import holds_dots, read_counts, read_dots

MARKERS = "".join(
    f"<Marker><MarkerX>{x}</MarkerX><MarkerY>{y}</MarkerY><MarkerZ>{z}</MarkerZ></Marker>"
    for x, y, z in ((3, 4, 1), (17, 9, 3))
)
POINTS = [
    {"type": "Feature", "geometry": {"type": "Point", "coordinates": place, "plane": {"z": z}}}
    for place, z in (([3.2, 4.9], 0), ([17.5, 9.5], 2))
]


@pytest.fixture
def sources(tmp_path):
    for folder in "images", "dots":
        (tmp_path / folder).mkdir()
    options = {"imagej": True, "resolution": (4, 4), "metadata": {"axes": "ZYX", "unit": "um", "spacing": 2}}
    tifffile.imwrite(tmp_path / "images/a.tif", np.zeros((3, 10, 20), "u1"), **options)
    tifffile.imwrite(tmp_path / "images/007.tif", np.zeros((10, 20), "u1"))
    return catalogue([tmp_path / "images"]).entries


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "x,y,z\n3,4,0\n17,9,2\n"),
        ("A_points.txt", "My dots\n\nZ;Y;X\n0;4,5;3,9\n2;9,0;17,2\n"),
        ("a.tif-points.tsv", "x\ty\tz\tclass\n3.1\t4.2\t0\tTumor\n17.9\t9.9\t2\t\n"),
        ("a.csv", "x_um,y_um,z_um\n0.8,1.1,1\n4.3,2.3,5\n"),
        ("a.csv", " ,Area,X,Y,Slice\n1,0,0.875,1.125,1\n2,0,4.375,2.375,3\n"),
        ("a.csv", " ,Area,X,Y,Slice\n1,0,3.5,4.5,1\n2,0,17.5,9.5,3\n"),
        ("a.csv", "index,axis-0,axis-1,axis-2\n0.0,0.0,3.6,2.7\n1.0,2.0,9.4,17.3\n"),
        (
            "CellCounter_a.xml",
            f"<CellCounter_Marker_File><Marker_Data>{MARKERS}</Marker_Data></CellCounter_Marker_File>",
        ),
        ("a.geojson", json.dumps(POINTS)),
        ("all.csv", "image,x,y,z\nC:\\data\\a.tif,3,4,0\na,17,9,2\n"),
    ],
)
def test_dots_from_each_program_land_in_the_same_pixels(tmp_path, sources, name, text):
    (tmp_path / "dots" / name).write_text(text)
    found = read_dots(sources, tmp_path / "dots")
    assert {key: dots.tolist() for key, dots in found.items()} == {"a": [[0, 0, 4, 3], [0, 2, 9, 17]]}
    assert holds_dots(tmp_path / "dots")


def test_a_point_roi_holds_dots_and_an_outline_or_an_image_does_not(tmp_path, sources):
    roi = ImagejRoi.frompoints([[1, 2], [8, 2], [8, 7]])
    roi.tofile(path := tmp_path / "dots/007.roi")
    assert not holds_dots(path.parent)
    assert not holds_dots(tmp_path / "images")
    with pytest.raises(InputError, match="holds outlines, and no points"):
        read_dots(sources, path)
    roi.roitype = ROI_TYPE.POINT
    roi.tofile(path)
    (tmp_path / "dots/a.csv").write_text("x,y\n")
    found = read_dots(sources, path.parent)
    assert (found["007"].tolist(), found["a"].shape) == ([[0, 2, 1], [0, 2, 8], [0, 7, 8]], (0, 4))


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.csv", "x,y\n3,4\n", "without its slice"),
        ("a.csv", "x,y,z\n3,40,0\n", "y is 40"),
        ("a.csv", "3,4\n", "no columns x and y"),
        ("007.csv", "x (µm),y (µm)\n3,4\n", "no pixel size"),
        ("b.csv", "x,y\n3,4\n", "none of the images"),
    ],
)
def test_dots_that_do_not_fit_are_refused(tmp_path, sources, name, text, cause):
    (tmp_path / "dots" / name).write_text(text, "utf-8")
    with pytest.raises(InputError, match=cause):
        read_dots(sources, tmp_path / "dots")


def test_dots_under_a_mistyped_name_are_not_left_out_in_silence(tmp_path, sources, caplog):
    (tmp_path / "dots/007.csv").write_text("x,y\n3,4\n")
    (tmp_path / "dots/notes.txt").write_text("Dotted on Monday.")
    read_dots(sources, tmp_path / "dots")
    assert not caplog.text
    (tmp_path / "dots/Results.csv").write_text("x,y,z\n3,4,0\n")
    assert list(read_dots(sources, tmp_path / "dots")) == ["007"]
    assert "Results.csv holds dots, but is named like none of the images" in caplog.text
    assert "as in a.csv" in caplog.text


def test_counts_meet_their_images_by_id_or_file_name(tmp_path, sources):
    (path := tmp_path / "counts.csv").write_text("File name;Count\nimages/A.TIF;1,200\n7;0\nTotal;1200\n")
    assert read_counts(sources, path) == {"a": {0: 1200}, "007": {0: 0}}
    for rows, cause in ("b,1", "none of the images"), ("a,1.5", "whole number"), ("a,1\na,2", "a second time"):
        path.write_text(f"image,count\n{rows}\n")
        with pytest.raises(InputError, match=cause):
            read_counts(sources, path)
