"""What the report says of its making, and its parts that need no browser."""

import csv
import re
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st

from rulesight.io.report.html import without_folders
from rulesight.io.report.plots import Axis, Plot, text_width, wrapped
from rulesight.tasks.segment.report.distributions import bar_edges
from rulesight.tasks.segment.report.rows import Rows


@pytest.fixture
def private(tmp_path, discs):
    """A folder whose name no report may tell, with two wells, a broken file, a region and a plate map."""
    (folder := tmp_path / "Jane Doe/secret study").joinpath("in").mkdir(parents=True)
    for count, well in (5, "A1"), (9, "A2"):
        tifffile.imwrite(folder / f"in/{well}.tif", discs(count)[0])
    (folder / "in/notes.txt").touch()
    (folder / "in/A3.tif").write_bytes(b"II*\0 cut")
    tifffile.imwrite(folder / "region.tif", np.pad(np.ones((128, 96), np.uint8), [(0, 0), (0, 32)]))
    (folder / "map.csv").write_text("well,drug\nA1,a\nA2,b\nA3,b\n")
    (folder / "mine.toml").write_text('ring = 3\nshape = "convex"\n')
    return folder


def test_the_config_file_repeats_a_run_and_the_page_lists_it_without_a_path(private, cli, monkeypatch, tmp_path):
    words = ["segment", "find", private / "in", "--config", private / "mine.toml", "--out", private / "first"]
    words += ["--diameter", 14, 26, "--pattern", r"(?P<well>A\d)", "--positive", "c1_mean>500"]
    words += [f"--plate-map={private / 'map.csv'}", "--region", private / "region.tif"]
    monkeypatch.setattr(sys, "argv", ["rulesight", *map(str, words)])
    cli(*words, code=1)
    page = (private / "first/report.html").read_text()
    assert [each in page for each in ("Jane", "secret", tmp_path.name)] == [False] * 3
    changed = dict(re.findall(r'<th scope="row">(\w+)</th><td><strong>(.*?)</strong>', page))
    expected = {"ring": "3", "shape": "convex", "diameter": "14, 26", "objects": "bright", "plate_map": "map.csv"}
    assert expected.items() <= changed.items()
    assert re.search(r'<th scope="row">rules</th><td>\{', page)  # the default ones, which are in effect too
    methods = re.search('<p id="methods">(.*?)</p>', page)[1]
    assert all(each in methods for each in ("bright convex objects of 14 to 26 pixels", "3 pixels wide", "11 objects"))

    again = "--config", private / "first/config.toml", "--out", private / "second"
    assert "look bright" not in cli("segment", "find", private / "in", *again, code=1)
    for name in "objects.csv", "images.csv", "conditions.csv", "config.toml", "labels/A2.tif":
        assert (private / "second" / name).read_bytes() == (private / "first" / name).read_bytes()


def test_a_plain_report_imports_no_slow_library(tmp_path, discs):
    tifffile.imwrite(tmp_path / "a.tif", discs(5)[0])
    words = ["segment", "find", "a.tif", "--diameter", "14", "26", "--out", "out"]
    code = f"import sys; from rulesight.cli.main import main; main({words}); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True, cwd=tmp_path).split()
    assert {"jinja2", "matplotlib", "pandas", "torch"} & set(loaded) == {"jinja2"}


def test_paths_lose_their_folders_and_other_slashes_stay(private):
    assert without_folders(f"{private}/in/A1.tif is cut, as is '/gone/away/b.tif'.") == "A1.tif is cut, as is 'b.tif'."
    assert without_folders(r"C:\Users\jane\c.tif") == "c.tif"
    for text in "10 ng/ml", r"(?P<well>[A-H]\d+)/(?P<t>\d+)", "plate1/A01", "a / b":
        assert without_folders(text) == text


@given(st.lists(st.text(), min_size=1, max_size=4))
def test_any_name_stays_whole_and_stays_text_in_a_plot(names):
    for name in names:
        assert "".join(lines := wrapped(name * 9, 100)) == name * 9
        assert max(text_width(line.rstrip()) for line in lines) <= 100
    tags = {
        each.tag.split("}")[1] for each in ElementTree.XML(Plot(names[0], Axis.linear(names[-1], [0]), names).svg())
    }
    assert tags == {"text", "polyline"}


@given(st.lists(st.floats(-1e9, 1e9, width=32), min_size=1, max_size=50), st.lists(st.integers(-99, 99), max_size=1))
def test_bars_are_few_and_even_and_reach_the_threshold(values, marks):
    edges, is_whole = bar_edges(np.sort(np.array(values, np.float32)), marks)
    assert 2 <= len(edges) <= 40
    assert np.diff(edges) == pytest.approx(edges[1] - edges[0], rel=1e-6)
    assert edges[0] <= np.median(values) <= edges[-1] or np.isclose(np.median(values), edges[[0, -1]]).any()
    assert all(mark + 0.5 * is_whole in edges for mark in marks)


@given(st.lists(st.lists(st.text('a,"\n\r é'), max_size=3), max_size=4))
def test_the_rows_of_each_image_are_found_whatever_its_name(tmp_path_factory, groups):
    path = tmp_path_factory.mktemp("rows") / "objects.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([["image", "label"], *([n, at] for at, names in enumerate(groups) for n in names)])
    found = [rows.read()[1]["label"].tolist() for rows in Rows.split(path, map(len, groups))]
    assert found == [[at] * len(names) for at, names in enumerate(groups)]
