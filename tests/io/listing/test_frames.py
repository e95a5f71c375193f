import numpy as np
import pytest
import tifffile

from rulesight.errors import ConfigError, InputError
from rulesight.io.listing.catalogue import catalogue
from rulesight.io.listing.companions import companions

T = r"t(?P<t>\d+)"


def write(folder, *names, shape=(5, 6)):
    """Fill each file with its place among the names, from 1."""
    for value, name in enumerate(names, 1):
        (folder / name).parent.mkdir(exist_ok=True, parents=True)
        metadata = {"axes": "ZYX"[-len(shape) :]}
        tifffile.imwrite(folder / f"{name}.tif", np.full(shape, value, np.uint8), metadata=metadata)


def values(source):
    return [source.read(t).pixels.reshape(-1, source.n_channels)[0].tolist() for t in range(source.n_time_points)]


@pytest.mark.parametrize(
    ("names", "pattern", "image"),
    [
        (("a_t9", "a_t10", "a_t11"), T, "a"),
        (("a_t0_s1", "a_t5_s1", "a_t10_s1"), r"(?P<t>t\d+)", "a_s1"),
        (("pos/001", "pos/002", "pos/003"), r"(?P<t>\d+)", "pos"),
        (("TimePoint_1/a", "TimePoint_2/a", "TimePoint_3/a"), r"_(?P<t>\d+)/", "a"),
        (("A01_t1_E3F", "A01_t2_B7C", "A01_t3_09A"), rf"(?P<well>A\d\d)_{T}", "A01"),
    ],
)
def test_frames_join_in_numeric_order_under_an_id_without_the_time(tmp_path, sources, names, pattern, image):
    write(tmp_path, *names)
    (source,) = sources(tmp_path, pattern=pattern)
    assert (source.id, source.axes, source.stored_shape) == (image, "TYX", (3, 5, 6))
    assert values(source) == [[1], [2], [3]]
    assert source.paths_at(2) == (tmp_path / f"{names[2]}.tif",)


@pytest.mark.parametrize("name", ["{well}_t{t}_w{w}", "{well}_w{w}t{t}"])
def test_stacks_join_by_well_channel_and_time(tmp_path, sources, name):
    names = [name.format(well=well, t=t, w=w) for well in ("A01", "B02") for t in (1, 2) for w in (1, 2)]
    write(tmp_path, *names, shape=(2, 5, 6))
    pattern = name.format(well=r"(?P<well>\w\d\d)", t=r"(?P<t>\d)", w=r"(?P<channel>\d)")
    _, second = sources(tmp_path, fallback_pattern=pattern)
    assert (second.id, second.well, second.shape, second.channel_names) == ("B02", "B02", (2, 5, 6), ("1", "2"))
    assert values(second) == [[5, 6], [7, 8]]
    assert second.read(1, np.s_[1:, :2, :3]).pixels.shape == (1, 2, 3, 2)


@pytest.mark.parametrize(
    ("name", "shape", "cause"),
    [
        ("a_t9", (5, 6), "frame 3 is missing"),
        ("a_t02", (5, 6), "are both frame 2"),
        ("a_t3", (5, 7), "a_t3.tif differs in the shape from the first frame, a_t1.tif: (5, 7), not (5, 6)"),
    ],
)
def test_a_bad_frame_fails_only_its_time_lapse(tmp_path, name, shape, cause):
    write(tmp_path, "a_t1", "a_t2", "b_t1", "b_t2")
    write(tmp_path, name, shape=shape)
    bad, good = catalogue([tmp_path], pattern=T).entries
    assert (bad.id, good.n_time_points) == ("a", 2)
    assert cause in bad.message


def test_the_group_must_hold_one_number(tmp_path):
    write(tmp_path, "a_early")
    with pytest.raises(ConfigError, match="matches 'early'"):
        catalogue([tmp_path], pattern=r"_(?P<t>\w+)")


def test_labels_pair_as_a_stack_or_frame_by_frame_but_not_in_part(tmp_path, sources):
    write(tmp_path / "images", "a_t1", "a_t2")
    write(tmp_path / "frames", "a_t1", "a_t2")
    write(tmp_path / "part", "a_t1")
    write(tmp_path / "stack", "a")
    tifffile.imwrite(tmp_path / "stack/a.tif", np.ones((2, 5, 6), np.uint8) * np.uint8([[[1]], [[2]]]))
    found = sources(tmp_path / "images", pattern=T)
    for folder, n_files in ("frames", 2), ("stack", 1):
        labels = companions(found, tmp_path / folder, "labels")["a"]
        assert [labels.labels(t, np.s_[:1, :1], split=False).item() for t in (0, 1)] == [1, 2]
        assert len(labels.paths) == n_files
    with pytest.raises(InputError, match=r"a_t2\.tif has no labels, unlike other frames"):
        companions(found, tmp_path / "part", "labels")


def test_a_missing_frame_keeps_its_place_and_fails_alone(tmp_path, sources):
    write(tmp_path, "A1_t0", "A1_t1", "A1_t3", "A1_t4", "A2_t1", "A2_t2", "A2_t3")
    first, second = sources(tmp_path, pattern=rf"(?P<well>A\d)_{T}")
    assert (first.read(3).pixels.max(), second.read(1).pixels.max()) == (3, 5)
    for source, t in (first, 2), (second, 0):
        with pytest.raises(InputError, match=f"no file for frame {t}"):
            source.read(t)


def test_slices_become_a_stack_and_so_do_their_labels(tmp_path, sources):
    names = [f"a_t{t}_z{z}_w{channel}" for t in (0, 1) for z in (9, 10, 11) for channel in (1, 2)]
    write(tmp_path / "in", *names)
    write(tmp_path / "labels", *names[1::2])
    pattern = rf"{T}_z(?P<z>\d+)_(?P<channel>w\d)"
    (source,) = sources(tmp_path / "in", pattern=pattern)
    assert (source.id, source.shape, len(set(source.all_paths))) == ("a", (3, 5, 6), 12)
    assert source.read(1).pixels[:, 0, 0].tolist() == [[7, 8], [9, 10], [11, 12]]
    assert source.read(0, (slice(1, 2), slice(0, 1), slice(0, 1))).pixels.ravel().tolist() == [3, 4]
    labels = companions([source], tmp_path / "labels", "labels")["a"].labels(1, split=False)
    assert labels[:, 0, 0].tolist() == [4, 5, 6]
    assert values(*sources(tmp_path / "in", pattern=pattern, project="max")) == [[5, 6], [11, 12]]


@pytest.mark.parametrize(
    ("name", "shape", "cause"), [("a_z4", (5, 6), "slice 3 is missing"), ("a_z3", (5, 7), "a_z3.tif")]
)
def test_a_stack_with_a_missing_or_odd_slice_fails(tmp_path, name, shape, cause):
    write(tmp_path, "a_z1", "a_z2")
    write(tmp_path, name, shape=shape)
    (entry,) = catalogue([tmp_path], pattern=r"z(?P<z>\d+)").entries
    assert cause in entry.message
