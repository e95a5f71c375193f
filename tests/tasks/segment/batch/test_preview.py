import numpy as np
import PIL.Image
import pytest
from matplotlib.colors import to_rgb
from skimage.measure import label, regionprops

from rulesight.tasks.segment.report.preview import LARGEST_COLOUR, SMALLEST_COLOUR, is_written_preview, write_preview


def widest(picture, colour):
    close = np.abs(picture - 255 * np.array(to_rgb(colour))).max(axis=-1) < 70
    return max(min(region.image.shape) for region in regionprops(label(close)))


@pytest.mark.parametrize(("diameter", "side"), [(5, 2000), (30, 400), (500, 2500), (100, 120)])
def test_circles_are_visible_and_on_the_scale_of_the_objects(tmp_path, diameter, side):
    y, x = np.ogrid[:side, :side]
    centre = max(0.08 * side, diameter / 2 + 5)  # far from the middle, which a crop must not prefer
    pixels = (np.hypot(y - centre, x - centre) < diameter / 2)[..., None] * np.uint8([255, 0, 0])
    write_preview(tmp_path / "p.png", [("x", pixels, (diameter, 2 * diameter))])
    picture = np.asarray(PIL.Image.open(tmp_path / "p.png").convert("RGB"))
    disc = np.ptp(np.nonzero((picture[..., 0] > 128) & (picture[..., 1] < 30))[0]) + 1
    assert disc >= 12
    assert widest(picture, SMALLEST_COLOUR) == pytest.approx(disc, abs=4)
    assert widest(picture, LARGEST_COLOUR) == pytest.approx(2 * disc, abs=10)  # the lines hide the rim


@pytest.mark.filterwarnings("error")
def test_any_name_and_any_pixels_are_drawn_quietly(tmp_path, caplog):
    names = ["Kø 细胞, 1", r"$\frac{$", "tab\tline\n\udcff", "long/" * 100]
    planes = [
        np.zeros((1, 1, 1), np.uint8),
        np.full((9, 40, 2), np.nan),
        np.ones((40, 9, 3), bool),
        np.eye(9)[..., None],
    ]
    write_preview(tmp_path / "p.png", [(name, plane, (3, 8)) for name, plane in zip(names, planes, strict=True)])
    assert not caplog.text
    assert PIL.Image.open(tmp_path / "p.png").text["Software"] == "rulesight preview"
    assert is_written_preview(tmp_path / "p.png")
    PIL.Image.new("L", (4, 4)).save(tmp_path / "p.png")
    assert not is_written_preview(tmp_path / "p.png")
