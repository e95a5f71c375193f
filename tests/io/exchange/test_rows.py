import math
import zipfile

import openpyxl
import pytest

from rulesight.errors import InputError
from rulesight.io.exchange.rows import read_sheets, read_table


def points(path):
    table = read_table(path, lambda names: {"x", "y"} <= set(names))
    return table.numbers(table.column("x"), table.column("centre y", "y"))


def cells_of(path):
    return [line.cells for line in read_sheets(path, bool)["Sheet"]]


@pytest.mark.parametrize(
    "text",
    [
        "x,y\n1.5,2\n3,1234.5\n",
        "\ufeffMy dots\r\n\r\nX (µm);Y (µm)\r\nµm;µm\r\n1,5;2\r\n;\r\n3;1.234,5\r\nTotal;1236,5\r\n",
        " \tX\tY\n1\t1.5\t2\n \tX\tY\n2\t3\t1234.5\n",
        '"x" "y"\n"1" 1.5 2\n"2" 3 1234.5\n',
        'y|x\n2|1.5\n"1,234.5"|3\n',
    ],
)
def test_a_table_gives_the_same_numbers_however_it_was_saved(tmp_path, text):
    (tmp_path / "t.csv").write_bytes(text.encode())
    assert points(tmp_path / "t.csv") == [[1.5, 2], [3, 1234.5]]


def test_an_empty_cell_is_unknown_and_a_file_without_the_header_has_no_table(tmp_path):
    (tmp_path / "t.csv").write_text("x,y\n1,\n")
    assert math.isnan(points(tmp_path / "t.csv")[0][1])
    assert read_table(tmp_path / "t.csv", lambda names: "count" in names) is None


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"x,y\n1,two\n", "row 2, has 'two' for y"),
        (b"x,y\n5,5,2\n", "more cells than the header"),
        (b'x,y\n1,"1,234"\n', "decimal comma or a thousands comma"),
        (b"x,y,Y\n1,2,3\n", "several columns for 'y'"),
        (b'x,y\n"1,2\n3,4\n', "quotation mark in line 2"),
        ("x,y\n1,2\n".encode("utf-16"), "CSV UTF-8"),
    ],
)
def test_an_unclear_table_is_refused_with_its_cause(tmp_path, content, cause):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(InputError, match=f"t.csv.*{cause}"):
        points(tmp_path / "t.csv")


@pytest.mark.parametrize(
    ("style", "shown"),
    [
        ('0" nM"', "12.5 nM"),
        (r"0.00\ \µ\M", "12.5 µM"),
        ('General "ng/ml"', "12.5 ng/ml"),
        ('"day "0', "day 12.5"),
        ('0.0E+00" M";-0.0E+00" M"', "12.5 M"),
        ('0"%"', "12.5%"),
        ("0%", "1250%"),
        ("# ?/?", "12.5"),
        ("@", "12.5"),
        ('_(* #,##0_);_(* (#,##0);_(* "-"??_);_(@_)', "12.5"),
        ('[>=1000]0," µM";0" nM"', None),
    ],
)
def test_a_unit_in_a_number_format_is_part_of_the_cell(tmp_path, style, shown):
    book = openpyxl.Workbook()
    book.active.cell(1, 1, 12.5).number_format = style
    book.save(path := tmp_path / "t.xlsx")
    if shown:
        assert cells_of(path) == [[shown]]
    else:
        with pytest.raises(InputError, match="number format in A1"):
            cells_of(path)


def test_a_merged_range_costs_only_as_much_as_the_rows_that_hold_something(tmp_path):
    book = openpyxl.Workbook()
    for row in ("a", "b"), ("c",):
        book.active.append(row)
    book.save(tmp_path / "plain.xlsx")
    merged = b'</sheetData><mergeCells><mergeCell ref="B1:XFD1048576"/></mergeCells>'
    with zipfile.ZipFile(tmp_path / "plain.xlsx") as plain, zipfile.ZipFile(tmp_path / "t.xlsx", "w") as changed:
        for name in plain.namelist():
            changed.writestr(name, plain.read(name).replace(b"</sheetData>", merged))
    assert cells_of(tmp_path / "t.xlsx") == [["a", "b"], ["c", "b"]]


def test_a_broken_workbook_is_named(tmp_path):
    (tmp_path / "t.xlsx").write_bytes(b"PK\x03\x04")
    with pytest.raises(InputError, match=r"t.xlsx is no readable Excel workbook"):
        cells_of(tmp_path / "t.xlsx")
