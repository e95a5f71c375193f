import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from rulesight.errors import InputError
from rulesight.io.photos import IGNORE, Classes, read_classes
from rulesight.io.photos.masks import read_mask

CLASSES = Classes(("dry land", "water"), ((132, 41, 246), (0, 0, 255)))
INDICES = np.array([[0, 1, 1], [1, 0, 0]], np.uint8)


@pytest.mark.parametrize(
    "text",
    [
        "dry land #8429F6\nwater #0000FF",
        "\ufeff\r\ndry land\t#8429f6 \r\n\r\nwater\t#0000ff\r\n",
        "My classes\nName;R;G;B\ndry land;132;41;246\n;;;\nwater;0;0;255;",
        '0,"dry land",(132, 41, 246)\n1,"water",(0, 0, 255)',
        '"dry land","132","41","246"\n"water",0.0,0.0,255.0',
        "b,g,r,Remarks,name\n246,41,132,seen,dry land\n255,0,0,,water",
        "dry land,1.32E+02,4.1E+01,2.46E+02\nwater,0E+00,0,255",
        "```\nname;r;g;b\n;-;-;-\ndry land;132,0;4,1E+01;246\nwater;0;0;255\nTotal;132;41;501\n```",
        'id,name,colour\n0,"dry\nland",8429F6\n1,water,"0, 0, 255"',
        '"dry land,#8429F6"\n"water,#0000FF"',
        "# legend\ndry land 132 41 246\nwater: rgb(0,0,255)",
    ],
)
def test_spellings_of_a_classes_file_agree(tmp_path, text):
    (tmp_path / "c.txt").write_bytes(text.encode())
    assert read_classes(tmp_path / "c.txt") == CLASSES


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a\nA", "'a' 2 times"),
        ("a #000000\nb #000000", "2 times"),
        ("Title\na #000000\nb #FFFFFF", "none for 'Title'"),
        ("1 a\n2 b", "from 0"),
        ("a 0 0 300\nb 0 0 0", "above 255"),
        ("a,0.5,0.2,1\nb,1,0,0", "no clear colour"),
        ("a,1,2,3,255\nb,4,5,6,255", "no clear colour"),
        ("name,r,g,b\nx,about 1,2,3\ny,4,5,6", "no clear colour"),
        ("id,name\n0,\n1,y", "Give it a name"),
        ("10 mm\n20 mm", "quotation marks"),
        ("a", "lists 1 classes"),
        ("a\n" * 40_000, "64 KiB"),
    ],
    ids=lambda value: value[:20],
)
def test_an_unclear_classes_file_is_named_with_the_cause(tmp_path, text, cause):
    (tmp_path / "c.txt").write_text(text)
    with pytest.raises(InputError, match=f"c.txt.*{cause}"):
        read_classes(tmp_path / "c.txt")


@given(
    names=st.lists(
        st.sampled_from(["0.5-1.0 m", "pH 7.0", '3" hose', "5'", "#2 pit", "a, b", 'the "old" road', "007", "Total"]),
        min_size=2,
        unique=True,
    ),
    form=st.sampled_from(
        ["{name}", "{name} #00000{at}", "{at}\t{name}\t{at} 0 0", "{quoted}", "{at},{quoted},{at},1,1"]
    ),
    has_header=st.booleans(),
)
def test_names_stay_as_they_were_typed(tmp_path_factory, names, form, has_header):
    lines = ["id,name,r,g,b"] * (has_header and "," in form)
    for at, name in enumerate(names):
        lines.append(form.format(at=at, name=name, quoted='"' + name.replace('"', '""') + '"'))
    (path := tmp_path_factory.mktemp("names") / "c.txt").write_text("\n".join(lines))
    assert read_classes(path).names == tuple(names)


def with_palette(indices, colours):
    picture = Image.fromarray(indices)
    picture.putpalette(np.uint8(colours).tobytes())
    return picture


@pytest.mark.parametrize(
    "picture",
    [
        Image.fromarray(INDICES),
        Image.fromarray(INDICES.astype(np.uint16)),
        Image.fromarray(INDICES).convert("RGB"),
        Image.fromarray(CLASSES.palette()[INDICES]),
        Image.fromarray(CLASSES.palette()[INDICES]).convert("RGBA"),
        with_palette(1 - INDICES, CLASSES.colours[::-1]),
        with_palette(INDICES, [(0, 0, 0), (128, 0, 0)]),
    ],
    ids=["indices", "16-bit", "indices in RGB", "colours", "with alpha", "palette in another order", "foreign palette"],
)
def test_forms_of_a_mask_agree(tmp_path, picture):
    picture.save(tmp_path / "m.png")
    assert np.array_equal(read_mask(tmp_path / "m.png", CLASSES), INDICES)


def test_255_is_ignored_unless_a_class_is_white_and_other_values_are_named(tmp_path):
    Image.fromarray(255 * INDICES).save(tmp_path / "m.png")
    assert np.array_equal(read_mask(tmp_path / "m.png", CLASSES), IGNORE * INDICES)
    assert np.array_equal(read_mask(tmp_path / "m.png", Classes(("a", "b"), ((0, 0, 0), (255, 255, 255)))), INDICES)
    Image.fromarray(7 * INDICES).save(tmp_path / "m.png")
    with pytest.raises(InputError, match=r"m\.png has 3 pixels of a value .*: 7\."):
        read_mask(tmp_path / "m.png", CLASSES, print)


def test_an_empty_colour_mask_is_the_black_class_and_a_palettes_255_is_unlabelled(tmp_path):
    classes = Classes(("roof", "ground"), ((255, 0, 0), (0, 0, 0)))
    Image.new("RGB", (3, 2)).save(tmp_path / "empty.png")
    assert (read_mask(tmp_path / "empty.png", classes) == 1).all()
    palette = np.full((256, 3), (224, 224, 192))
    palette[:2] = classes.colours
    with_palette(np.uint8([[0, 1, 255]]), palette).save(tmp_path / "void.png")
    assert read_mask(tmp_path / "void.png", classes).tolist() == [[0, 1, IGNORE]]
