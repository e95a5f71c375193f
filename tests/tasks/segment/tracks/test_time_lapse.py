import subprocess
import sys
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import tifffile
from scipy.ndimage import gaussian_filter, label
from skimage.draw import disk

from rulesight.cli.main import main
from rulesight.tasks.forecast.config import Reading
from rulesight.tasks.forecast.tables.reader import read_tracks
from rulesight.tasks.forecast.tables.windows import Timeline
from rulesight.tasks.segment.batch.pieces import Piece
from rulesight.tasks.segment.tracks.handoff import napari_tracks
from rulesight.tasks.segment.tracks.lineage import Lineage
from rulesight.tasks.segment.tracks.motility import motility_table, msd_table, places_of


def families(cycle=8):
    """Founders of staggered ages drift right. Every `cycle` frames a cell divides, first along y and then along x."""
    labels = np.zeros((2 * cycle + 1, 50 * cycle, 90), np.uint16)
    for t, founder in np.ndindex(len(labels), cycle):
        generation, age = divmod(t + founder, cycle)
        ways = np.minimum(6 + t + founder - cycle * np.array([1, 2]), 12)[:generation]
        for signs in np.ndindex(*[2] * generation):
            shift = np.pad(ways * (2 * np.array(signs) - 1), (0, 2 - generation))
            centre = np.add((50 * founder + 25, 30 + t), shift)
            labels[t][disk(centre, 5 * 2 ** (age / cycle / 2))] = labels[t].max() + 1
    return labels


def save(folder, name, labels, axes="TYX", **metadata):
    for kind, array in ("images", 100 * (labels > 0).astype(np.uint16)), ("labels", labels):
        (folder / kind).mkdir(exist_ok=True)
        options = {"resolution": (2, 2)} if "unit" in metadata else {}
        tifffile.imwrite(
            folder / kind / f"{name}.tif", array, imagej=True, metadata={"axes": axes, **metadata}, **options
        )


@pytest.fixture
def track(capsys, tmp_path):
    def run(*words, code=0):
        folders = tmp_path / "images", tmp_path / "labels", "--out", tmp_path / "out"
        status = main(list(map(str, ("segment", "measure", *folders, "--track", *words))))
        said = "".join(capsys.readouterr())
        assert status == code, said
        return said

    return run


def table(folder, name):
    return pd.read_csv(folder / f"out/{name}.csv", dtype={"image": str}, keep_default_na=False, na_values=[""])


def test_a_colony_gives_its_lineage_doubling_time_and_report(track, tmp_path):
    save(tmp_path, "=<b>$a_{", families(), finterval=30, tunit="min", unit="um")
    said = track()
    assert "56 tracks with 24 divisions" in said
    assert "Doubling time: " in said
    assert (said.count("Warning"), "move steadily one way" in said) == (1, True)
    tracks, (growth,) = table(tmp_path, "tracks"), table(tmp_path, "growth").itertuples()
    assert ",".join(tracks) == "image,track,parent_track,frame,label,x,y,time_s,x_um,y_um,link_confidence"
    assert tracks[["time_s", "x_um"]].to_numpy() == pytest.approx(tracks[["frame", "x"]].to_numpy() * (1800, 0.5))
    lives = tracks.groupby("track").agg(parent=("parent_track", "first"), born=("frame", "min"), end=("frame", "max"))
    daughters = lives.dropna()
    assert (lives.loc[daughters["parent"], "end"].to_numpy() + 1 == daughters["born"]).all()
    assert growth.doubling_time_h == pytest.approx(4, rel=0.05)
    assert (growth.n_first, growth.n_last, growth.median_cycle_h) == (8, 32, 4)
    assert "<b>$" not in (tmp_path / "out/report.html").read_text()
    objects = table(tmp_path, "objects").merge(tracks, left_on=["t", "label"], right_on=["frame", "label"])
    assert objects["track_x"].equals(objects["track_y"])
    assert objects["parent_track_x"].equals(objects["parent_track_y"])
    lineages = table(tmp_path, "lineages")
    assert lineages.groupby(["generation", "fate"]).size().to_dict() == {
        (0, "divided"): 8,
        (1, "divided"): 16,
        (2, "last_frame"): 32,
    }
    assert lineages["cycle_h"].dropna().tolist() == [4] * 16
    assert lineages["founder_track"].value_counts().tolist() == [7] * 8
    layer = napari_tracks(tmp_path / "out/tracks.csv", "=<b>$a_{")
    assert layer["data"].tolist() == (tracks[["track", "frame", "y", "x"]] - [0, 0, 0.5, 0.5]).to_numpy().tolist()
    assert layer["graph"] == {track: [mother] for track, mother in daughters["parent"].items()}
    assert layer["features"]["founder_track"].nunique() == 8


