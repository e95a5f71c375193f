import numpy as np
import PIL.Image
import pytest
import tifffile

from rulesight.errors import InputError
from rulesight.io.images.image import arrange, read_stored
from rulesight.io.images.labels import is_written_labels, read_labels, write_labels


@pytest.mark.parametrize(
    ("shape", "dtype"), [((5, 3), "uint16"), ((3, 5, 4), "uint16"), ((280, 250), "uint32"), ((3, 100, 250), "uint32")]
)
def test_labels_and_calibration_survive_a_round_trip(tmp_path, shape, dtype):
    labels = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
    pixel_size = (2.0, 0.65, 0.325)[-len(shape) :]
    path = tmp_path / "well" / "x.ome.tif"
    write_labels(path, labels, pixel_size)
    assert np.array_equal(read_labels(path), labels)
    assert arrange(read_stored(path)).pixel_size == pytest.approx(pixel_size)
    assert is_written_labels(path)
    with tifffile.TiffFile(path) as tiff:
        assert (tiff.series[0].dtype, tiff.is_imagej, tiff.is_ome) == (dtype, dtype == "uint16", dtype == "uint32")


def test_palette_entries_of_one_colour_stay_apart(tmp_path):
    mask = PIL.Image.fromarray(np.array([[0, 1, 2]], np.uint8))
    mask.putpalette([0, 0, 0, 255, 0, 0, 255, 0, 0])
    mask.save(tmp_path / "x.png")
    assert read_labels(tmp_path / "x.png").tolist() == [[0, 1, 2]]


def test_a_binary_mask_is_split_with_a_warning(tmp_path, caplog):
    PIL.Image.fromarray(np.array([[True, True, False, True]])).save(tmp_path / "x.png")
    assert read_labels(tmp_path / "x.png").tolist() == [[1, 1, 0, 2]]
    assert "binary mask" in caplog.text


@pytest.mark.parametrize(
    ("name", "values", "cause"),
    [
        ("x.tif", np.float32([[0, 0.5]]), "no labels"),
        ("x.tif", np.int32([[-1, 1]]), "no labels"),
        ("x.png", np.uint8([[[1, 2, 3]]]), "3 channels"),
        ("x.jpg", np.uint8([[0, 1]]), "JPEG"),
    ],
)
def test_pictures_that_are_no_labels_are_refused(tmp_path, name, values, cause):
    PIL.Image.fromarray(values).save(tmp_path / name)
    with pytest.raises(InputError, match=f"{name} .*{cause}"):
        read_labels(tmp_path / name)
