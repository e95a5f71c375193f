import json

import numpy as np
import pytest
from PIL import Image

from rulesight.errors import InputError
from rulesight.tasks.locate.annotations import list_entries
from rulesight.tasks.locate.config import Sources


def box(*corners):
    return "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>".format(*corners)


def read(*sources, **options):
    warnings = []
    entries = list_entries(sources, Sources(**options), ("train",))
    return {each.name: (each.read(warnings.append)[1] * 100).round(decimals=2).tolist() for each in entries}, warnings


@pytest.fixture
def voc(tmp_path):
    def write(body, folder="voc", name="a", prologue=""):
        for part in "JPEGImages", "Annotations":
            (tmp_path / folder / part).mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.arange(5000, dtype=np.uint8).reshape(50, 100)).save(
            tmp_path / folder / f"JPEGImages/{name}.JPG"
        )
        (tmp_path / folder / f"Annotations/{name}.XML").write_text(f"{prologue}<annotation>{body}</annotation>")
        return tmp_path / folder

    return write


def test_decimals_parts_and_missing_fields_are_read_and_difficult_objects_left_out(voc):
    person = f"<object><part>{box(1, 1, 2, 2)}</part>{box(11.5, 6, '40,5', 25)}</object>"
    voc("", name="empty")
    folder = voc(f"{person}<object><difficult>1</difficult>{box(1, 1, 9, 9)}</object>")
    assert read(folder) == ({"a.JPG": [[10.5, 10, 40.5, 50]], "empty.JPG": []}, [])


def test_a_box_outside_its_image_is_clipped_with_a_warning(voc):
    boxes, warnings = read(voc(f"<object>{box(-9, 1, 120, 25)}</object>"))
    assert boxes == {"a.JPG": [[0, 0, 100, 50]]}
    assert "a.XML has a box that reaches outside" in warnings[0]


def test_several_folders_keep_their_images_apart_and_a_split_is_followed(voc):
    first, second = voc("", "one"), voc("", "two")
    voc("", "two", name="b")
    (second / "ImageSets/Main").mkdir(parents=True)
    (second / "ImageSets/Main/train.txt").write_text("a\r\n\r\n")
    assert list(read(first, second)[0]) == ["one/a.JPG", "two/a.JPG"]


@pytest.mark.parametrize(
    ("body", "prologue", "message"),
    [
        (f"<object>{box(9, 1, 2, 5)}</object>", "", "reversed box"),
        (f"<object>{box('nan', 1, 2, 5)}</object>", "", "'nan' for bndbox/xmin"),
        ("<object>", "", "not well-formed"),
        ("&word;", '<!DOCTYPE annotation [<!ENTITY word "text">]>', "entities, which are not expanded"),
    ],
)
def test_a_bad_annotation_is_named(voc, body, prologue, message):
    with pytest.raises(InputError, match=rf"a\.XML.*{message}"):
        read(voc(body, prologue=prologue))


def test_a_missing_image_is_named(voc):
    voc("", name="b")
    (voc("") / "JPEGImages/a.JPG").unlink()
    with pytest.raises(InputError, match=r"a\.jpg, which .*a\.XML describes, is missing"):
        read(voc("", name="b"))


def test_coco_gives_the_same_boxes_without_crowds(voc):
    folder = voc(f"<object>{box(11, 6, 40, 25)}</object>")
    marks = [{"image_id": 4, "bbox": [10, 5, 30, 20]}, {"image_id": 4, "bbox": [0, 0, 9, 9], "iscrowd": 1}]
    (folder / "c.json").write_text(json.dumps({"images": [{"id": 4, "file_name": "a.JPG"}], "annotations": marks}))
    assert read(folder / "c.json", image_folder=folder / "JPEGImages") == read(folder)
    (folder / "c.json").write_text("[]")
    with pytest.raises(InputError, match=r"c\.json is not COCO"):
        read(folder / "c.json")


def test_boxes_drawn_on_the_stored_pixels_of_a_turned_photograph_are_turned(voc):
    folder = voc(f"<size><width>100</width><height>50</height></size><object>{box(11, 6, 40, 25)}</object>")
    exif = Image.Exif()
    exif[274] = 6
    Image.open(folder / "JPEGImages/a.JPG").save(folder / "JPEGImages/a.JPG", exif=exif)
    assert read(folder) == ({"a.JPG": [[50, 10, 90, 40]]}, [])


def test_an_empty_list_does_not_stand_for_all_images(voc):
    (main := voc("") / "ImageSets/Main").mkdir(parents=True)
    (main / "test.txt").touch()
    with pytest.raises(InputError, match="lists no image"):
        read(main.parents[1], split="test")


def test_a_list_for_one_class_leaves_out_the_images_without_it(voc):
    for name in "a", "b", "c", "scan 1":
        folder = voc("", name=name)
    (main := folder / "ImageSets/Main").mkdir(parents=True)
    (main / "dog_test.txt").write_text("a  1\nb -1\nc\t0\nscan 1\n")
    assert list(read(folder, split="dog_test")[0]) == ["a.JPG", "c.JPG", "scan 1.JPG"]
