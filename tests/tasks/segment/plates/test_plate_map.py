import csv
import io

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rulesight.errors import InputError
from rulesight.io.exchange import rows
from rulesight.tasks.segment.plates.design import Design
from rulesight.tasks.segment.plates.names import ROW_LETTERS, Well, locate_well, smallest_plate
from rulesight.tasks.segment.plates.plate_map import read_plate_map

TABLE = "well,treatment,dose\nA1,DMSO,0\nA2,007,1.0\nB2,NA,None\n"
GRIDS = "treatment\n,1,2,3\nA,DMSO,007\nB,,NA\nC\n\ndose:\n,1,2,3\nA,0,1.0,\nB,,None,\n"
WELLS = {("", "A1"): ("DMSO", "0"), ("", "A2"): ("007", "1.0"), ("", "B2"): ("NA", "None")}


def read(folder, text, encoding="utf-8"):
    (folder / "map.csv").write_bytes(text.encode(encoding))
    return read_plate_map(folder / "map.csv")


def filled(plate_map):
    return {key: cells for key, cells in plate_map.wells.items() if any(cells)}


def design(folder, text, imaged="A1 A2 B1 B2", controls=()):
    return Design.of(read(folder, text), [Well("", name) for name in imaged.split()], controls)


def contents(plate_map, wells):
    return [plate_map.wells[key] for key in plate_map.keys_of(wells)]


@pytest.mark.parametrize(
    ("name", "place"),
    [("A1", (0, 0)), ("a01", (0, 0)), ("A-01", (0, 0)), ("AA12", (26, 11)), ("r01c02", (0, 1)), ("B/3", (1, 2))]
    + [(name, None) for name in ("A0", "A49", "AG1", "r00c01", "r33c01", "A100", "17", "control", "")],
)
def test_wells_are_found_however_they_are_spelled(name, place):
    assert locate_well(name) == place


@pytest.mark.parametrize(("well", "size"), [("B3", (2, 3)), ("A5", (4, 6)), ("H12", (8, 12)), ("AF48", (32, 48))])
def test_the_smallest_plate_that_holds_the_wells_is_chosen(well, size):
    assert smallest_plate([(0, 0), locate_well(well)]) == size


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        GRIDS,
        "My screen, day 2\r\n\r\n;Well ID ; treatment;dose\r\n;a01;DMSO ;0\r\n;;;\r\n;r01c02;007;1.0\r\n;B-02;NA;None",
        "Row\tCol\ttreatment\tdose\nA\t1\tDMSO\t0\n1\t02\t007\t1.0\nb\t2\tNA\tNone\nC\t1\t\t\n",
        "treatment,01,02\na,DMSO,007,,a legend\nb,,NA\ndose,1,2\nA,0,1.0\nB,,None\nTyped on Monday\n",
        TABLE + "Typed on Monday\n",
    ],
)
def test_tables_and_grids_give_the_cells_as_typed(tmp_path, text, encoding):
    plate_map = read(tmp_path, text, encoding)
    assert (plate_map.columns, filled(plate_map), plate_map.warnings) == (["treatment", "dose"], WELLS, [])


def test_a_grid_of_rising_numbers_is_not_taken_for_several_grids(tmp_path):
    plate_map = read(tmp_path, "Plate 1\n,1,2\nA,1,2\nB,1,2\n")
    assert (plate_map.columns, list(plate_map.wells.values())) == (["condition"], [("1",), ("2",)] * 2)


@given(
    st.dictionaries(
        st.tuples(st.integers(0, 31), st.integers(1, 48)),
        st.text("aA01,;|\"'=µ.", min_size=1, max_size=5),
        min_size=1,
    ),
    st.sampled_from(",;\t|"),
    st.booleans(),
)
def test_what_a_spreadsheet_saves_is_read_back(tmp_path_factory, cells, separator, as_grid):
    lines = [["well", "drug"], *([f"r{row + 1}c{column}", cell] for (row, column), cell in cells.items())]
    if as_grid:
        lines = [["drug", *range(1, 49)]]
        lines += [[name, *(cells.get((row, at), "") for at in range(1, 49))] for row, name in enumerate(ROW_LETTERS)]
    csv.writer(text := io.StringIO(), delimiter=separator).writerows(lines)
    expected = {("", f"{ROW_LETTERS[row]}{column}"): (cell,) for (row, column), cell in cells.items()}
    assert filled(read(tmp_path_factory.mktemp("map"), text.getvalue())) == expected


