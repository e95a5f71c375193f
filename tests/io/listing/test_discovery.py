import numpy as np
import pytest

from rulesight.errors import InputError
from rulesight.io.images.labels import write_labels
from rulesight.io.listing.discovery import find_images


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def ids(*inputs):
    return [file.id for file in find_images(inputs).files]


def test_ids_are_paths_below_the_input_without_the_extension(tmp_path):
    touch(tmp_path, "a/x.tif", "b/x.TIF", "Kø 细胞, 1.5.JPeG", "left_thumb_skin.png")
    (tmp_path / "a/loop").symlink_to(tmp_path)
    assert ids(tmp_path) == ["Kø 细胞, 1.5", "a/x", "b/x", "left_thumb_skin"]
    assert ids(tmp_path / "a/x.tif", tmp_path / "a/x.tif") == ["x"]


def test_clutter_and_earlier_outputs_are_skipped_and_listed(tmp_path):
    touch(tmp_path, "x.tif", "._x.tif", "x_thumb.tif", "plate.xml", ".cache/y.png")
    touch(tmp_path, "run/run.json", "run/config.toml", "run/panel.png")
    write_labels(tmp_path / "out/labels/x.tif", np.ones((2, 2), np.int32))
    assert ids(tmp_path) == ["x"]
    skipped = {path.relative_to(tmp_path).as_posix() for path, _ in find_images([tmp_path]).skipped}
    assert skipped == {"._x.tif", "x_thumb.tif", "plate.xml", ".cache", "run", "out/labels/x.tif"}


def test_of_a_data_set_only_the_images_are_read(tmp_path):
    touch(tmp_path, "val/images/x.png", "val/labels/x.png")
    assert ids(tmp_path / "val") == ["x"]
    assert ids(tmp_path) == ["val/images/x"]


def test_clashes_and_missing_or_empty_inputs_are_named(tmp_path):
    touch(tmp_path, "clash/x.tif", "clash/x.png", "empty/notes.txt")
    for name, message in {
        "clash": r"x\.png and .*x\.tif would share",
        "empty": "empty holds no images",
        "empty/notes.txt": "notes.txt: not a PNG",
        "absent": "absent does not exist",
    }.items():
        with pytest.raises(InputError, match=message):
            find_images([tmp_path / name])


def test_a_tiff_is_found_whatever_its_suffix(tmp_path):
    for name in ("a.svs", "b.NDPI", "c", "d.001", "d.002", "e.lsm", "e.tif", "e.tif.ovr", "e.dng"):
        (tmp_path / name).write_bytes(b"II*\0")
    (tmp_path / "gel.scn").write_text("MIME-Version: 1.0")
    assert ids(tmp_path) == ["a", "b", "c", "d.001", "d.002", "e.lsm", "e"]
    assert ids(tmp_path / "e.lsm", tmp_path / "e.dng") == ["e", "e.dng"]


def test_thumbnails_are_skipped_in_each_spelling(tmp_path):
    guid = "0A1B2C3D-1111-2222-3333-444455556666"
    touch(tmp_path, f"B02_w1_thumb{guid}.tif", f"B02_w1_Thumb_{guid}.TIF", "exp_w1DAPI_thumb_s1_t2.TIF", "thumbs/y.jpg")
    touch(tmp_path, "x.tif", "x-thumb.tif", "thumb_x.tif", "x_thumb_1.tif", "y.thumbnail.png", "thumb_01.png")
    assert ids(tmp_path) == ["thumb_01", "x"]
