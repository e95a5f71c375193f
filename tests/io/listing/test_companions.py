import itertools

import numpy as np
import PIL.Image
import pytest
import tifffile
from scipy import ndimage

from rulesight.errors import InputError
from rulesight.io.images import components
from rulesight.io.images.labels import write_labels
from rulesight.io.listing.companions import companions


def write(path, array, axes=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".tif":
        tifffile.imwrite(path, array, photometric="minisblack", metadata={"axes": axes} if axes else None)
    else:
        PIL.Image.fromarray(array).save(path)
    return path


@pytest.fixture
def beside(tmp_path, sources):
    """Pair a file with an image of the given shape."""

    def pair(path, shape, axes="YX"):
        image = write(tmp_path / "image.tif", np.zeros(shape, np.uint8), axes)
        return companions(sources(image), path, "labels")["image"]

    return pair


def test_files_pair_by_id_in_any_format(tmp_path, sources):
    for name in "images/a/x.jpg", "images/y.png", "labels/a/X.tif", "labels/x.png":
        write(tmp_path / name, np.ones((2, 2), np.uint8))
    paired = companions(sources(tmp_path), tmp_path / "labels", "labels", partly=True)
    assert {name: each.path for name, each in paired.items()} == {"a/x": tmp_path / "labels/a/X.tif"}
    with pytest.raises(InputError, match=r"y\.png has no labels"):
        companions(sources(tmp_path), tmp_path / "labels", "labels")


def test_a_site_pairs_with_a_file_named_like_one_of_its_channels(tmp_path, sources):
    for value, name in enumerate(("images/A01_w1.png", "images/A01_w2.png", "labels/A01_w2.png")):
        write(tmp_path / name, np.uint8([[value, 9]]))
    paired = companions(sources(tmp_path, pattern=r"(?P<channel>w\d)"), tmp_path / "labels", "labels")
    assert paired["A01"].labels().tolist() == [[2, 9]]


@pytest.mark.parametrize(("shape", "density"), [((30, 40), 0.55), ((6, 15, 20), 0.28)])
def test_a_binary_mask_is_split_alike_in_every_window(tmp_path, beside, monkeypatch, caplog, shape, density):
    # At these densities, parts wind through many of the small blocks.
    monkeypatch.setattr(components, "BLOCK_SHAPES", {2: (7, 9), 3: (4, 7, 9)})
    mask = np.random.default_rng(0).random(shape) < density
    expected, count = ndimage.label(mask)
    companion = beside(write(tmp_path / "mask.tif", mask * np.uint8(255)), shape, "ZYX"[-len(shape) :])
    assert np.array_equal(companion.labels(), expected)
    assert f"its {count} connected parts" in caplog.text
    for window in itertools.product(*((slice(0, side // 2 + 1), slice(side // 3, side)) for side in shape)):
        assert np.array_equal(companion.labels(0, window), expected[window])
    assert np.array_equal(companion.labels(split=False), mask * 255)


def test_labels_are_not_split_where_only_one_shows(tmp_path, beside):
    labels = np.uint8([[5, 0, 5, 7]])
    assert beside(write(tmp_path / "x.png", labels), (1, 4)).labels(0, np.s_[:, :3]).tolist() == [[5, 0, 5]]
    write_labels(tmp_path / "ours.tif", np.int32([[1, 0, 1]]))
    assert beside(tmp_path / "ours.tif", (1, 3)).labels().tolist() == [[1, 0, 1]]


def test_a_palette_gives_indices_as_labels_and_colours_as_a_map(tmp_path, beside):
    mask = PIL.Image.fromarray(np.uint8([[0, 1, 2]]))
    mask.putpalette([0, 0, 0, 255, 0, 0, 255, 0, 0])
    mask.save(tmp_path / "x.png")
    companion = beside(tmp_path / "x.png", (1, 3))
    assert companion.labels().tolist() == [[0, 1, 2]]
    assert companion.values().tolist() == [[0, 85, 85]]


@pytest.mark.parametrize("axes", [None, "ZYX", "CYX", "TYX"])
def test_a_stack_of_labels_takes_the_axes_of_its_image(tmp_path, beside, axes):
    labels = np.arange(60, dtype=np.uint8).reshape(3, 4, 5)
    path = write(tmp_path / "x.tif", labels, axes)
    assert np.array_equal(beside(path, labels.shape, "TYX").labels(2), labels[2])
    assert np.array_equal(beside(path, labels.shape, "ZYX").labels(), labels)


def test_one_plane_serves_every_slice_and_frame(tmp_path, beside):
    companion = beside(write(tmp_path / "x.png", np.uint8([[1, 2], [3, 4]])), (2, 3, 2, 2), "TZYX")
    assert companion.labels(1, np.s_[1:, 1:, :]).tolist() == [[[3, 4]], [[3, 4]]]


@pytest.mark.parametrize(
    ("name", "values", "cause"),
    [
        ("x.png", np.uint8([[1, 2, 3]]), r"shape \(1, 3\), but its image has shape \(1, 2\)"),
        ("x.png", np.uint8([[[1, 2, 3], [0, 0, 0]]]), "3 channels"),
        ("x.tif", np.float32([[0, 0.5]]), "no labels"),
        ("x.tif", np.int32([[-1, 1]]), "no labels"),
        ("x.jpg", np.uint8([[0, 1]]), "JPEG"),
    ],
)
def test_unusable_labels_are_named(tmp_path, beside, name, values, cause):
    companion = beside(write(tmp_path / name, values), (1, 2))
    with pytest.raises(InputError, match=f"{name} .*{cause}"):
        companion.labels()


def test_labels_that_were_appended_slice_by_slice_are_a_stack(tmp_path, beside):
    stack = np.arange(5 * 6 * 7, dtype=np.uint8).reshape(5, 6, 7)
    for plane in stack:
        tifffile.imwrite(tmp_path / "appended.tif", plane, append=True)
    assert np.array_equal(beside(tmp_path / "appended.tif", stack.shape, "ZYX").labels(), stack)