def test_a_workbook_is_read_as_excel_shows_it(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Ask Kim about this plate"])
    for title, values in ("drug", ["DMSO", None, 7]), ("serum", [0.1, 2.0, 0.1 + 0.2]):
        book.create_sheet(title).append([None, 1, 2, 3])
        book[title].append(["A", *values])
    book["drug"].merge_cells("B2:C2")
    book["drug"]["D2"].number_format, book["serum"]["B2"].number_format = "000", "0%"
    book.save(path := tmp_path / "map.xlsx")
    plate_map = read_plate_map(path)
    assert plate_map.columns == ["drug", "serum"]
    assert list(plate_map.wells.values()) == [("DMSO", "10%"), ("DMSO", "2"), ("007", "0.3")]
    book["serum"]["C2"] = "=B2/2"
    book.save(path)
    with pytest.raises(InputError, match="formula without a result in C2"):
        read_plate_map(path)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("\xd0\xcf\x11\xe0", "old format"),
        ("", "neither a table nor a grid"),
        ("well,drug\nA1,\n", "says of no well"),
        (TABLE + "a01,x,1\n", "well a01 twice, in rows 2 and 5"),
        (TABLE + ",x,1\n", "no well in row 5"),
        (TABLE + "C1,x,0,5\n", "'5' in row 5, in a column without a name"),
        (TABLE + 'C1,"x,1\nC2,y,2\n', "quotation mark in line 5"),
        ("well,drug,Drug\nA1,a,b\n", "two columns for 'Drug'"),
        ("plate,well,drug\n,A1,a\n1,A2,a\n", "no plate in row 2"),
        ("row,column,drug\nA,x,a\n", "row 'A' and column 'x'"),
        (",1,2\nA,a,b\nA,c,d\n", "well A1 twice"),
        (",1,2\nA,0,5,1\n", "column without a number"),
        (",1\nA,a\n\n,1\nA,b\n", "not each has a title"),
        (",1\nA,a\nPlate 2\n,1\nA,b\n", "the plate of some grids"),
        (",1,2\nA,x,x\ndose,5 nM,1 nM\nB,y,y\ndose,7 nM,2 nM\n", "wells in row 4, apart from their grid"),
        ("well,dose\nA1,1 µM\n", "CSV UTF-8"),
    ],
)
def test_a_bad_map_is_named_with_its_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=f"map.csv .*{cause}"):
        read(tmp_path, text, "cp1252")


def test_a_missing_or_oversized_file_is_refused(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="Cannot read"):
        read_plate_map(tmp_path / "none.csv")
    monkeypatch.setattr(rows, "LARGEST_MB", 1)
    with pytest.raises(InputError, match="over 1 MB"):
        read(tmp_path, TABLE + "\n" * 10**6)


def test_plates_are_matched_by_name_and_a_map_without_plates_serves_all(tmp_path):
    assert contents(read(tmp_path, TABLE), [Well("p", "A01"), Well("q", "a1")]) == [("DMSO", "0")] * 2
    plate_map = read(tmp_path, "plate,well,drug\nP1,A1,a\nP2,A1,b\n")
    assert contents(plate_map, [Well("p2", "A1"), Well("P1", "A1")]) == [("b",), ("a",)]
    for plate, well, cause in ("", "A1", "plate group"), ("P3", "A1", "plate 'P3'"), ("P1", "A2", "A2 of plate P1"):
        with pytest.raises(InputError, match=cause):
            plate_map.keys_of([Well(plate, well)])


