import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rulesight.errors import InputError
from rulesight.tasks.forecast.config import Reading
from rulesight.tasks.forecast.tables.reader import infer_step, read_tracks, tracks_from_array
from rulesight.tasks.forecast.tables.windows import Timeline

TRACKMATE = """LABEL,ID,TRACK_ID,QUALITY,POSITION_X,POSITION_Y,POSITION_Z,POSITION_T,FRAME
Label,Spot ID,Track ID,Quality,X,Y,Z,T,Frame
Label,Spot ID,Track ID,Quality,X,Y,Z,T,Frame
,,,(quality),(µm),(µm),(µm),(sec),
ID1,1,7,9.5,1.5,-2,0,0.0,0
ID3,3,,9.5,4,4,0,0.0,0
ID2,2,7,9.5,1234.5,3,0,0.5,10
"""


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8", **options):
        (tmp_path / "t.csv").write_text(text, encoding)
        return read_tracks(tmp_path / "t.csv", Reading(**options), lambda _: None)

    return read


@pytest.mark.parametrize(
    "text",
    [
        "0 7 1.5 -2\n10 7 1234.5 3",
        "10.0\t7.0\t1234.5\t3\r\n\r\n0.0\t7.000e+00\t1.5\t-2\r\n",
        "\ufeffWalkers on 3 May\n\nY (m);X (m);Track ID;FRAME;note\n-2;1,5;7;0;a\n;;;;\n3;1.234,5;7;10;\n",
        'Walkers,,,\nframe,id,x,y\n0,7,1.5,\N{MINUS SIGN}2\n10,"7","1,234.5",3\n',
        "# frame track x y\n   0   7   1.5  -2\n# a pause\n  10   7  1234.5   3\n",
        "frame|particle|x|y\n0|7|1.5|-2\nframe|particle|x|y\n10|7|1234.5|3\n",
        "0 7 1,5 -2,0\n10 7 1234,5 3,0",
        'frame,track,note,x,y\n0,7,"out of\nfocus, ""dim""",1.5,-2\n10,7,,1234.5,3',
        "name,frame,track,x,y\n# a remark\n#1,0,7,1.5,-2\n#1,10,7,1234.5,3",
        "#,frame,track,x,y\n1,0,7,1.5,-2\n2,10,7,1234.5,3",
        "track,frame,x,y\n# a remark\n7,0,1.5,-2\n7,10,1234.5,3\nTotal,10,1236,1",
        TRACKMATE,
    ],
)
def test_tables_as_people_save_them_give_the_same_tracks(read, text):
    table = read(text)
    assert (table.ids, table.frames.tolist(), table.frame_step) == ([7], [0, 10], 10)
    assert table.positions.tolist() == [[1.5, -2], [1234.5, 3]]


def test_a_unit_in_a_windows_encoding_does_no_harm(read):
    assert read(TRACKMATE, "cp1252").positions.tolist() == [[1.5, -2], [1234.5, 3]]


