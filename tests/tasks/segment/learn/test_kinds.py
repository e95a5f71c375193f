import json

import numpy as np
import PIL.Image
import pytest
import tifffile

import rulesight
from rulesight.tasks.segment.learn.pretraining.crops import Crop, RealCrops, targets_of, varied_crop
from rulesight.tasks.segment.learn.pretraining.kinds import digest_of, read_kinds
from rulesight.tasks.segment.model.weights import read_ready
from rulesight.tasks.segment.settings import Description
from rulesight.tasks.segment.settings.pretraining import PretrainConfig

SAID = {"diameter_low": 16, "diameter_high": 30, "shape": "round", "objects": "dark"}


def write_kind(folder, said=SAID, count=5, colour=None):
    """Each image has four discs, which are dark unless they are given a colour."""
    y, x = np.mgrid[:120, :120]
    labels = (np.hypot(y % 60 - 30, x % 60 - 30) < 11) * (1 + y // 60 * 2 + x // 60)
    for part in "images", "labels":
        (folder / part).mkdir(parents=True)
    for number in range(count):
        pixels = 200 - 150 * (labels > 0) + np.random.default_rng(number).normal(0, 2, labels.shape)
        pixels = pixels if colour is None else (210 - pixels[..., None]).clip(0) * colour
        PIL.Image.fromarray(pixels.astype("u1")).save(folder / "images" / f"{number}.png")
        tifffile.imwrite(folder / "labels" / f"{number}.tif", labels.astype("u2"))
    if said:
        (folder / "kind.json").write_text(json.dumps(said))
    return folder


@pytest.fixture(scope="module")
def discs(tmp_path_factory):
    return read_kinds([write_kind(tmp_path_factory.mktemp("discs"))])[0]


def test_a_kind_is_described_by_its_own_file_or_by_a_table_above_it(tmp_path):
    write_kind(tmp_path / "kinds" / "own")
    write_kind(tmp_path / "listed" / "train", said=None)
    (tmp_path / "descriptions.tsv").write_text(
        "kind\tdiameter_lo\tdiameter_hi\tshape\tobjects\nlisted\t16\t30\trod\tany"
    )
    own, listed = read_kinds([tmp_path / "kinds", tmp_path / "listed" / "train"])
    assert (own.name, own.description) == ("own", Description("dark", "round", (16, 30)))
    assert (listed.name, *listed.description[:2]) == ("listed", "any", "rod")
    image = own.images[0]
    assert image.colours[0][image.working.labels > 0].mean() < 0.1  # dark objects stay dark
    assert digest_of([own]) != digest_of([listed])


@pytest.mark.parametrize("as_list", [False, True])
def test_the_images_of_one_source_are_held_out_together(as_list, tmp_path):
    origins = {f"{number}.png": {"name": str(number), "source": f"film {number % 5}"} for number in range(10)}
    write_kind(tmp_path, SAID | {"images": list(origins.values()) if as_list else origins}, count=10)
    (kind,) = read_kinds([tmp_path])
    assert [image.source for image in kind.images if image.held_out] == ["film 4"] * 2
    assert {image.source for image in RealCrops([kind]).kinds[0].images} == {f"film {n}" for n in range(4)}


def test_a_kind_from_one_source_holds_out_its_last_images(tmp_path):
    write_kind(tmp_path, SAID | {"images": {f"{number}.png": {"source": "film"} for number in range(6)}}, count=6)
    assert [image.held_out for image in read_kinds([tmp_path])[0].images] == [False] * 5 + [True]


@pytest.mark.parametrize(
    ("said", "message"),
    [(None, "Add a kind.json"), (SAID | {"shape": "blob"}, "shape"), (SAID | {"diameter_low": -1}, "diameter_low")],
)
def test_a_missing_or_wrong_description_is_named(said, message, tmp_path):
    with pytest.raises(rulesight.InputError, match=message):
        read_kinds([write_kind(tmp_path / "a" / "b", said, count=1)])


def test_a_folder_without_labels_is_refused(tmp_path):
    with pytest.raises(rulesight.InputError, match="holds no labelled kind"):
        read_kinds([tmp_path])


def test_in_every_crop_the_labels_lie_on_the_objects_and_nothing_else_does(discs):
    rng, counts = np.random.default_rng(0), []
    for _ in range(40):
        colours, labels, _ = varied_crop(discs, discs.images[0], 96, rng)
        counts.append(len(np.unique(labels)) - 1)
        is_dark = colours[0] < 0.8
        assert (is_dark & (labels > 0)).sum() > 0.75 * (is_dark | (labels > 0)).sum()
    assert max(counts) > 6  # objects were pasted


def test_restained_objects_are_as_bright_or_dark_as_their_description_says(tmp_path):
    (kind,) = read_kinds([write_kind(tmp_path, SAID | {"objects": "bright"}, 1, colour=(1, 1, 1))])
    rng, seen = np.random.default_rng(0), set()
    for _ in range(60):
        colours, labels, said = varied_crop(kind, kind.images[0], 96, rng, kind.images)
        assert (colours.shape, colours.dtype) == ((3, 96, 96), np.float32)
        if said.objects != "any":
            is_brighter = colours[:, labels > 0].mean() > colours[:, labels == 0].mean()
            seen.add((said.objects, bool(is_brighter), bool(np.ptp(colours, axis=0).max() > 0.05)))
    assert seen == {("bright", True, False), ("dark", False, False), ("dark", False, True)}  # the last is in colour


def test_green_and_blue_are_sometimes_given_as_two_stains(tmp_path):
    (kind,) = read_kinds([write_kind(tmp_path, SAID | {"objects": "any"}, 1, colour=(0, 1, 0.3))])
    rng = np.random.default_rng(0)
    told = [crop for _ in range(10) if (crop := varied_crop(kind, kind.images[0], 96, rng)).description.nuclei]
    assert 0 < len(told) < 10
    assert told[0].colours.max((1, 2)) == pytest.approx([1, 1, 1], abs=0.1)


@pytest.mark.parametrize(("objects", "gap", "meet"), [("any", 0, 1), ("any", 2, 1), ("any", 6, 0), ("tiled", 6, 1)])
def test_objects_meet_across_a_narrow_gap_and_tiled_ones_across_a_wide_one(objects, gap, meet):
    labels = np.tile(np.repeat(np.int32([1, 0, 2]), [8, gap, 8]), (4, 1))
    _, boundary, _, known = targets_of(Crop(None, labels, Description(objects, "any", (8, 8))), fills_image=True)
    assert np.flatnonzero(boundary[0]).tolist() == [7 + gap // 2, 8 + gap // 2] * meet
    assert known.all()


def test_wide_parts_of_a_tiling_without_labels_teach_nothing():
    labels = np.tile(np.repeat(np.int32([1, 0]), [8, 20]), (4, 1))
    known = targets_of(Crop(None, labels, Description("tiled", "any", (8, 8))), fills_image=True)[3]
    assert known[0].tolist() == [1] * 9 + [0] * 19


def test_pretraining_learns_from_kinds_and_can_leave_the_decisions_as_they_are(tmp_path):
    def trained(name, *kinds):
        settings = {"network": {"batch": 2}, "policy": {"steps": 0}, "tensorboard": False, "device": "cpu"}
        return read_ready(rulesight.train(PretrainConfig(out=tmp_path / name, steps=1, kinds=kinds, **settings)).path)

    plain, mixed = trained("plain"), trained("mixed", write_kind(tmp_path / "discs", count=1))
    assert plain.digest != mixed.digest
    assert all(np.array_equal(plain.rater[name], mixed.rater[name]) for name in plain.rater)