@pytest.mark.parametrize("units", [",,µM", "-,-,(ng/ml)"])
def test_rows_of_units_and_of_totals_are_no_wells(tmp_path, units):
    (tmp_path / "map.csv").write_text(f"drug,well,dose\n{units}\nTotal,A1,1\nx,A2,2\nTotal,,3\n", "utf-8")
    assert read_plate_map(tmp_path / "map.csv").wells == {("", "A1"): ("Total", "1"), ("", "A2"): ("x", "2")}


@pytest.mark.parametrize(
    "text",
    [
        ",well,drug,dose\n0,A1,x,1 nM\n1,A2,x,9 nM\n5,B1,y,1 nM\n7,B2,y,9 nM\n",
        ",drug,dose\nA1,x,1 nM\nA2,x,9 nM\nB1,y,1 nM\nB2,y,9 nM\n",
        "Unnamed: 0,Well,Mouse ID,drug,dose\n0,A1,m1,x,1 nM\n1,A2,m2,x,9 nM\n2,B1,m3,y,1 nM\n3,B2,m4,y,9 nM\n",
        '"well" "drug" "dose"\n"1" "A1" "x" "1 nM"\n"2" "A2" "x" "9 nM"\n"3" "B1" "y" "1 nM"\n"4" "B2" "y" "9 nM"\n',
        "row,column,drug,dose\nA,1,x,1 nM\n,2,,9 nM\nB,1,y,1 nM\n,2,,9 nM\n",
        "well,drug,dose\nA1,x,1 nM\nA2,x,9 nM\nB1,y,1.0nM\nB2,y,9 nM\n",
        ",1,2\nA,x,x\nB,y,y\ndose,1 nM,9 nM\nTotal,2,2\n",
        ",1,2\nA,x,x\nB,y,y\n\n,1 nM,9 nM\n",
        "Dose:,1 nM,9 nM\n,1,2,\nA,x,x,A\nB,y,y,B\n,1,2\n",
        '"","X1","X2"\ndose,1 nM,9 nM\nA,x,x\nB,y,y\n',
        "drug,1,2,,dose,1,2\nA,x,x,,A,1 nM,9 nM\nB,y,y,,B,1 nM,9 nM\n",
        "drug,1,2\nA,x,\nB,y,\n\ndose,1,2\nA,1 nM,9 nM\nB,1 nM,9 nM\n",
    ],
)
def test_maps_as_programs_and_people_save_them_agree(tmp_path, text):
    assert design(tmp_path, text).conditions == [("x", "1 nM"), ("x", "9 nM"), ("y", "1 nM"), ("y", "9 nM")]


@pytest.mark.parametrize(
    "text",
    [
        ",1,2,dose (nM)\nA,x,y,1\nB,x,y,9\n",
        ",1,2,,Conc. [nM]\nA,x,y,,1\nB,x,y,,9\n",
        ",1,2\nA,x,y,1 nM\nB,x,y,9 nM\n",
        "dose_nM,,1,2\n1,A,x,y\n9,B,x,y\n",
        ",1,2\nA,x 1 nM,1nM y\nB,x (9 nM),y_9nM\n",
        "well,drug,dose\n,,nM\nA1,x,1\nA2,y,1\nB1,x,9\nB2,y,9\n",
        "well,drug,dose,unit\nA1,x,1,nM\nA2,y,1,nM\nB1,x,0.009,µM\nB2,y,9,nM\n",
    ],
)
def test_doses_are_found_wherever_they_are_written(tmp_path, text):
    assert design(tmp_path, text).series() == [
        (("x",), "nM", [(1, 0), (pytest.approx(9), 2)]),
        (("y",), "nM", [(1, 1), (9, 3)]),
    ]


