import tracemalloc

import numpy as np
import pytest
import tifffile

from rulesight.io.images import labels as label_files
from rulesight.io.images.labels import write_labels


class Stripes:
    """Labels that exist only when they are asked for: each row has its number, plus `base`."""

    def __init__(self, shape, base=0):
        self.shape, self.base = shape, base

    def __getitem__(self, window):
        sides = [part.stop - part.start for part in window]
        return np.broadcast_to(self.base + np.arange(window[-2].start, window[-2].stop)[:, None], sides).copy()


@pytest.mark.parametrize("base", [0, 70_000])
@pytest.mark.parametrize(
    ("axes", "shape"), [("YX", (600, 530)), ("ZYX", (3, 5, 4)), ("TYX", (4, 300, 3)), ("TZYX", (2, 3, 5, 7))]
)
def test_axes_values_and_calibration_are_kept(tmp_path, axes, shape, base):
    labels = base + np.random.default_rng(0).integers(0, 999, shape)
    write_labels(tmp_path / "x.tif", labels, (2.0, 0.5, 0.25)[-len(axes.strip("T")) :], axes=axes)
    with tifffile.TiffFile(tmp_path / "x.tif") as tiff:
        page = tiff.pages.first
        assert (tiff.series[0].axes, page.photometric.name, page.is_tiled) == (axes, "MINISBLACK", base > 0)
        assert np.array_equal(tiff.asarray(), labels)
        if base:
            pixels = tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"]["Pixels"]
            steps = [pixels.get(f"PhysicalSize{axis}") for axis in "ZYX"]
        else:
            steps = [tiff.imagej_metadata.get("spacing"), *(1 / each for each in page.resolution[::-1])]
        assert steps == [2.0 if "Z" in axes else None, 0.5, 0.25]


@pytest.mark.parametrize("base", [0, 70_000])
def test_a_slide_is_written_and_read_in_small_parts(tmp_path, base):
    slide = Stripes((8000, 1500), base)
    tracemalloc.start()
    write_labels(tmp_path / "x.tif", slide, highest=base + 7999)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8000 * 1500  # half of the image in 16 bits
    with tifffile.TiffFile(tmp_path / "x.tif") as tiff:
        assert np.prod(tiff.pages.first.chunks) <= 2**17
        assert np.array_equal(tiff.asarray()[:, -1], base + np.arange(8000))


def test_labels_too_large_for_a_classic_tiff_become_ome(tmp_path, monkeypatch):
    monkeypatch.setattr(label_files, "MAX_IMAGEJ_BYTES", 100)
    write_labels(tmp_path / "x.tif", np.ones((10, 10), int))
    with tifffile.TiffFile(tmp_path / "x.tif") as tiff:
        assert (tiff.is_ome, tiff.is_bigtiff) == (True, True)


def test_an_understated_highest_label_does_not_wrap_around(tmp_path):
    with pytest.raises(ValueError, match="does not fit uint16"):
        write_labels(tmp_path / "x.tif", Stripes((600, 4), 65_000), highest=5)
    assert not list(tmp_path.iterdir())
