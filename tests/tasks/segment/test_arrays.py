"""Finding, training, saving and predicting from Python, with the weights that are shipped."""

import gc
import pickle
from pathlib import Path

import dask.array
import numpy as np
import pandas as pd
import pytest
import tifffile
import zarr
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import ndimage

import rulesight
from rulesight.tasks.segment.arrays.labels import changed_objects

STORED = Path(__file__).parents[2] / "product/stored"
SAID = {"diameter": (14, 26), "objects": "bright"}


@pytest.fixture(scope="module")
def film(discs):
    return np.stack([discs(3)[0], np.zeros((128, 128), np.uint16), discs(5)[0]])


@pytest.fixture(scope="module")
def model(discs):
    return rulesight.train([discs(16, seed)[0] for seed in range(2)], **SAID, steps=1)


def test_the_table_of_a_file_is_the_objects_csv_of_the_command(film, cli, tmp_path):
    metadata = {"axes": "TCYX", "Channel": {"Name": ["actin", "DAPI"]}, "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}
    tifffile.imwrite(path := tmp_path / "film.ome.tif", np.stack([film // 2, film], 1), metadata=metadata)
    flags = "--diameter", 14, 26, "--objects", "bright", "--channel", "dapi", "--no-report"
    cli("segment", "find", path, *flags, "--out", tmp_path / "out")
    written, result = pd.read_csv(tmp_path / "out/objects.csv"), rulesight.find(path, **SAID, channel="DAPI")
    assert written.t.tolist() == [0] * 3 + [2] * 5
    pd.testing.assert_frame_equal(result.table, written.assign(flags=""), check_dtype=False, atol=1e-3)
    assert np.array_equal(result.labels, tifffile.imread(tmp_path / "out/labels/film.tif"))


@pytest.mark.parametrize("kind", [np.asarray, dask.array.from_array, zarr.array])
def test_a_time_lapse_of_any_kind_of_array_equals_its_time_points(model, film, kind):
    result = model.predict(kind(np.moveaxis(film, 0, 1)), axes="YTX")
    assert np.array_equal(result.labels, [model.predict(kind(frame)).labels for frame in film])
    assert (result.count, result.table.t.value_counts().to_dict(), result.blank) == (8, {2: 5, 0: 3}, False)
    assert result.trust > 0.6


def test_a_result_keeps_its_image_when_the_array_is_reused_or_it_is_pickled(discs):
    image, labels = discs(4)
    result, mean = rulesight.find(image, **SAID), image[labels > 0].mean()
    image[:] = 0
    assert pickle.loads(pickle.dumps(result)).table.c1_mean.tolist() == pytest.approx([mean] * 4, rel=0.1)


def test_a_result_shows_its_count_and_outlines(film):
    result = rulesight.find(film, **SAID, axes="TYX")
    assert "8 objects in 3 time points" in result._repr_html_()
    is_coloured = np.ptp(result.overlay(t=2), axis=-1) > 0
    assert np.array_equal(is_coloured, (result.labels[2] > 0) & ~ndimage.binary_erosion(result.labels[2]))


def test_a_stack_shows_its_fullest_slice():
    z, y, x = np.indices((24, 48, 48))
    ball = 100 + 900 * (np.sqrt((z - 8) ** 2 + (y - 24) ** 2 + (x - 24) ** 2) < 7)
    result = rulesight.find(np.random.default_rng(0).poisson(ball), (10, 20), objects="bright")
    assert result.table.z_px.tolist() == pytest.approx([8.5], abs=1)
    assert np.ptp(result.overlay(), axis=-1).any()
    assert not np.ptp(result.overlay(z=22), axis=-1).any()


def test_corrections_are_the_objects_that_were_added_or_changed(discs):
    result = rulesight.find(discs(5)[0], **SAID)
    edited = result.labels * 7
    edited[edited == 14], edited[edited == 21], edited[100:110, 100:110] = 7, 0, 99
    assert np.array_equal(result.corrections(edited), edited * np.isin(edited, [7, 99]))


@given(*[arrays(np.int32, (3, 3), elements=st.integers(0, 3))] * 2)
def test_an_object_differs_unless_an_old_one_has_its_very_pixels(old, new):
    kept = [one for one in range(1, 4) if any(np.array_equal(new == one, old == other) for other in range(1, 4))]
    assert np.array_equal(changed_objects(old, new), new * ~np.isin(new, kept))


def test_usual_mistakes_get_their_remedies(model, discs, film, tmp_path):
    for name in "ab":
        tifffile.imwrite(tmp_path / f"{name}.tif", film[0])
    mistakes = {
        "channels count from 1": lambda: model.predict(film, axes="CYX", channel=0),
        "no channel '0'": lambda: rulesight.find(film[0], **SAID, channel=0),
        "'TYX' for a time-lapse": lambda: model.predict(film),
        "holds 2 images": lambda: model.predict(tmp_path),
        "missing.tif": lambda: model.predict(tmp_path / "missing.tif"),
        "in tiles": lambda: model.predict(dask.array.zeros((10**5, 10**5))),
        "At time point 1": lambda: model.predict(film * np.array([1, np.nan, 1])[:, None, None], axes="TYX"),
        "The array has 3 channels that differ": lambda: rulesight.train(film, **SAID, axes="CYX"),
        "2 images, but labels for 1": lambda: rulesight.train([film[0], film[2]], **SAID, labels=discs(3)[1]),
        "labels have shape": lambda: rulesight.train(film[0], **SAID, labels=discs(3)[1][1:]),
        "hold no object": lambda: rulesight.train(film[0], **SAID, labels=film[1]),
        "'diameter' is required": lambda: rulesight.train(film[0]),
        "is no saved model": lambda: rulesight.load(tmp_path / "a.tif"),
        "one image at a time": lambda: model.predict([film[0], film[0, 1:]]),
        "no time point 1": lambda: model.predict(film[0]).overlay(t=1),
        "^image1 is blank": lambda: rulesight.train(film[1], **SAID),
        "is kept": lambda: model.save(tmp_path / "a.tif"),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(rulesight.RulesightError, match=message):
            mistake()


def test_one_saved_file_serves_load_predict_and_init(model, film, cli, tmp_path):
    for _ in range(2):
        model.save(path := tmp_path / "discs.safetensors")
    expected = model.predict(film[2]).labels
    assert np.array_equal(rulesight.load(path).predict(film[2]).labels, expected)
    (tmp_path / "in").mkdir()
    for name in "ab":
        tifffile.imwrite(tmp_path / f"in/{name}.tif", film[2])
    cli("segment", "predict", path, tmp_path / "in", "--workers", 2, "--out", tmp_path / "out")
    assert np.array_equal(tifffile.imread(tmp_path / "out/labels/b.tif"), expected)
    assert rulesight.train(tmp_path / "in", **SAID, init=path, steps=1).predict(film[0]).count == 3
    path.write_bytes(path.read_bytes()[:-4] + b"1234")
    with pytest.raises(rulesight.RunError, match="damaged"):
        rulesight.load(path)


def test_a_stored_model_file_predicts_as_its_run_did():
    case = STORED / "format-3/segment"
    result = rulesight.load(STORED / "format-4/segment.model").predict(case / "input/0.png")
    assert np.mean(result.labels != tifffile.imread(case / "expected/labels/0.tif")) < 0.005


def test_training_on_arrays_reads_labels_channel_and_pixel_size_and_leaves_no_file(model, discs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    image, labels = discs(16)
    both, notes, steps = np.stack([0 * image, image]), [], []
    said = {"axes": "CYX", "channel": np.int64(2), "pixel_size": 0.5, "objects": "bright", "diameter": ("7um", "13um")}
    with rulesight.watch(notes.append, lambda *progress: steps.append(progress)):
        learned = rulesight.train([both, both], labels=[labels > 0, None], **said, init=model, steps=2)
    assert any("The F1 on 16 of your objects" in note for note in notes)
    assert ("labels", 2, 2) in steps
    assert learned.predict(both, axes="CYX").table.diameter_um.tolist() == pytest.approx([9.5] * 16, abs=1)
    del learned
    gc.collect()
    assert not list(tmp_path.glob("rulesight*"))


def test_a_model_whose_file_was_replaced_is_not_saved_as_the_other(model, discs, tmp_path):
    model.save(path := tmp_path / "best")
    old = rulesight.load(path)
    rulesight.train(discs(4)[0], init=old, steps=1).save(path)
    with pytest.raises(rulesight.RunError, match="has changed"):
        old.save(tmp_path / "backup")


def test_with_out_the_run_folder_is_kept(discs, tmp_path):
    rulesight.train(discs(4)[0], **SAID, out=tmp_path / "run", steps=1)
    assert len(pd.read_csv(tmp_path / "run/objects.csv")) == 4


def test_a_watcher_that_raises_ends_the_work(film, capsys):
    def cancel(title, done, total):
        if done == 1:
            raise TimeoutError

    with pytest.raises(TimeoutError), rulesight.watch(lambda note: None, cancel):
        rulesight.find(film, (14, 26), axes="TYX")
    assert capsys.readouterr().err == ""