@pytest.mark.parametrize(
    ("cells", "sizes", "warning"),
    [
        ("drug,dose|x,10|x,10.0|y,1 uM|y,1000 nM", [2, 2], None),
        ("drug,dose (µM)|x,0|x,0 nM|y,0.50|y,0.5 μM", [2, 2], None),
        ("drug,time|x,24 h|x,24.0h|y,2|y,2.0", [2, 2], None),
        ("drug,clone|x,1.1|x,1.10|y,1|y,1", [1, 1, 2], "'1.1' and '1.10'"),
        ("Sample,drug|s1,x|s2,x|s3,y|s4,y", [2, 2], None),
        ("sample,medium|s1,x|s2,x|s3,x|s4,x", [1, 1, 1, 1], None),
        ("strain,drug|s1,x|s2,x|s3,y|s4,y", [1, 1, 1, 1], "its own strain"),
        ("drug|x|\uff58|y|y.", [2, 1, 1], "'y' and 'y.'"),
        ("drug,rep|x,1|,2|y,1|,2", [2, 2], "look like merged"),
        ("drug|x||y|", [1, 2, 1], "empty under drug for A2, B2"),
        ("drug,dose|DMSO,|DMSO,|y,1|y,1", [2, 2], None),
        ("line,drug,rep|a,x,1|a,,1|b,x,1|b,,1", [1, 1, 1, 1], "empty under drug"),
    ],
)
def test_wells_share_a_condition_if_their_cells_mean_the_same(tmp_path, cells, sizes, warning):
    rows = zip(["well", "A1", "A2", "B1", "B2"], cells.split("|"), strict=True)
    made = design(tmp_path, "\n".join(map(",".join, rows)))
    assert [made.of_well.count(each) for each in range(len(made.conditions))] == sizes
    assert [warning in each for each in made.warnings] == [True] * bool(warning)


def test_what_stands_beside_a_grid_is_never_dropped_without_a_word(tmp_path):
    (warning,) = read(tmp_path, ",1,2\nA,x,x\nB,y,y\n\nline,HeLa,U2OS\n").warnings
    assert "without row 5" in warning


def test_grids_describe_the_plates_of_their_titles(tmp_path):
    plate_map = read(tmp_path, "Plate 1\n,1,2\nA,a,b\n\nPlate 2\n,1,2\nA,c,d\n")
    assert contents(plate_map, [Well("P02", "A1"), Well("plate_1", "A2")]) == [("c",), ("b",)]
    plate_map = read(tmp_path, "Plate 1\ndrug\n,1,2\nA,a,b\ndose\n,1,2\nA,5,7\n")
    assert contents(plate_map, [Well("BR00117", "A1")]) == [("a", "5")]
    with pytest.raises(InputError, match="lacks the plate 'Plate2'"):
        plate_map.keys_of([Well("Plate2", "A1")])


def test_the_file_of_an_incucyte_gives_a_column_for_each_item(tmp_path):
    def item(kind, name, amounts=""):
        return f'<wellItem type="{kind}" {amounts}><referenceItem displayName="{name}"/></wellItem>'

    items = item("Compound", "x", 'concentration="3.33333333335" concentrationUnits="µM"') + item("CellType", "HeLa")
    wells = f'<well row="0" col="0"/><well row="1" col="2"><items>{items}</items></well>'
    (path := tmp_path / "a.PlateMap").write_text(
        f"<plateMap><wellStore><wells>{wells}</wells></wellStore></plateMap>", "utf-8"
    )
    plate_map = read_plate_map(path)
    assert plate_map.columns == ["cell_type", "compound", "concentration"]
    assert filled(plate_map) == {("", "B3"): ("HeLa", "x", "3.33333 µM")}
    path.write_text("<plateMap><wellStore>")
    with pytest.raises(InputError, match="PlateMap is no complete XML"):
        read_plate_map(path)


@pytest.mark.parametrize(("control", "named"), [("DMSO", ()), ("siLuc", ("siluc",))])
def test_each_cell_line_has_its_own_negative_control(tmp_path, control, named):
    text = f"well,solvent,line,drug\nA1,DMSO,a,{control}\nA2,DMSO,a,x\nB1,water,b,x\nB2,DMSO,b,{control}\n"
    assert design(tmp_path, text.replace("water", "DMSO"), controls=named).references == {0: 0, 1: 0, 2: 3, 3: 3}
    assert design(tmp_path, text.replace(f",{control}\n", ",y\n")).references == {}
