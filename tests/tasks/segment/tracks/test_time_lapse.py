import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import tifffile
from skimage.draw import disk

from rulesight.cli.main import main
from rulesight.tasks.forecast.config import Reading
from rulesight.tasks.forecast.tables.reader import read_tracks
from rulesight.tasks.forecast.tables.windows import Timeline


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
    tracks, (growth,) = table(tmp_path, "tracks"), table(tmp_path, "growth").itertuples()
    assert ",".join(tracks) == "image,track,parent_track,frame,label,x,y,time_s,x_um,y_um"
    assert tracks[["time_s", "x_um"]].to_numpy() == pytest.approx(tracks[["frame", "x"]].to_numpy() * (1800, 0.5))
    lives = tracks.groupby("track").agg(parent=("parent_track", "first"), born=("frame", "min"), end=("frame", "max"))
    daughters = lives.dropna()
    assert (lives.loc[daughters["parent"], "end"].to_numpy() + 1 == daughters["born"]).all()
    assert growth.doubling_time_h == pytest.approx(4, rel=0.05)
    assert (growth.n_first, growth.n_last, growth.median_cycle_h) == (8, 32, 4)
    report = (tmp_path / "out/report.html").read_text()
    assert "Growth curve of =&lt;b&gt;$a_{" in report
    assert "<b>" not in report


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


def test_no_objects_give_a_table_without_rows(track, tmp_path):
    save(tmp_path, "a", np.zeros((3, 20, 20), np.uint16))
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
        "assert not {'pandas', 'laptrack', 'matplotlib'} & set(sys.modules)"
    )
    words = "segment", "measure", tmp_path / "images", tmp_path / "labels", "--out", tmp_path / "out", "--no-report"
    assert subprocess.run([sys.executable, "-c", script, *words]).returncode == 0
