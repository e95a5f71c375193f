import numpy as np
import pytest
import tifffile

from rulesight.io.images.labels import write_labels

TYX = np.ones((4, 5, 6), np.uint16)


@pytest.mark.parametrize(
    ("kind", "metadata", "interval"),
    [
        ("imagej", {"finterval": 2.5}, 2.5),
        ("imagej", {"finterval": 5, "tunit": "min"}, 300),
        ("imagej", {"finterval": 2, "tunit": "Hours"}, 7200),
        ("imagej", {"finterval": 5, "tunit": "frames"}, None),
        ("imagej", {"finterval": "soon", "fps": 7}, None),
        ("ome", {"TimeIncrement": 200, "TimeIncrementUnit": "ms"}, 0.2),
        ("ome", {"Plane": {"DeltaT": [0, 61, 119, 180]}}, 60),
        ("ome", {"Plane": {"DeltaT": [1, 3, 5, 7], "DeltaTUnit": ["min"] * 4}}, 120),
        ("ome", {"Plane": {"DeltaT": [0, 1, 2, 600]}}, None),
        ("ome", {}, None),
    ],
)
def test_the_interval_comes_from_the_file_unless_it_is_given(tmp_path, sources, kind, metadata, interval):
    tifffile.imwrite(tmp_path / "x.tif", TYX, metadata={"axes": "TYX", **metadata}, **{kind: True})
    assert sources(tmp_path)[0].interval == pytest.approx(interval)
    assert sources(tmp_path, interval=7)[0].interval == 7


@pytest.mark.parametrize("highest", [1, 70_000])
def test_label_files_keep_the_interval(tmp_path, sources, highest):
    write_labels(tmp_path / "x.tif", TYX.astype(int) * highest, axes="TYX", interval=0.125)
    assert sources(tmp_path / "x.tif")[0].interval == 0.125