def test_a_file_to_a_frame_gives_the_same_tracks_and_a_changed_frame_is_measured_again(track, tmp_path):
    for t, labels in enumerate(families()):
        save(tmp_path, f"NA_t{t}", labels, "YX")
    words = "--pattern", r"_t(?P<t>\d+)", "--interval", "2min", "--no-report"
    assert "56 tracks with 24 divisions" in track(*words)
    with tifffile.TiffFile(tmp_path / "out/labels/NA.tif") as written:
        assert written.imagej_metadata["finterval"] == 120
    tifffile.imwrite(tmp_path / "labels/NA_t16.tif", 0 * labels)
    track(*words, "--resume")
    assert table(tmp_path, "growth")[["image", "n_last"]].to_numpy().tolist() == [["NA", 0]]


@pytest.mark.parametrize(("distance", "n_tracks"), [("9um", 1), ("7um", 3)])
def test_distances_in_a_stack_follow_the_z_step(track, tmp_path, distance, n_tracks):
    labels = np.zeros((3, 9, 12, 12), np.uint16)
    for t in range(3):
        labels[t, 2 + 2 * t, 4:8, 4:8] = 1  # 8 µm a frame
    save(tmp_path, "a", labels, "TZYX", unit="um", spacing=4)
    track("--track-distance", distance, "--no-report")
    tracks = table(tmp_path, "tracks")
    assert (tracks["track"].nunique(), tracks["z_um"].tolist()) == (n_tracks, [10, 18, 26])


def test_empty_still_and_failed_images_stop_no_other(track, tmp_path):
    gappy = families()[:1].repeat(5, axis=0) * np.uint16([0, 1, 0, 1, 1])[:, None, None]
    for name, labels in ("007", gappy), ("empty", 0 * gappy), ("failed", gappy):
        save(tmp_path, name, labels)
    save(tmp_path, "still", gappy[1], "YX")
    (tmp_path / "labels/failed.tif").write_bytes(b"II*\0")
    said = track(code=1)
    assert "no doubling time" in said
    assert "one time point have no tracks (1)" in said
    assert table(tmp_path, "growth")[["image", "n_tracks"]].to_numpy().tolist() == [["007", 8], ["empty", 0]]


def test_speeds_and_displacements_are_pooled_by_well_and_condition(track, tmp_path):
    for well, speed in ("A01", 1), ("A02", 3), ("B01", 4):
        labels = np.zeros((6, 30, 60), np.uint16)
        for t in range(6):
            labels[t][disk((15, 10 + speed * t), 5)] = 1
        save(tmp_path, well, labels, unit="um", finterval=120)
    save(tmp_path, "B02", 0 * labels, unit="um", finterval=120)
    (tmp_path / "map.csv").write_text("well,condition\nA01,slow\nA02,slow\nB01,fast\nB02,fast\n")
    said = track("--pattern", r"(?P<well>[AB]\d+)", "--plate-map", tmp_path / "map.csv", "--no-report")
    assert "Median speed: 0.75 µm a minute" in said
    lineages = table(tmp_path, "lineages")[["speed_um_per_min", "displacement_um", "straightness"]]
    assert lineages.to_numpy().tolist() == [[0.25, 2.5, 1], [0.75, 7.5, 1], [1, 10, 1]]
    motility = table(tmp_path, "motility").query("level == 'condition'")
    assert motility[["condition", "n_wells", "speed_px_per_frame"]].to_numpy().tolist() == [
        ["slow", 2, 2],
        ["fast", 1, 4],
    ]
    msd = table(tmp_path, "msd").query("level == 'condition' and condition == 'slow'")
    assert msd[["lag_s", "msd_px2"]].to_numpy().tolist() == [[120 * lag, (1 + 9) / 2 * lag**2] for lag in (1, 2, 3)]