@pytest.mark.parametrize("columns", [("when", "who", "east", "north"), ("2", "1", "4", "3")])
def test_other_columns_are_chosen_by_name_or_number(read, columns):
    table = read("Who,When,North,East\nbee,4,2,1\n", columns=columns)
    assert (table.ids, table.frames.tolist(), table.positions.tolist()) == (["bee"], [4], [[1, 2]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0 1 0 0\n1 1 0 0\n0 1.0 2 2", "track 1 twice in frame 0: line 1 and line 3"),
        ("0 1 0 0\n1 1 nan 0", "line 2, has 'nan' for x"),
        ("0 1 0 inf", "line 1, has 'inf' for y"),
        ("frame,track,x,y\n0,1,,2", "line 2, has '' for x"),
        ("0 1 0 0\n1 1 0", "line 2, lacks"),
        ("who,when,north,east\n1,2,3,4", "with --columns"),
        ("0 1 2 3 4", "5 columns and no header"),
        ("frame,track,x,x,y\n1,2,3,4,5", "several columns for 'x'"),
        ("0\t1\t1,234\t5", "decimal comma or a thousands comma"),
        ("frame,track,x,y\n", "no row with a track"),
        ('frame,track,x,y,note\n0,1,2,3,"a\n1,1,2,3,b\n', "quotation mark in line 2"),
        ('frame,track,x,y,note\n0,1,2,3,"a\nb"\n1,1,?,3,', "line 4, has '.' for x"),
        (" ,who,when,north,east\n1,1,2,3,4", "the columns .*who, when"),
        ("", "no rows"),
        ("0\0 1\0", "UTF-8"),
        ("1" * 200_000, "limit"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_tables_are_named_with_the_cause(read, text, message):
    with pytest.raises(InputError, match=rf"t\.csv.*{message}"):
        read(text)


@given(text=st.text('0123456789,;.\t\n "-exy#', max_size=60))
def test_any_text_gives_tracks_or_a_clear_error(tmp_path_factory, text):
    (path := tmp_path_factory.mktemp("any") / "t.txt").write_text("0,1,2,3\n" + text)
    try:
        assert np.isfinite(read_tracks(path, Reading(), lambda _: None).positions).all()
    except InputError as error:
        assert "t.txt" in str(error)  # noqa: PT017


def test_the_step_survives_missed_frames_and_a_jittering_clock():
    assert infer_step(np.array([20, 10, 30, 20, 10.0])) == 10
    assert infer_step(np.array([0.099, 0.1, 0.101, 0.2])) == 0.1


@given(st.permutations([0, 1, 2, 4, 5, 7]))
def test_gaps_are_bridged_in_the_past_but_never_scored(frames):
    line = Timeline(tracks_from_array(np.array([(5 * frame, 1, frame, 0) for frame in frames] + [(0, 2, 9, 9)]), None))
    np.testing.assert_equal(line.past(np.array([3]), 6)[0, :, 0], [np.nan, 0, 1, 2, 3, 4])
    np.testing.assert_equal(line.truth(np.array([3]), 4)[0, :, 0], [5, np.nan, 7, np.nan])
    assert line.rows_with(2, 3).tolist() == [2, 3]


def test_neighbours_are_other_tracks_that_are_near_in_the_same_frame():
    rows = np.array([(1, 1, 0, 0), (0, 2, 1, 1), (1, 2, 2, 1), (1, 3, 99, 0), (2, 4, 0, 0)])
    neighbours = Timeline(tracks_from_array(rows, None)).windows(np.array([0]), 2, 1, 3, unit=1).neighbours[0]
    assert neighbours[neighbours.isfinite().all((1, 2))].tolist() == [[[2, 1], [1, 0]]]


def test_row_names_without_a_column_are_refused(read):
    with pytest.raises(InputError, match="line 2, has more cells"):
        read('"frame" "track" "x" "y"\n"1" 0 7 1.5 2\n"2" 1 7 2.5 2')


@pytest.mark.parametrize("text", ["who,when,east,north\n7,0,1,2\n7,1,3,4", "frame,track,x,y\n0,7,1,2\n1,7,3,4"])
def test_a_run_gives_its_step_and_where_they_fit_its_columns(tmp_path, text):
    (tmp_path / "t.csv").write_text(text)
    table = read_tracks(
        tmp_path / "t.csv", Reading(), print, Reading(columns=("when", "who", "east", "north"), frame_step=5)
    )
    assert (table.ids, table.frames.tolist(), table.frame_step) == ([7], [0, 1], 5)


@pytest.mark.parametrize("cell", ["", "n/a"])
def test_a_bad_first_row_is_not_taken_for_a_title(read, cell):
    with pytest.raises(InputError, match=r"line 1, has .* for x"):
        read(f"0,7,{cell},2\n1,7,3,4")


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "mac_roman"])
def test_fijis_manual_tracking_is_read(read, encoding):
    table = read(" \tTrack n°\tSlice n°\tX\tY\tDistance\n1\t4\t9\t20\t30\t-1\n", encoding)
    assert (table.ids, table.frames.tolist(), table.positions.tolist()) == ([4], [9], [[20, 30]])


def test_ids_stay_as_they_were_typed(read):
    ids = ["03", "3", "1.1", "1.10", "1E5", "#4", "9007199254740993", "9007199254740992"]
    assert {*map(str, read("track,frame,x,y\n" + "".join(f"{each},0,1,2\n" for each in ids)).ids)} == {*ids}


def test_what_is_joined_or_left_out_is_told(tmp_path):
    (tmp_path / "t.csv").write_text("0,1,2,3\n#1,1,2,3\n2,1.0,2,3\n")
    read_tracks(tmp_path / "t.csv", Reading(), (warnings := []).append)
    assert "comments, which are left out: 1" in warnings[0]
    assert "ids 1 and 1.0" in warnings[1]


@pytest.mark.parametrize(("start", "step"), [("171234567812345678", 1), ("1712345678.12345678", 1e-9)])
def test_timestamps_keep_every_digit(read, start, step):
    table = read(f"{start}1 7 0 0\n{start}2 7 1 1")
    assert list(map(str, table.stamps)) == [f"{start}1", f"{start}2"]
    assert table.frame_step == pytest.approx(step)


def test_an_array_of_integers_keeps_every_digit():
    assert tracks_from_array(np.array([[2**60 + 1, 1, 0, 0]]), None).stamps.tolist() == [2**60 + 1]


def test_too_many_lines_are_refused_before_any_is_parsed(read):
    with pytest.raises(InputError, match="limit of 10,000,000 lines"):
        read("0 1 0 0\n1 1 bad 0" + "\n" * 10_000_001)
