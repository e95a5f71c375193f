"""The plugin in a real napari, with the weights that are shipped."""

import os
import shlex
import sys
import threading
from functools import partial

import numpy as np
import pandas as pd
import pytest
import tifffile

import rulesight

if sys.platform == "linux" and "DISPLAY" not in os.environ:
    pytest.skip("there is no screen; run these tests under xvfb-run", allow_module_level=True)
pytest_plugins = ["pytestqt.plugin", "napari.utils._testsupport"]

from napari.layers import Layer
from napari.utils.notifications import notification_manager

from rulesight.viewer import layers as fields
from rulesight.viewer import window
from rulesight.viewer.reader import read_layers, reader_for
from rulesight.viewer.widget import FindObjects


@pytest.fixture
def viewer(make_napari_viewer):
    notification_manager.records.clear()
    return make_napari_viewer()


@pytest.fixture
def widget(viewer):
    _, widget = viewer.window.add_plugin_dock_widget("rulesight", "Find objects")
    assert isinstance(widget, FindObjects)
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
    assert "Objects found: 5" in widget.jobs.log.toPlainText()
    layer.data[layer.data == 2] = 0
    press(widget.find_button)
    assert (len(viewer.layers), layer.visible) == (3, False)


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


def test_a_stack_gets_labels_in_three_dimensions(viewer, widget, press):
    z, y, x = np.indices((16, 48, 48))
    ball = 100 + 900 * (np.sqrt((2 * z - 16) ** 2 + (y - 24) ** 2 + (x - 24) ** 2) < 9)
    viewer.add_image(np.random.default_rng(0).poisson(ball), scale=(2, 1, 1))
    press(widget.find_button)
    assert viewer.layers[-1].features["diameter_um"].tolist() == pytest.approx([18], abs=2.5)


def test_a_mistake_is_a_notification(viewer, widget, press, discs, tmp_path):
    viewer.add_image(np.stack([discs(5)[0]] * 2))
    assert "Press Find first" in press(widget.learn_button)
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


def test_learn_trains_on_the_corrections_and_the_folder_gets_that_model(
    viewer, widget, press, discs, tmp_path, monkeypatch
):
    def briefly(train, images, **settings):
        taught.append((settings["labels"][0], settings["partial"], threading.current_thread()))
        return train(images, **settings, steps=2)

    monkeypatch.setattr(rulesight, "train", partial(briefly, rulesight.train))
    taught = []
    viewer.add_image(discs(16)[0], name="field")
    press(widget.find_button)
    assert "No object was added or changed" in press(widget.learn_button)
    layer = viewer.layers[-1]
    layer.brush_size = 24
    for number in range(4):
        layer.paint((16, 16 + 32 * number), 20 + number)
    assert press(widget.learn_button) == ""
    ((labels, is_partial, thread),) = taught
    assert (np.unique(labels).tolist(), is_partial) == ([0, 20, 21, 22, 23], True)
    assert thread is not threading.main_thread()
    assert "of your objects, which were held out, went from" in widget.jobs.log.toPlainText()
    assert [(each.name, each.visible) for each in viewer.layers[1:]] == [
        ("field objects", False),
        ("field after learning", True),
    ]

    (tmp_path / "in").mkdir()
    tifffile.imwrite(tmp_path / "in/a.tif", discs(16)[0])
    widget.folder.setText(str(tmp_path / "in"))
    assert "segment predict" in widget.command.toPlainText()
    assert "The results are in" in press(widget.run_button)
    assert np.array_equal(tifffile.imread(tmp_path / "in-results/labels/a.tif"), viewer.layers[-1].data)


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
    viewer.layers[-1].data[105:115, 100:110] = 40
    expected = np.zeros((128, 128), bool)
    expected[105:115, 100:110] = expected[100:110, 20:30] = True
    assert np.array_equal(fields.corrections_in(fields.labels_of(viewer, image)) > 0, expected)


def test_the_tick_that_all_is_right_holds_for_one_layer_only(viewer, widget, press, discs):
    viewer.add_image(discs(3)[0])
    press(widget.find_button)
    widget.all_right.setChecked(True)
    press(widget.find_button)
    assert not widget.all_right.isChecked()


def test_view_opens_a_folder_with_the_widget(make_napari_viewer, discs, cli, tmp_path, monkeypatch):
    viewer = make_napari_viewer()
    monkeypatch.setattr(window.napari, "Viewer", lambda **_: viewer)
    monkeypatch.setattr(window.napari, "run", lambda: None)
    assert "missing" in cli("view", tmp_path / "missing", code=2)
    save_film(tmp_path / "a.ome.tif", discs)
    cli("view", tmp_path)
    (widget,) = viewer.window.dock_widgets.values()
    assert (widget.form.layer.currentText(), widget.form.axes.text()) == ("a", "CTYX")