def test_wells_are_pooled_although_their_time_stamps_differ_and_acquisitions_are_not():
    def movie(well, acquisition, interval, speed):
        places = {"t": range(4), "x_px": 10.0 + speed * np.arange(4), "y_px": 10.0}
        rows = pd.DataFrame(places | {"label": 1, "diameter_px": 10.0, "flags": ""})
        known = {"id": well + acquisition, "plate": None, "shape": (40, 40), "pixel_size": None, "n_time_points": 4}
        return Lineage.of(SimpleNamespace(well=well, acquisition=acquisition, interval=interval, **known), rows, None)

    movies = [movie("A1", "0", 59.9, 1), movie("A2", "0", 60.1, 3), movie("A1", "1", 300, 4)]
    places = [place | {"condition": "x"} for place in places_of(movies, None)]
    speeds = motility_table(movies, places).query("level == 'condition'")
    assert speeds[["acquisition", "n_wells", "speed_px_per_frame"]].to_numpy().tolist() == [["0", 2, 2], ["1", 1, 4]]
    msd = msd_table(movies, places).query("level == 'condition' and lag_frames == 1")
    assert msd[["lag_s", "msd_px2"]].to_numpy().tolist() == [[60, 5], [300, 16]]


def test_the_other_formats_hold_the_same_lineage_and_go_when_no_longer_asked_for(track, tmp_path):
    labels = families()[:10]
    labels[2][labels[2] == 1] = 0
    save(tmp_path, "a[1]", labels)
    track("--ctc", "--trackmate", "--no-report")
    tracks, folder = table(tmp_path, "tracks"), tmp_path / "out/ctc/a[1]"
    masks, listed = tifffile.imread(sorted(folder.iterdir())[:-1]), np.loadtxt(folder / "res_track.txt", int)
    assert np.array_equal(masks > 0, labels > 0)
    assert len(listed) == tracks["track"].nunique() + 1  # the gap cuts one track in two
    for number, first, last, parent in listed:
        assert np.flatnonzero((masks == number).any((1, 2))).tolist() == [*range(first, last + 1)]
        assert listed[parent - 1, 2] < first if parent else first == 0
    model = ElementTree.parse(tmp_path / "out/trackmate/a[1].xml")
    spots = {spot.get("ID"): int(spot.get("RULESIGHT_TRACK")) for spot in model.iter("Spot")}
    edges = [(spots[edge.get("SPOT_SOURCE_ID")], spots[edge.get("SPOT_TARGET_ID")]) for edge in model.iter("Edge")]
    assert (len(spots), len(edges)) == (len(tracks), len(tracks) - 8)
    assert {(a, b) for a, b in edges if a != b} == set(
        map(tuple, tracks[["parent_track", "track"]].dropna().to_numpy())
    )
    track("--ctc", "--trackmate", "--no-report", "--resume")
    track("--no-report", "--resume")
    assert not [*tmp_path.glob("out/ctc/*/*"), *tmp_path.glob("out/trackmate/*")]


