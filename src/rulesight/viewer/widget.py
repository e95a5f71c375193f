"""The dock widget, which follows the analyst's way: describe, find, check, correct and learn, and run on a folder."""

import os
import shlex
import subprocess
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import napari
from napari.layers import Image, Labels, Layer
from napari.utils.notifications import show_error, show_info
from qtpy.QtWidgets import (
    QCheckBox,
    QFileDialog,
    QLabel,
    QLineEdit,
    QPlainTextEdit,
    QPushButton,
    QVBoxLayout,
    QWidget,
)

import rulesight
from rulesight.viewer.checking import Checking
from rulesight.viewer.controls import UprightScroller, side_by_side
from rulesight.viewer.form import Form
from rulesight.viewer.jobs import Jobs
from rulesight.viewer.layers import FROM_FILE, as_result, labels_over, pixels_of

_FOUND = "rulesight result"


@dataclass(frozen=True)
class _Found:
    """What a layer of labels was made from, and how it was before any correction."""

    image: Image
    reading: dict[str, Any]
    result: Any


class FindObjects(QWidget):
    def __init__(self, napari_viewer: napari.Viewer) -> None:
        super().__init__()
        self.viewer, self.model = napari_viewer, None
        self.form, self.checking, self.jobs = Form(napari_viewer), Checking(napari_viewer), Jobs()
        self.find_button, self.learn_button = QPushButton("Find"), QPushButton("Learn")
        self.run_button, self.browse = QPushButton("Run on folder"), QPushButton("Choose…")
        self.all_right = QCheckBox("Every object of this layer is right now")
        self.use_model = QCheckBox("Use what was learned")
        self.folder, self.command = QLineEdit(), QPlainTextEdit()
        self.all_right.setToolTip("Without this, only the objects that you added or changed are learned from.")
        self.use_model.setEnabled(False)
        self.folder.setPlaceholderText("A folder of images")
        self.command.setReadOnly(True)
        self.command.setFixedHeight(56)
        self._lay_out()
        self.find_button.clicked.connect(self._find)
        self.learn_button.clicked.connect(self._learn)
        self.run_button.clicked.connect(self._run_on_folder)
        self.browse.clicked.connect(self._choose_folder)
        self.form.described.connect(lambda: self.use_model.setChecked(False))
        self.form.changed.connect(self._suggest_folder)
        for signal in self.form.changed, self.folder.textChanged, self.use_model.toggled:
            signal.connect(self._show_command)
        for button in self.find_button, self.learn_button, self.run_button:
            self.jobs.busy.connect(button.setDisabled)
        self._suggest_folder()
        self._show_command()

    def _lay_out(self) -> None:
        steps = {
            "1. Describe the objects": [self.form, self.find_button],
            "2. Check them": [self.checking],
            "3. Correct some with the brush": [self.all_right, side_by_side(self.learn_button, self.use_model)],
            "4. Do all images": [side_by_side(self.folder, self.browse), self.command, self.run_button],
        }
        column, scroller = QVBoxLayout(page := QWidget()), UprightScroller()
        column.setContentsMargins(0, 0, 0, 0)
        column.setSpacing(4)
        for title, widgets in steps.items():
            for widget in QLabel(f"<b>{title}</b>"), *widgets:
                column.addWidget(widget)
        column.addStretch()
        scroller.setWidgetResizable(True)
        scroller.setWidget(page)
        layout = QVBoxLayout(self)
        layout.addWidget(scroller, 20)
        layout.addWidget(self.jobs, 1)

    def _find(self) -> None:
        if (image := self.form.image) is None:
            show_error("Open an image first.")
            return
        reading, description = self.form.reading(), self.form.description()
        model = self.model if self.use_model.isChecked() else None

        def work() -> _Found:
            pixels = pixels_of(image)
            result = model.predict(pixels, **reading) if model else rulesight.find(pixels, **description, **reading)
            return _measured(image, reading, result)

        self.jobs.call(work, lambda found: self._show(found, "objects"))

    def _show(self, found: _Found, title: str) -> None:
        """Earlier results of the image are replaced, or hidden if they hold corrections or are the `before`."""
        before = self._results()
        result, axes, channel = found.result, found.reading["axes"], found.reading["channel"] or 1
        data, options, kind = labels_over(found.image, axes, channel, result.labels, result.table)
        added = self.viewer.add_layer(Layer.create(data, options | {"metadata": {_FOUND: found}}, kind))
        for layer, earlier in before:
            if earlier.image is found.image and title == "objects" and _is_untouched(layer, earlier):
                self.viewer.layers.remove(layer)
            else:
                layer.visible = False
        added.name = f"{found.image.name} {title}"
        trust = "The image looks blank." if result.blank else f"Trust is {result.trust:.2f}; below 0.6 is doubtful."
        self.jobs.log.appendPlainText(f"Objects found: {result.count:,}. {trust}")

    def _results(self) -> list[tuple[Labels, _Found]]:
        return [(layer, layer.metadata[_FOUND]) for layer in self.viewer.layers if _FOUND in layer.metadata]

    def _learn(self) -> None:
        results, active = self._results(), self.viewer.layers.selection.active
        if not results:
            show_error("Press Find first, and then correct some of its objects with the brush.")
            return
        layer, found = next((each for each in results if each[0] is active), results[-1])
        if is_complete := self.all_right.isChecked():
            examples = [(found, as_result(layer, found.result.labels.shape))]
        else:  # Corrections add up over rounds and images.
            examples = [(each, _corrections(own, each)) for own, each in results if each.reading == found.reading]
        if not (examples := [(each, labels) for each, labels in examples if labels.any()]):
            show_error("No object was added or changed. If you only erased some, tick that every object is right now.")
            return
        images, labels = [pixels_of(each.image) for each, _ in examples], [labels for _, labels in examples]
        settings = self.form.description() | found.reading | {"partial": not is_complete}

        def work() -> tuple[Any, _Found]:
            model = rulesight.train(images, labels=labels, **settings)
            return model, _measured(found.image, found.reading, model.predict(pixels_of(found.image), **found.reading))

        def learned(outcome: tuple[Any, _Found]) -> None:
            self.model, after = outcome
            self.use_model.setEnabled(True)
            self.use_model.setChecked(True)
            self._show(after, "after learning")

        self.jobs.call(work, learned)

    def _choose_folder(self) -> None:
        self.folder.setText(QFileDialog.getExistingDirectory(self, "A folder of images") or self.folder.text())

    def _suggest_folder(self) -> None:
        image = self.form.image
        if image is not None and not self.folder.text() and (path := image.metadata.get(FROM_FILE, image.source.path)):
            self.folder.setText(str(Path(path).parent))

    def _batch(self) -> tuple[list[str], Path, Path]:
        """Give the command's arguments, the results folder and the model's file, under names that are free."""
        folder = Path(os.path.expanduser(self.folder.text() or "IMAGES")).absolute()  # noqa: PTH111, as that can raise
        outs = (folder.parent / (f"{folder.name}-results" + f"-{number}" * (number > 1)) for number in count(1))
        out = next(each for each in outs if not (os.path.lexists(each) or os.path.lexists(f"{each}.model")))
        model, is_learned = Path(f"{out}.model"), self.use_model.isChecked()
        words = ["segment", *(["predict", str(model)] if is_learned else ["find"]), str(folder)]
        return [*words, *self.form.flags(with_description=not is_learned), "--out", str(out)], out, model

    def _show_command(self) -> None:
        join = subprocess.list2cmdline if os.name == "nt" else shlex.join
        self.command.setPlainText(join(["rulesight", *self._batch()[0]]))

    def _run_on_folder(self) -> None:
        if not self.folder.text():
            show_error("Choose a folder of images first.")
            return
        self._show_command()
        words, out, model = self._batch()
        if self.model is not None and self.use_model.isChecked():
            self.model.save(model)
        self.jobs.command(words, lambda: show_info(f"The results are in {out}. Open its report.html in a browser."))


def _measured(image: Image, reading: dict[str, Any], result: Any) -> _Found:
    _ = result.table  # It is computed on first use, which should not be in the window's thread.
    return _Found(image, reading, result)


def _corrections(layer: Labels, found: _Found) -> Any:
    return found.result.corrections(as_result(layer, found.result.labels.shape))


def _is_untouched(layer: Labels, found: _Found) -> bool:
    is_same_ground = (as_result(layer, found.result.labels.shape) > 0) == (found.result.labels > 0)
    return bool(is_same_ground.all() and not _corrections(layer, found).any())
