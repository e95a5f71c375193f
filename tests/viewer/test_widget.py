"""The plugin in a real napari, with the weights that are shipped."""

import os
import shlex
import sys
import threading
from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

import rulesight

if sys.platform == "linux" and "DISPLAY" not in os.environ:
    pytest.skip("there is no screen; run these tests under xvfb-run", allow_module_level=True)
pytest_plugins = ["pytestqt.plugin", "napari.utils._testsupport"]

from app_model.types import KeyBinding, KeyCode, KeyMod
from napari.components import ViewerModel
from napari.layers import Layer, Tracks
from napari.utils._proxies import ReadOnlyWrapper
from napari.utils.interactions import mouse_move_callbacks, mouse_press_callbacks, mouse_release_callbacks
from napari.utils.notifications import notification_manager
from npe2 import PluginManager
from qtpy.QtWidgets import QFileDialog

from rulesight.viewer import window
from rulesight.viewer.corrections import feedback_in
from rulesight.viewer.fields import search_of
from rulesight.viewer.layers import Layout
from rulesight.viewer.reader import read_layers, reader_for
from rulesight.viewer.widget import FindObjects


@pytest.fixture
def viewer(qapp):
    """Without a canvas, which takes seconds to make. The last test has one."""
    notification_manager.records.clear()
    PluginManager.instance().discover()
    return ViewerModel()


@pytest.fixture
def widget(viewer, qtbot):
    qtbot.addWidget(widget := FindObjects(viewer))
    widget.form.smallest.setValue(14)
    widget.form.largest.setValue(26)
    widget.form.look.setCurrentIndex(1)
    return widget


@pytest.fixture
def press(widget, qtbot):
    """Press a button, wait for its work, and give the notifications."""

    def press(button):
        notification_manager.records.clear()
        button.click()
        qtbot.waitUntil(widget.find_button.isEnabled, timeout=300_000)
        return " ".join(each.message for each in notification_manager.records)

    return press


@pytest.fixture
def click(viewer, widget, qtbot):
    """Click with a tool at an index of the image, and perhaps drag, as the canvas would report it."""

    def click(tool, index, drag=0):
        if widget.teaching.tool != tool:
            widget.teaching.tools[tool].click()
        position = widget.form.image.data_to_world(index)
        event = SimpleNamespace(position=position, pos=np.zeros(2), button=1, modifiers=(), is_dragging=True)
        for event.type, callbacks in {"mouse_press": mouse_press_callbacks, "mouse_move": mouse_move_callbacks}.items():
            event.pos = event.pos + drag
            callbacks(viewer, ReadOnlyWrapper(event))
        event.type = "mouse_release"
        mouse_release_callbacks(viewer, ReadOnlyWrapper(event))
        qtbot.waitUntil(
            lambda: "moment" not in widget.teaching.status.text() and not widget.jobs.is_busy, timeout=60_000
        )

    return click


def said_of(viewer, image, t=0):
    return feedback_in(viewer, search_of(viewer, image))[t]