@pytest.mark.parametrize(("n_dim", "level"), [(2, 80), (5, 80), (2, 0)])
def test_a_mother_too_dim_to_be_found_is_sought_again_and_none_is_invented(cli, tmp_path, monkeypatch, n_dim, level):
    def only_bright(segmenter, entry, loaded, window):
        labels = label(loaded.image.pixels[..., 0] > 700)[0]
        return Piece(
            window, labels, labels, {name: np.ones(labels.max()) for name in ("rule_fit", "shape_fit", "confidence")}
        )

    monkeypatch.setattr("rulesight.tasks.segment.batch.pieces._segment_window", only_bright)
    frames = np.zeros((6 + n_dim, 96, 128))
    for t, frame in enumerate(frames):
        for place in (20, 20), (75, 20), (20, 108), (75, 108):
            frame[disk(place, 9)] = 1000
        age = t - 3 - n_dim
        for place in [(48, 64)] if age < 0 else [(48, 55 - age), (48, 73 + age)]:
            frame[disk(place, 9 if age < 0 else 7)] = level if 3 <= t < 3 + n_dim else 1000
    pixels = np.random.default_rng(0).normal(200 + gaussian_filter(frames, (0, 1, 1)), 15).astype(np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", pixels, imagej=True, metadata={"axes": "TYX"})
    words = "segment", "find", tmp_path / "a.tif", "--diameter", 12, 22, "--out", tmp_path / "out", "--no-report"
    cli(*words)
    assert len(table(tmp_path, "objects")) == 4 * len(frames) + 3 + 2 * 3
    cli(*words, "--track", "--resume")
    objects = table(tmp_path, "objects")
    recovered = objects[objects["flags"] == "recovered"]
    assert recovered["t"].tolist() == [*range(3, 3 + n_dim)] * (level > 0)
    assert recovered["diameter_px"].between(16, 20).all()
    assert set(recovered["track"]) <= set(objects["parent_track"])
    assert table(tmp_path, "growth")["n_divisions"].tolist() == [1]
    cli(*words, "--track", "--resume", "--drop", "recovered")
    assert len(table(tmp_path, "objects")) == len(objects) - len(recovered)


def test_buds_without_a_mother_get_a_warning(track, tmp_path):
    labels = np.zeros((9, 80, 320), np.uint16)
    for t, cell in np.ndindex(9, 6):
        labels[t][disk((40, 35 + 45 * cell), 10)] = 1 + cell
        if t > 3:
            labels[t][disk((40, 49 + 45 * cell), 3)] = 7 + cell
    save(tmp_path, "a", labels)
    assert "many tracks begin from nothing" in track("--no-report")
    assert table(tmp_path, "growth")[["n_appeared", "n_divisions"]].to_numpy().tolist() == [[6, 0]]


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("axes", ["TYX", "TZYX"])
def test_no_objects_give_a_table_without_rows(track, tmp_path, axes):
    save(tmp_path, "a", np.zeros((3, 3, 20, 20)[-len(axes) :], np.uint16), axes)
    assert "0 tracks" in track()
    assert table(tmp_path, "tracks").empty


@pytest.mark.parametrize(
    ("axes", "words", "remedy"), [("ZYX", [], "--axes TYX"), ("TYX", ["--track-distance", "5um"], "--pixel-size")]
)
def test_what_cannot_be_tracked_is_refused_before_any_work(track, tmp_path, axes, words, remedy):
    save(tmp_path, "a", families()[:3], axes)
    assert remedy in track(*words, code=2)
    assert not (tmp_path / "out").exists()


def test_forecast_reads_the_table_and_keeps_its_images_apart(track, cli, tmp_path):
    labels = np.zeros((8, 30, 60), np.uint16)
    for t in range(8):
        labels[t][disk((15, 10 + 3 * t), 5)] = 1
    for name in "#1", "b, c":
        save(tmp_path, name, labels)
    track("--no-report")
    path = tmp_path / "out/tracks.csv"
    timeline = Timeline(read_tracks(path, Reading(), pytest.fail))
    assert timeline.table.frames.tolist() == [*range(8)] * 2
    assert timeline.windows(np.arange(16), 2, 2, 3, 3.0).neighbours.isnan().all()
    cli("forecast", "train", path, "--out", tmp_path / "run", "--future", 2, "--history", 2, "--steps", 2)
    cli("forecast", "predict", tmp_path / "run", path, "--out", tmp_path / "next", "--no-report")
    assert set(pd.read_csv(tmp_path / "next/forecasts.csv")["track"]) == {1, 2}


def test_a_batch_without_tracks_loads_no_tracker(tmp_path):
    save(tmp_path, "a", families()[:2])
    script = (
        "import sys; from rulesight.cli.main import main; assert not main(sys.argv[1:]);"
        "assert not {'pandas', 'matplotlib'} & set(sys.modules)"
    )
    words = "segment", "measure", tmp_path / "images", tmp_path / "labels", "--out", tmp_path / "out", "--no-report"
    assert subprocess.run([sys.executable, "-c", script, *words]).returncode == 0
