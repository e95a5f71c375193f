import numpy as np
import pytest
import tifffile

from rulesight.errors import ConfigError, InputError
from rulesight.io.images.lazy import pick_channel
from rulesight.io.listing.catalogue import catalogue

PATTERN = r"(?P<plate>p\d)/(?P<well>[A-H]\d\d)_s(?P<site>\d)_(?P<channel>w\d+)"


def write(folder, *names, shape=(4, 5)):
    """Fill each file with its place among the names, from 1."""
    for value, name in enumerate(names, 1):
        (folder / name).parent.mkdir(exist_ok=True)
        tifffile.imwrite(folder / f"{name}.tif", np.full(shape, value, np.uint8))


def test_a_well_that_lacks_a_channel_fails_and_the_others_pair_correctly(tmp_path):
    write(tmp_path, "p1/A01_s1_w2", "p1/A01_s1_w10", "p1/A02_s1_w10", "p2/A01_s1_w10", "p2/A01_s1_w2", "overview")
    found = catalogue([tmp_path], pattern=PATTERN)
    first, lacking, last = found.entries
    assert (last.id, last.plate, last.well, last.site) == ("p2/A01_s1", "p2", "A01", "1")
    assert first.channel_names == last.channel_names == ("w2", "w10")
    assert [source.read().pixels[0, 0].tolist() for source in (first, last)] == [[1, 2], [5, 4]]
    assert pick_channel(last.read(0, np.s_[:1, :1]), "w10").pixels.item() == 4
    assert lacking.well == "A02"
    assert "for channel w2" in lacking.message
    assert found.skipped == [(tmp_path / "overview.tif", "not matched by --pattern")]


@pytest.mark.parametrize(
    ("names", "pattern", "image"),
    [
        (("DAPI/A01", "GFP/A01"), r"(?P<channel>\w+)/", "A01"),
        (("A01_ch1_s1", "A01_ch2_s1"), r"ch(?P<channel>\d)", "A01_s1"),
        (("A01_w1E3F0", "A01_w2B77C"), r"(?P<well>A\d\d)_w(?P<channel>\d)", "A01"),
    ],
)
def test_the_id_of_joined_files_leaves_out_the_channel(tmp_path, sources, names, pattern, image):
    write(tmp_path, *names)
    (source,) = sources(tmp_path, pattern=pattern)
    assert (source.id, source.read().pixels[0, 0].tolist()) == (image, [1, 2])


def test_channel_files_of_different_sizes_fail(tmp_path, failure):
    write(tmp_path, "p1/A01_s1_w1")
    write(tmp_path, "p1/A01_s1_w2", shape=(4, 6))
    assert "w2.tif has shape (4, 6)" in failure(tmp_path, pattern=PATTERN)


def test_the_pattern_of_a_run_counts_only_where_it_matches(tmp_path, sources):
    write(tmp_path, "p1/A01_s1_w1", "p1/A01_s1_w2")
    assert len(sources(tmp_path, fallback_pattern=PATTERN)) == 1
    assert len(sources(tmp_path, fallback_pattern="_(?P<channel>DAPI)")) == 2


@pytest.mark.parametrize(
    ("pattern", "error", "cause"),
    [
        ("(", ConfigError, "no regular expression"),
        ("(?P<row>A)", ConfigError, "group 'row'"),
        ("B02", InputError, "matches no file.*p1/A01_s1_w1a.tif"),
        (r"(?P<well>A01).*w(?P<channel>\d)", InputError, "same channel of 'p1/A01'"),
    ],
)
def test_an_unusable_pattern_is_refused(tmp_path, pattern, error, cause):
    write(tmp_path, "p1/A01_s1_w1a", "p1/A01_s1_w2b", "p1/A01_s2_w1c")
    with pytest.raises(error, match=cause):
        catalogue([tmp_path], pattern=pattern)