def save_film(path, discs):
    film = np.stack([discs(3)[0], discs(5)[0]])
    metadata = {"axes": "TCYX", "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}
    path.parent.mkdir(exist_ok=True)
    tifffile.imwrite(path, np.stack([0 * film, film], 1), ome=True, metadata=metadata)


def test_find_adds_labels_with_their_measurements_and_replaces_untouched_ones(viewer, widget, press, discs):
    assert press(widget.find_button) == "Open an image first."
    viewer.add_image(discs(5)[0], name="field", scale=(500, 500), units="nm")
    for _ in range(2):
        assert press(widget.find_button) == ""
    _, layer = viewer.layers
    assert np.array_equal(layer.data, rulesight.find(discs(5)[0], (14, 26), objects="bright").labels)
    assert layer.features["diameter_um"].tolist() == pytest.approx([9.5] * 5, abs=1)
    assert "field: 5 objects found" in widget.jobs.log.toPlainText()
    layer.data[layer.data == 2] = 0
    press(widget.find_button)
    assert (len(viewer.layers), layer.name, layer.visible) == (3, "field corrections", False)
    assert np.array_equal(viewer.layers[-1].data, layer.data)
    assert viewer.layers[-1].features["index"].tolist() == [1, 3, 4, 5]


def test_the_image_that_is_added_or_selected_is_the_one_to_search(viewer, widget, discs):
    first, second = (viewer.add_image(each) for each in (discs(5)[0], np.zeros((9, 2, 64, 64))))
    assert (widget.form.image, widget.form.axes.text()) == (second, "ZCYX")
    viewer.layers.selection.active = first
    assert (widget.form.image, widget.form.axes.text()) == (first, "YX")
    viewer.layers.clear()
    assert widget.form.image is None


def test_drawing_over_two_objects_sets_the_diameters(viewer, widget, discs):
    viewer.add_image(discs(5)[0], scale=(0.5, 0.5))
    widget.form.draw.click()
    viewer.layers["sizes"].add_ellipses([[[20, 20], [6, 6]]])
    viewer.layers["sizes"].add_lines([[[0, 0], [30, 40]]])
    assert widget.form.description()["diameter"] == (12, 50)


@pytest.mark.parametrize("axes", ["CTYX", "TCYX"])
def test_a_time_lapse_is_coloured_and_stepped_through_in_any_order_of_axes(viewer, widget, press, discs, axes):
    film = np.stack([discs(3)[0], discs(5)[0]])
    viewer.add_image(np.stack([0 * film, film], axes.index("C")), axis_labels=list(axes), scale=(1, 1, 2, 2))
    widget.form.channel.setValue(2)
    assert (widget.form.axes.text(), press(widget.find_button)) == (axes, "")
    layer, checking = viewer.layers[-1], widget.checking
    for expected in layer.features.sort_values("confidence")["index"]:
        checking.next.click()
        assert layer.get_value(viewer.dims.point, world=True) == layer.selected_label == expected
        assert viewer.dims.current_step[axes.index("C")] == 1
    assert sorted(layer.features["index"]) == list(range(1, 9))
    checking.column.textActivated.emit("x_px")
    greens = [layer.get_color(number)[1] for number in (4, 5, 6, 7)]
    assert greens == sorted(set(greens))


def test_a_stack_gets_labels_in_three_dimensions(viewer, widget, press, click):
    z, y, x = np.indices((16, 48, 48))
    ball = 100 + 900 * (np.sqrt((2 * z - 16) ** 2 + (y - 24) ** 2 + (x - 24) ** 2) < 9)
    viewer.add_image(np.random.default_rng(0).poisson(ball), scale=(2, 1, 1))
    press(widget.find_button)
    assert viewer.layers[-1].features["diameter_um"].tolist() == pytest.approx([18], abs=2.5)
    click("reject", (8, 24, 24))
    assert not viewer.layers[-1].data.any()


def test_a_mistake_is_a_notification(viewer, widget, press, discs, tmp_path):
    viewer.add_image(np.stack([discs(5)[0]] * 2))
    assert "nothing to learn from" in press(widget.learn_button)
    widget.form.channel.setValue(3)
    assert "has no channel '3'" in press(widget.find_button)
    widget.folder.setText(str(tmp_path / "missing"))
    assert "missing" in press(widget.run_button)
    assert len(viewer.layers) == 1


def test_work_runs_beside_the_window_and_can_be_cancelled(viewer, widget, qtbot, discs):
    viewer.add_image(np.broadcast_to(discs(5)[0], (2000, 128, 128)), axis_labels=list("TYX"))
    widget.find_button.click()
    qtbot.waitUntil(lambda: widget.jobs.bar.value() > 0, timeout=60_000)
    assert (widget.jobs.bar.maximum(), widget.learn_button.isEnabled()) == (2000, False)
    widget.jobs.cancel.click()
    qtbot.waitUntil(widget.find_button.isEnabled, timeout=20_000)
    assert (len(viewer.layers), notification_manager.records) == (1, [])


def test_each_click_shows_and_is_undone_in_turn_with_strokes(viewer, widget, press, click, discs):
    viewer.add_image(discs(5)[0], scale=(-2, 2), translate=(30, 7), rotate=20)
    press(widget.find_button)
    layer, states = viewer.layers[-1], []
    for tool, index in ("reject", (16, 112)), ("join", (16, 32)), ("split", (16, 16)), ("add", (16, 112)):
        states.append(layer.data.copy())
        click(tool, index)
    _, rejected, joined, split = (each[16, 16::32] for each in states)
    assert (rejected[3], joined[0], len(set(split))) == (0, joined[1], 4)
    added, disc = layer.data == layer.data[16, 112], discs(5)[1] == 4
    assert (added & disc).sum() > 0.7 * (added | disc).sum()
    assert set(layer.features["index"]) == {layer.data[16, 80], layer.data[48, 16]}
    states.append(layer.data.copy())
    click("reject", (48, 16), drag=20)
    click("reject", (-9, 16))
    layer.paint((20, 112), 77)
    for state in states[:1:-1]:
        widget.teaching.undo.click()
        assert np.array_equal(layer.data, state)
    for state in states[1::-1]:
        layer.keymap[KeyBinding.from_int(KeyMod.CtrlCmd | KeyCode.KeyZ)](layer)
        assert np.array_equal(layer.data, state)
    assert (len(layer.features), feedback_in(viewer, search_of(viewer, viewer.layers[0]))) == (5, {})


def test_a_click_in_a_film_changes_its_own_frame_and_takes_no_other_number(viewer, widget, press, click, discs):
    film = np.stack([discs(3)[0], discs(5)[0]])
    image = viewer.add_image(np.stack([0 * film, film], 1), axis_labels=list("TCYX"))
    widget.form.channel.setValue(2)
    press(widget.find_button)
    click("add", (0, 1, 100, 100))
    click("reject", (1, 1, 16, 16))
    first, second = viewer.layers[-1].data[:, 0]
    assert (np.unique(first).tolist(), len(np.unique(second)), second[16, 16]) == ([0, 1, 2, 3, 9], 5, 0)
    assert (said_of(viewer, image).dots.tolist(), said_of(viewer, image, 1).rejected[16, 16] > 0) == (
        [[100, 100]],
        True,
    )


def test_corrections_outlast_every_find_and_the_newer_counts(viewer, widget, press, click, discs):
    image = viewer.add_image(discs(5)[0])
    press(widget.find_button)
    for tool, index in ("reject", (16, 16)), ("reject", (16, 48)), ("add", (100, 100)), ("confirm", (48, 16)):
        click(tool, index)
    press(widget.find_button)
    click("add", (16, 48))
    viewer.layers[-1].fill((16, 80), 0)
    for _ in range(2):
        press(widget.find_button)
    places, said, shown = (
        ([16, 16, 16, 16, 48, 100], [16, 48, 80, 112, 16, 100]),
        said_of(viewer, image),
        viewer.layers[-1],
    )
    assert (shown.data[places] > 0).tolist() == [False, True, False, True, True, True]
    assert (said.rejected[places] > 0).tolist() == [True, False, True, False, False, False]
    assert (said.labels[places] > 0).tolist() == [False, False, False, False, True, False]
    assert (sorted(said.dots.tolist()), len(shown.features)) == ([[16, 48], [100, 100]], 2)
    assert [each.visible for each in viewer.layers] == [True, False, False, True]


def test_questions_show_their_outline_and_none_comes_twice(viewer, widget, press, click, discs, qtbot):
    image, teaching, asked = viewer.add_image(discs(5)[0], scale=(-1, 1)), widget.teaching, []
    press(widget.find_button)
    click("confirm", (16, 16))
    press(widget.find_button)
    teaching.ask.click()
    qtbot.waitUntil(teaching.yes.isEnabled, timeout=60_000)
    while teaching.question:
        rim, middle = viewer.layers["question"].data, image.world_to_data(viewer.scene.camera.center[1:])
        assert ((rim.min(0) < middle) & (middle < rim.max(0))).all()
        asked += [number] if (number := discs(5)[1][teaching.question[1].place]) else []
        {2: teaching.no, 3: teaching.ask}.get(number, teaching.yes if number else teaching.ask).click()
    said = said_of(viewer, image)
    assert (sorted(asked), "question" in viewer.layers) == ([2, 3, 4, 5], False)
    assert (said.labels[16, 16::32] > 0).tolist() == [True, False, False, True]
    assert (said.rejected[16, 16::32] > 0).tolist() == [False, True, False, False]


def test_dots_are_taken_where_they_are_shown(viewer, widget, press, qtbot):
    image = viewer.add_image(np.zeros((2, 7, 64, 64)), axis_labels=list("CTYX"), scale=(1, 1, -0.5, 0.5))
    viewer.add_points([[3, -5, 10], [3, 5, 10], [4, -6, 1]], translate=(0, 0, 2))
    viewer.add_points([[-5, 10]], name="flat")
    qtbot.waitUntil(lambda: widget.teaching.dots.count() == 4)
    widget.teaching.dots.activated.emit(2)
    widget.teaching.all_dots.click()
    said = feedback_in(viewer, search_of(viewer, image))
    assert {t: (each.dots.tolist(), each.is_complete) for t, each in said.items()} == {
        3: ([[10, 24]], True),
        4: ([[12, 6]], True),
    }
    widget.teaching.dots.activated.emit(3)
    assert "flat has fewer axes" in press(widget.learn_button)


def test_learn_without_its_extra_names_the_line_to_type(viewer, widget, press, discs, monkeypatch):
    viewer.add_image(discs(5)[0])
    widget.teaching.dots.activated.emit(1)
    viewer.layers[-1].add([16, 16])
    monkeypatch.setitem(sys.modules, "torch", None)
    assert 'pip install ".[train]"' in press(widget.learn_button)
    assert 'pip install ".[train]"' in widget.jobs.log.toPlainText()


def test_a_lesson_spreads_to_all_images_a_saved_model_and_the_folder(
    viewer, widget, press, click, discs, tmp_path, monkeypatch
):
    def briefly(train, images, **settings):
        threads.append(threading.current_thread())
        return train(images, **settings, steps=2)

    threads, (pixels, truth), folder = [], discs(16), tmp_path / "in"
    monkeypatch.setattr(rulesight, "train", partial(briefly, rulesight.train))
    folder.mkdir()
    for name, is_marked in ("a", truth % 2 == 1), ("b", truth > 10):
        stack = np.stack([pixels, 100 + pixels * is_marked * (truth > 0)])
        tifffile.imwrite(folder / f"{name}.tif", stack, imagej=True, metadata={"axes": "CYX"})
    open_in(viewer, folder)
    press(widget.find_button)
    for number, (y, x) in enumerate(16 + 32 * np.argwhere(np.ones((3, 4))), 1):
        click("confirm" if number % 2 else "reject", (0, y, x))
    assert press(widget.learn_button) == ""
    assert threading.main_thread() not in threads
    assert "1 image: 6 outlines, 6 rejections.\nLearning helped. " in widget.jobs.log.toPlainText()
    assert [each.name for each in viewer.layers if each.visible] == ["a", "a after learning"]
    assert np.unique(truth[viewer.layers["a after learning"].data > 0]).tolist()[-8:] == list(range(1, 16, 2))
    learned = viewer.layers["b after learning"].data
    assert set(truth[learned > 0]) - {0} == set(range(11, 17))

    for dialog in "getSaveFileName", "getOpenFileName":
        monkeypatch.setattr(QFileDialog, dialog, lambda *_: (str(tmp_path / "my.model"), ""))
    press(widget.save_button)
    widget.form.largest.setValue(90)
    widget.form.channel.setValue(2)
    assert "segment find" in widget.command.toPlainText()
    press(widget.load_button)
    assert (widget.form.largest.value(), widget.form.channel.value()) == (26, 1)
    assert "segment predict" in widget.command.toPlainText()
    assert "The results are in" in press(widget.run_button)
    assert np.array_equal(tifffile.imread(tmp_path / "in-results/labels/b.tif"), learned)


def test_a_complete_image_still_rejects_the_unmarked_beside_a_partial_one(viewer, widget, press, discs, monkeypatch):
    taught = {}
    monkeypatch.setattr(rulesight, "train", lambda _, **settings: taught.update(settings))
    viewer.add_image(discs(3)[0])
    widget.teaching.dots.activated.emit(1)
    viewer.layers[-1].add([16, 16])
    widget.teaching.all_dots.click()
    press(widget.learn_button)
    assert (taught["partial"], "rejected" in taught) == (False, False)
    viewer.add_image(discs(3)[0])
    press(widget.find_button)
    viewer.layers[-1].fill((16, 16), 0)
    press(widget.learn_button)
    assert [(each[16, 16:81:32] > 0).tolist() for each in taught["rejected"]] == [[1, 0, 0], [0, 1, 1]]
    assert (taught["partial"], widget.model) == (True, None)
    assert "Learning did not help" in widget.jobs.log.toPlainText()


def two_stains():
    """Give four cells, and their nuclei, which lie above the middles."""
    y, x = np.indices((128, 128)) % 64
    parts = np.hypot(y - 32, x - 32) < 22, np.hypot(y - 26, x - 32) < 10
    return np.random.default_rng(0).poisson([ndimage.gaussian_filter(100.0 + 900 * each, 1) for each in parts])


@pytest.mark.parametrize("is_split", [False, True])
def test_whole_cells_come_with_nuclei_that_follow_them(viewer, widget, press, click, is_split):
    if is_split:  # The nuclear stain is stored upside down, and is registered to the other.
        viewer.add_image(two_stains()[1, ::-1], name="DAPI", affine=[[-1, 0, 127], [0, 1, 0], [0, 0, 1]])
    viewer.add_image(two_stains()[0] if is_split else two_stains(), name="field")
    widget.form.describe({"diameter": (34, 56), "shape": "round", "objects": "bright"})
    widget.form.nuclei.activated.emit(widget.form.nuclei.findText("DAPI" if is_split else "channel 2"))
    assert press(widget.find_button) == ""
    nuclei, cells = viewer.layers["field nuclei"], viewer.layers["field objects"]
    assert sorted(nuclei.data[20::64, 32::64].flat) == [1, 2, 3, 4]
    assert np.array_equal(nuclei.data[20::64, 32::64], cells.data[44::64, 32::64])
    assert cells.features["nucleus_area_px"].tolist() == pytest.approx([314] * 4, rel=0.2)
    click("reject", (0, 32, 32)[is_split:])
    assert (nuclei.data[26, 32], nuclei.editable) == (0, False)
    widget.folder.setText("images")
    if is_split:
        assert "the number of its channel" in press(widget.run_button)
    else:
        assert "--channel 1 --nuclei 2" in widget.command.toPlainText()


def test_results_with_nuclei_open_with_them(viewer, widget, cli, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", two_stains().astype("u2"), imagej=True, metadata={"axes": "CYX"})
    flags = "--diameter 34 56 --shape round --objects bright --channel 1 --nuclei 2"
    cli("segment", "find", tmp_path / "a.tif", *flags.split(), "--no-report", "--out", tmp_path / "out")
    open_in(viewer, tmp_path / "out")
    assert np.array_equal(viewer.layers["a nuclei"].data, tifffile.imread(tmp_path / "out/nuclei/a.tif"))
    assert flags in widget.command.toPlainText()


@pytest.mark.parametrize(
    ("placing", "size"),
    [
        ({"scale": (1, -1, 1)}, None),
        ({"scale": (1, 0.5, -0.5), "translate": (0, 3, 90), "shear": (0, 0, 0.3)}, 0.5),
        ({"rotate": 30, "affine": [[0, -1.1, 40], [1, 0, 25], [0, 0, 1]]}, None),
    ],
)
def test_labels_lie_on_a_mirrored_or_registered_image_and_move_with_it(viewer, widget, press, discs, placing, size):
    image = viewer.add_image(np.stack([discs(3)[0]] * 2), **placing)
    assert press(widget.find_button) == ""
    layer = viewer.layers[-1]
    for _ in range(2):
        for corner in (0, 0), (0, 127), (127, 0):
            assert layer.data_to_world(corner) == pytest.approx(image.data_to_world((0, *corner))[1:])
        image.affine = [[0, 1, -8], [1, 0, 5], [0, 0, 1]]
    assert ("area_um2" in layer.features) == bool(size)
    assert not size or layer.features["diameter_um"].tolist() == pytest.approx([19 * size] * 3, abs=1)
    widget.checking.next.click()
    assert layer.get_value(viewer.dims.point, world=True) == layer.selected_label
    assert viewer.scene.camera.zoom > 0


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.sets(st.sampled_from("TZC")).flatmap(lambda more: st.permutations([*sorted(more), "Y", "X"])))
def test_frames_are_a_view_of_a_layer_with_any_order_of_axes(axes):
    layout = Layout("".join(axes), tuple({"C": 1, "T": 2, "Z": 3, "Y": 4, "X": 5}[axis] for axis in axes))
    frames = np.arange(np.prod(layout.shape)).reshape(layout.frames_shape)
    array, places = layout.arranged(frames), np.argwhere(frames >= 0)
    assert np.array_equal(array[*layout.indices(places).astype(int).T], frames.ravel())
    assert np.array_equal(layout.places(layout.indices(places) - 0.4), places)


def test_tracks_open_as_a_layer_with_their_lineage(viewer, cli, tmp_path):
    y, x = np.indices((64, 96))
    cells = [[(48, 12)]] * 3 + [[(39 - 2 * step, 8.5), (57 + 2 * step, 8.5)] for step in range(4)]
    labels = np.array([sum(n * (np.hypot(y - 30, x - at) < r) for n, (at, r) in enumerate(each, 1)) for each in cells])
    for name, film in ("in", 100 + 500 * (labels > 0)), ("labels", labels):
        (tmp_path / name).mkdir()
        tifffile.imwrite(tmp_path / name / "a.tif", film.astype("u2"), imagej=True, metadata={"axes": "TYX"})
    flags = "--track", "--pixel-size", 0.5, "--no-report", "--out", tmp_path / "out"
    cli("segment", "measure", tmp_path / "in", tmp_path / "labels", *flags)
    _, tracks, objects = viewer.open(tmp_path / "out", plugin="rulesight")
    assert (type(tracks), tracks.graph) == (Tracks, {2: [1], 3: [1]})
    assert tracks.data_to_world(tracks.data[0, 1:]) == pytest.approx((0, 15, 24))
    assert sorted(objects.data[*tracks.data[:, 1:].round().astype(int).T]) == list(range(1, 12))


def test_the_command_that_is_shown_does_what_run_on_folder_does(viewer, widget, press, discs, cli, tmp_path):
    save_film(tmp_path / "my 'films/a.ome.tif", discs)
    for data in reader_for(str(tmp_path / "my 'films/a.ome.tif"))(None):
        viewer.add_image(data[0], **data[1])
    widget.form.channel.setValue(2)
    _, *words, out = shlex.split(widget.command.toPlainText())
    cli(*words, tmp_path / "typed")
    press(widget.run_button)
    assert out == str(tmp_path / "my 'films-results")
    pd.testing.assert_frame_equal(
        table := pd.read_csv(f"{out}/objects.csv"), pd.read_csv(tmp_path / "typed/objects.csv")
    )
    press(widget.find_button)
    assert viewer.layers[-1].features["area_um2"].tolist() == table["area_um2"].tolist()


def test_a_results_folder_opens_as_layers_also_without_its_images(viewer, discs, cli, tmp_path):
    for name in "=007", "NA":
        save_film(tmp_path / f"in/{name}.ome.tif", discs)
    cli(
        "segment",
        "find",
        tmp_path / "in",
        "--diameter",
        14,
        26,
        "--channel",
        2,
        "--no-report",
        "--out",
        tmp_path / "out",
    )
    (tmp_path / "in/NA.ome.tif").unlink()
    assert reader_for(str(tmp_path / "in")) is None
    alone, image, labels = viewer.open(tmp_path / "out", plugin="rulesight")
    assert (alone.name, alone.visible, image.data.shape) == ("NA objects", False, (2, 2, 128, 128))
    assert (labels.scale.tolist(), labels.features["t"].tolist()) == ([1, 0.5, 0.5], [0] * 3 + [1] * 5)
    assert np.array_equal(np.asarray(image.data[1, 1]), discs(5)[0])
    assert np.unique(labels.data[1]).tolist() == [0, 4, 5, 6, 7, 8]


def open_in(viewer, *paths):
    for data in read_layers(paths):
        viewer.add_layer(Layer.create(*data))


def test_only_the_chosen_image_and_its_own_labels_are_visible(viewer, widget, press, discs, tmp_path):
    for count in 3, 5:
        tifffile.imwrite(tmp_path / f"{count}.tif", discs(count)[0])
    open_in(viewer, tmp_path)
    press(widget.find_button)
    viewer.layers.selection.active = viewer.layers["5"]
    press(widget.find_button)
    assert [each.name for each in viewer.layers if each.visible] == ["5", "5 objects"]
    widget.form.layer.setCurrentText("3")
    assert [each.name for each in viewer.layers if each.visible] == ["3", "3 objects"]


@pytest.mark.parametrize("stated", [{}, {"imagej": True, "metadata": {"axes": "ZYX"}}])
def test_axes_that_are_typed_reach_the_command(viewer, widget, discs, tmp_path, stated):
    tifffile.imwrite(tmp_path / "a.tif", np.stack([discs(3)[0]] * 6), **stated)
    open_in(viewer, tmp_path)
    assert ("--axes ZYX" in widget.command.toPlainText()) == (not stated)
    widget.form.axes.setText("tyx")
    assert "--axes TYX" in widget.command.toPlainText()
    widget.form.axes.setText("ZYXC")
    widget.form.channel.setValue(2)
    viewer.add_image(np.zeros((9, 9, 3), np.uint8), rgb=True)
    assert (widget.form.channel.value(), widget.folder.text()) == (0, "")


def test_opened_results_bring_their_settings_and_can_be_corrected(viewer, widget, press, discs, cli, tmp_path):
    stack = np.stack([[discs(3)[0], discs(9)[0]]] * 2)
    tifffile.imwrite(tmp_path / "a.tif", stack, imagej=True, metadata={"axes": "TCYX"})
    flags = "--diameter 15 25 --shape convex --objects any --project max --channel 2 --pixel-size 0.65 0.65 --axes ZCYX"
    cli("segment", "find", tmp_path / "a.tif", *flags.split(), "--no-report", "--out", tmp_path / "out")
    open_in(viewer, tmp_path / "out")
    assert flags in widget.command.toPlainText()
    image, opened = viewer.layers
    opened.data[100:110, 100:110] = opened.data[100:110, 20:30] = 50
    opened.data[100:110, 20:30] = 51
    press(widget.find_button)
    assert viewer.layers[-1].features["area_um2"].tolist() == pytest.approx(opened.features["area_um2"].tolist())
    viewer.layers[-1].data[100:110, 100:110] = 0
    viewer.layers[-1].data[105:115, 100:110] = 40
    expected = np.zeros((128, 128), bool)
    expected[105:115, 100:110] = expected[100:110, 20:30] = True
    assert np.array_equal(said_of(viewer, image).labels > 0, expected)


def test_the_tick_that_all_is_right_holds_for_its_image_only(viewer, widget, press, discs, qtbot):
    image = viewer.add_image(discs(3)[0])
    press(widget.find_button)
    qtbot.waitUntil(widget.teaching.all_right.isEnabled)
    widget.teaching.all_right.click()
    viewer.add_image(discs(5)[0])
    qtbot.waitUntil(lambda: not widget.teaching.all_right.isChecked())
    assert (said_of(viewer, image).is_complete, said_of(viewer, image).labels.max()) == (True, 3)


def test_view_opens_a_folder_with_the_widget(make_napari_viewer, discs, cli, tmp_path, monkeypatch):
    viewer = make_napari_viewer()
    monkeypatch.setattr(window.napari, "Viewer", lambda **_: viewer)
    monkeypatch.setattr(window.napari, "run", lambda: None)
    assert "missing" in cli("view", tmp_path / "missing", code=2)
    save_film(tmp_path / "a.ome.tif", discs)
    cli("view", tmp_path)
    (widget,) = viewer.window.dock_widgets.values()
    assert (widget.form.layer.currentText(), widget.form.axes.text()) == ("a", "CTYX")
