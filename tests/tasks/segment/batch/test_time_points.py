"""Images that are done in pieces: a bad time point fails alone, and the pieces agree on the channels."""

import numpy as np
import pytest
import roifile
import tifffile

from rulesight.tasks.segment.batch.run import predict_files
from rulesight.tasks.segment.images.dataset import some_images
from rulesight.tasks.segment.images.listed import list_inputs
from rulesight.tasks.segment.settings import PredictOptions


def film(path, bad=()):
    """Write a square that moves by a pixel in each of four frames. The bad frames have a NaN in their last tile."""
    frames = np.zeros((4, 64, 128), np.float32)
    for t, frame in enumerate(frames):
        frame[10:20, 10 + t : 20 + t] = 200
    frames[list(bad), -1, -1] = np.nan
    path.parent.mkdir(exist_ok=True)
    tifffile.imwrite(path, frames, imagej=True, metadata={"axes": "TYX"})
    return path


@pytest.mark.parametrize(("bad", "tile", "workers"), [(0, None, 1), (1, 64, 1), (3, None, 2)])
def test_a_frame_of_nan_fails_alone(tmp_path, predictor, rows, bad, tile, workers):
    out, good = tmp_path / "out", [t for t in range(4) if t != bad]
    options = PredictOptions(tile=tile, workers=workers, track=True, rois=True, pattern="(?P<well>A1)", report=not bad)
    result = predict_files(predictor, [film(tmp_path / "A1.tif", [bad])], out, options)
    (failure,) = result.failures
    assert f"time point {bad}, has NaN" in failure
    assert [row["status"] for row in rows(out / "images.csv")] == ["ok" if t in good else "failed" for t in range(4)]
    assert tifffile.imread(out / "labels/A1.tif").sum((1, 2)).tolist() == [100 * (t in good) for t in range(4)]
    assert [roi.position - 1 for roi in roifile.roiread(out / "rois/A1.zip")] == good
    assert [(row["track"], int(row["frame"])) for row in rows(out / "tracks.csv")] == [("1", t) for t in good]
    (growth,) = rows(out / "growth.csv")
    assert (growth["n_first"], growth["n_last"]) == ("1" * (0 in good), "1" * (3 in good))
    wells = [(row["n_failed"], row["n_objects"]) for row in rows(out / "wells.csv")]
    assert wells == [("0", "1") if t in good else ("1", "") for t in range(4)]


def test_a_resume_tries_only_the_failed_frame_again(tmp_path, predictor, rows, monkeypatch):
    path, out, segment = film(tmp_path / "x.tif"), tmp_path / "out", predictor.segment

    def short_of_memory(loaded):
        if loaded.image.pixels[10, :, 0].argmax() == 12:
            raise MemoryError
        return segment(loaded)

    monkeypatch.setattr(predictor, "segment", short_of_memory)
    (failure,) = predict_files(predictor, [path], out, PredictOptions(report=False)).failures
    assert "Time point 2 is left out" in failure
    monkeypatch.undo()
    assert predict_files(predictor, [path], out, PredictOptions(report=False, resume=True)).failures == []
    assert predictor.calls == len(rows(out / "objects.csv")) == 4


def test_a_bad_frame_of_the_true_labels_fails_alone(tmp_path, predictor, rows):
    options = PredictOptions(report=False, truth=film(tmp_path / "truth/x.tif", [2]).parent)
    predict_files(predictor, [film(tmp_path / "x.tif")], tmp_path / "out", options)
    assert [row["status"] for row in rows(tmp_path / "out/images.csv")] == ["ok", "ok", "failed", "ok"]


def test_a_series_without_a_good_frame_fails_once(tmp_path, predictor):
    result = predict_files(predictor, [film(tmp_path / "x.tif", range(4))], tmp_path / "out")
    assert len(result.failures) == 1
    assert not (tmp_path / "out/labels/x.tif").exists()


def test_the_description_is_inferred_from_the_good_frames(tmp_path, predictor):
    inputs = list_inputs([film(tmp_path / "x.tif", [1])], PredictOptions())
    assert len(list(some_images(inputs, predictor.config))) == 3


@pytest.mark.parametrize("has_colour", [False, True])
def test_tiles_give_the_columns_of_the_whole_image(tmp_path, predictor, rows, has_colour):
    pixels = np.zeros((64, 256, 3), np.uint8)
    pixels[10:20, 10:20], pixels[-1, -1, 2] = 200, has_colour
    tifffile.imwrite(tmp_path / "x.tif", pixels)
    for name, tile in ("whole", None), ("tiled", 64):
        predict_files(predictor, [tmp_path / "x.tif"], tmp_path / name, PredictOptions(tile=tile, report=False))
    (whole,), (tiled,) = (rows(tmp_path / name / "objects.csv") for name in ("whole", "tiled"))
    assert tiled == whole
    assert ("c3_mean" in tiled) == has_colour
