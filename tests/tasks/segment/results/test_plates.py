from pathlib import Path

import jinja2
import numpy as np
import pytest
from matplotlib.colors import to_rgb

from rulesight.tasks.segment.results import plates
from rulesight.tasks.segment.results.plates import locate_well, plate_maps


@pytest.mark.parametrize(
    ("name", "place"),
    [("A1", (0, 0)), ("a01", (0, 0)), ("A-01", (0, 0)), ("AA12", (26, 11)), ("r01c02", (0, 1)), ("B/3", (1, 2))]
    + [(name, None) for name in ("A0", "A49", "AG1", "r00c01", "r33c01", "A100", "17", "control", "")],
)
def test_wells_are_found_however_they_are_spelled(name, place):
    assert locate_well(name) == place


@pytest.mark.parametrize(
    ("well", "size"), [("B3", 6), ("C1", 12), ("A5", 24), ("F8", 48), ("H12", 96), ("A13", 384), ("AF48", 1536)]
)
def test_the_smallest_plate_that_holds_the_wells_is_chosen(well, size):
    (plate,) = plate_maps([(None, "A1", 1), (None, well, 2)])
    assert len(plate.rows) * len(plate.columns) == sum(map(len, plate.cells)) == size


def test_failed_fields_are_counted_but_do_not_lower_the_mean():
    (plate,) = plate_maps([("p", "A1", 10), ("p", "a01", 0), ("p", "A1", None), ("p", "A2", None), ("p", "A3", 0)])
    assert [(cell.mean, cell.n_fields, cell.n_failed) for cell in plate.cells[0]] == [
        (5, 3, 1),
        (None, 1, 1),
        (0, 1, 0),
    ]
    assert len({cell.background for cell in [*plate.cells[0], plate.cells[1][0]]}) == 4


def test_wells_that_fit_no_plate_are_listed():
    (plate,) = plate_maps([("p", "ZZ9", 4), ("p", None, 2), ("no wells", None, 1)])
    assert (plate.cells, [(cell.well, cell.mean) for cell in plate.unplaced]) == ([], [("", 2), ("ZZ9", 4)])


def test_plates_are_in_natural_order_and_share_one_scale():
    two, ten = plate_maps([("p10", "A1", 50), ("p10", "A2", 100), ("p2", "A1", 50)])
    assert (two.name, ten.name) == ("p2", "p10")
    assert two.cells[0][0].background == ten.cells[0][0].background != ten.cells[0][1].background


def luminance(colour):
    values = np.array(to_rgb(colour))
    return np.where(values <= 0.04045, values / 12.92, ((values + 0.055) / 1.055) ** 2.4) @ [0.2126, 0.7152, 0.0722]


def test_higher_counts_are_darker_and_all_are_legible():
    (plate,) = plate_maps((None, f"r{index // 12 + 1}c{index % 12 + 1}", index) for index in range(96))
    back, text = np.array([[luminance(cell.background), luminance(cell.text)] for row in plate.cells for cell in row]).T
    assert (np.diff(back) < 0).all()
    assert ((np.maximum(back, text) + 0.05) / (np.minimum(back, text) + 0.05)).min() >= 4.5


def test_the_macro_shows_counts_and_failures_and_keeps_names_as_text():
    folder = Path(plates.__file__).with_name("templates")
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(folder), autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    (plate,) = plate_maps([("<b>", "A1", 2), ("<b>", "A1", 3), ("<b>", "B2", None), ("<b>", "<i>", 7)])
    page = environment.get_template("plates.html").module.plate_map(plate)
    for part in "Plate &lt;b&gt;", ">2.5</td>", ">&times;</td>", "B2: 1 field, 1 failed", "&lt;i&gt;", "7 per field":
        assert part in page
