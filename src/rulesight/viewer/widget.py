"""The dock widget, which follows the analyst's way: describe, find, check, correct and learn, and run on a folder."""

import os
import shlex
import subprocess
from itertools import count
from pathlib import Path
from typing import Any

import napari
from napari.layers import Image, Layer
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
from rulesight.tasks.segment.model.trust import LOWEST_TRUST
from rulesight.viewer.checking import Checking
from rulesight.viewer.controls import UprightScroller, side_by_side
from rulesight.viewer.form import Form
from rulesight.viewer.jobs import Jobs
from rulesight.viewer.layers import (
    FOUND,
    Found,
    as_result,
    corrections_in,
    field_of,
    is_untouched,
    labels_of,
    labels_over,
    pixels_of,
    reading_of,
    show_only,
)


class FindObjects(QWidget):
    def __init__(self, napari_viewer: napari.Viewer) -> None:
        super().__init__()
        self.viewer, self.model, self._suggested = napari_viewer, None, ""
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
        napari_viewer.layers.selection.events.active.connect(self._forget_tick)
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
        reading, description = reading_of(image), self.form.description()
        model = self.model if self.use_model.isChecked() else None

        def work() -> Any:
            pixels = pixels_of(image)
            result = model.predict(pixels, **reading) if model else rulesight.find(pixels, **description, **reading)
            return _measured(result)

        self.jobs.call(work, lambda result: self._show(image, reading, result, "objects"))

    def _show(self, image: Image, reading: dict[str, Any], result: Any, title: str) -> None:
        """Earlier results of the image are replaced, or hidden if they hold corrections or are the `before`."""
        if image not in self.viewer.layers:
            return
        before = labels_of(self.viewer, image)
        data, options, kind = labels_over(image, reading["axes"], reading["channel"] or 1, result.labels, result.table)
        options["metadata"] = {FOUND: Found(field_of(image).key, data.copy())}
        added = self.viewer.add_layer(Layer.create(data, options, kind))
        for layer in before:
            if title == "objects" and is_untouched(layer):
                self.viewer.layers.remove(layer)
            else:
                layer.visible = False
        added.name = f"{image.name} {title}"
        show_only(self.viewer, image)
        doubt = ", so look at them with care" * (result.trust < LOWEST_TRUST)
        trust = "The image looks blank." if result.blank else f"The trust is {result.trust:.2f} of 1{doubt}."
        self.jobs.log.appendPlainText(f"Objects found: {result.count:,}. {trust}")

    def _forget_tick(self) -> None:
        self.all_right.setChecked(False)

    def _examples(self, image: Image) -> list[tuple[Image, Any]]:
        """Give images and their labels. Corrections add up over rounds, and over the images that are read alike."""
        if self.all_right.isChecked():
            own, active = labels_of(self.viewer, image), self.viewer.layers.selection.active
            layer = active if active in own else own[-1]
            return [(image, as_result(layer, layer.data))]
        topmost = {field_of(each).key: each for each in self.viewer.layers if isinstance(each, Image)}
        alike = [each for each in topmost.values() if reading_of(each) == reading_of(image)]
        return [(each, corrections_in(own)) for each in alike if (own := labels_of(self.viewer, each))]

    def _learn(self) -> None:
        if (image := self.form.image) is None or not labels_of(self.viewer, image):
            show_error("Press Find first, and then correct some of its objects with the brush.")
            return
        is_complete, description, reading = self.all_right.isChecked(), self.form.description(), reading_of(image)
        if not (examples := [(pixels_of(each), labels) for each, labels in self._examples(image) if labels.any()]):
            advice = " If you only erased some, tick that every object is right now." * (not is_complete)
            show_error(f"No object was added or changed.{advice}")
            return
        images, labels = map(list, zip(*examples, strict=True))

        def work() -> tuple[Any, Any]:
            model = rulesight.train(images, labels=labels, partial=not is_complete, **description, **reading)
            return model, _measured(model.predict(pixels_of(image), **reading))

        def learned(outcome: tuple[Any, Any]) -> None:
            self.model, after = outcome
            has_helped = ": kept." in self.jobs.log.toPlainText()
            self.use_model.setEnabled(True)
            self.use_model.setChecked(self.form.description() == description)
            self._show(image, reading, after, "after learning")
            self.jobs.log.appendPlainText(
                "Learning helped, so the model has changed."
                if has_helped
                else "Learning did not help, so the model keeps its weights. Correct more objects, and try again."
            )

        self.jobs.call(work, learned)

    def _choose_folder(self) -> None:
        self.folder.setText(QFileDialog.getExistingDirectory(self, "A folder of images") or self.folder.text())

    def _suggest_folder(self) -> None:
        if (image := self.form.image) is not None and self.folder.text() in ("", self._suggested):
            path = file.path if (file := field_of(image).file) else image.source.path
            self._suggested = str(Path(path).parent) if path else ""
            self.folder.setText(self._suggested)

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


def _measured(result: Any) -> Any:
    _ = result.table  # It is computed on first use, which should not be in the window's thread.
    return result
