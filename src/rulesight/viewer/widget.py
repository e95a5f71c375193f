"""The dock widget, which follows the analyst's way: find and check, teach, and run on a folder."""

import os
import re
import shlex
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import napari
from napari.layers import Image, Layer
from napari.utils.notifications import show_info
from qtpy.QtWidgets import (
    QCheckBox,
    QFileDialog,
    QLineEdit,
    QPlainTextEdit,
    QPushButton,
    QTabWidget,
    QVBoxLayout,
    QWidget,
)

import rulesight
from rulesight.errors import InputError
from rulesight.extras import require
from rulesight.tasks.batch import counted
from rulesight.tasks.segment.predictor import SegmentPredictor
from rulesight.tasks.segment.teaching.feedback import n_objects
from rulesight.viewer.checking import Checking
from rulesight.viewer.controls import UprightScroller, side_by_side
from rulesight.viewer.corrections import Corrections, Lesson, differing, feedback_in, learned_from
from rulesight.viewer.fields import (
    Finder,
    Search,
    attached_to,
    field_of,
    holds_nuclei_of,
    holds_objects,
    images_in,
    labels_of,
    move_with,
    reading_flags,
    search_of,
    show_only,
    with_nuclei,
)
from rulesight.viewer.form import Form
from rulesight.viewer.jobs import Jobs
from rulesight.viewer.layers import labels_data, placement
from rulesight.viewer.teaching import Teaching

_MODEL_FILES = "rulesight models (*.model);;All files (*)"
_NO_GAIN = "Learning did not help, so nothing has changed. Correct more objects, and try again."
_GAIN = re.compile(r"(?:teaching|marker): kept\. (.*)")


class FindObjects(QWidget):
    def __init__(self, napari_viewer: napari.Viewer) -> None:
        super().__init__()
        self.viewer, self._suggested = napari_viewer, ""
        self.model: Any = None
        self._loaded: Any = None  # the model from a file, from which Learn goes on
        self.form, self.checking, self.jobs = Form(napari_viewer), Checking(napari_viewer), Jobs()
        self.use_model, self.tabs = QCheckBox("Use the model"), QTabWidget()
        self.teaching = Teaching(napari_viewer, self.form, self.jobs, self._finder)
        self.find_button, self.learn_button = QPushButton("Find"), QPushButton("Learn")
        self.load_button, self.save_button = QPushButton("Load…"), QPushButton("Save…")
        self.run_button, self.browse = QPushButton("Run on folder"), QPushButton("Choose…")
        self.folder, self.command = QLineEdit(), QPlainTextEdit()
        self._lay_out()
        self._connect()
        self._take_model(None)
        for layer in napari_viewer.layers:
            self._watch(layer)
        self._suggest_folder()
        self._show_command()

    def _lay_out(self) -> None:
        self.use_model.setToolTip("Find and Run on folder then use the model that was learned or loaded.")
        self.folder.setPlaceholderText("A folder of images")
        self.command.setReadOnly(True)
        steps = {
            "1. Find": [self.form, self.find_button, self.checking],
            "2. Teach": [self.teaching, self.learn_button],
            "3. All images": [side_by_side(self.folder, self.browse), self.command, self.run_button],
        }
        for title, widgets in steps.items():
            column, scroller = QVBoxLayout(page := QWidget()), UprightScroller()
            column.setContentsMargins(4, 6, 4, 4)
            for widget in widgets:
                column.addWidget(widget)
            column.addStretch()
            scroller.setWidgetResizable(True)
            scroller.setWidget(page)
            self.tabs.addTab(scroller, title)
        layout = QVBoxLayout(self)
        layout.addWidget(self.tabs, 3)
        layout.addWidget(side_by_side(self.use_model, self.load_button, self.save_button))
        layout.addWidget(self.jobs, 2)

    def _connect(self) -> None:
        actions = {
            self.find_button: self._find,
            self.learn_button: self._learn,
            self.load_button: self._load,
            self.save_button: self._save,
            self.run_button: self._run_on_folder,
        }
        for button, action in actions.items():
            button.clicked.connect(partial(self._try, action))
        self.jobs.busy.connect(self._enable_buttons)
        self.browse.clicked.connect(self._choose_folder)
        self.form.described.connect(lambda: self.use_model.setChecked(False))
        self.form.changed.connect(self._suggest_folder)
        for signal in self.form.changed, self.folder.textChanged, self.use_model.toggled:
            signal.connect(self._show_command)
        self.viewer.layers.events.inserted.connect(self._watch_inserted)

    def _try(self, action: Callable[[], None], *_: Any) -> None:
        try:
            action()
        except rulesight.RulesightError as error:
            self.jobs.fail(str(error))

    def _enable_buttons(self) -> None:
        for button in self.find_button, self.learn_button, self.run_button, self.load_button:
            button.setEnabled(not self.jobs.is_busy)
        for button in self.use_model, self.save_button:
            button.setEnabled(self.model is not None)

    def _watch_inserted(self, event: Any) -> None:
        self._watch(event.value)

    def _watch(self, layer: Layer) -> None:
        if isinstance(layer, Image):
            for name in "scale", "translate", "rotate", "shear", "affine", "units":
                layer.events[name].connect(self._follow_image)
        elif holds_objects(layer):
            Corrections.of(layer)  # It must hear of the first stroke.
            layer.events.features.connect(self._follow_cells)
            for nuclei in self._nuclei_of(layer):
                nuclei.editable = False

    def _follow_image(self, event: Any) -> None:
        move_with(self.viewer, event.source)
        self._show_command()

    def _follow_cells(self, event: Any) -> None:
        for nuclei in self._nuclei_of(event.source):
            nuclei.refresh(extent=False)

    def _nuclei_of(self, cells: Layer) -> list[Layer]:
        return [each for each in self.viewer.layers if holds_nuclei_of(each, cells)]

    def _finder(self) -> Finder:
        return Finder(self.form.description(), self.model if self.use_model.isChecked() else None)

    def _image(self) -> Image:
        if self.form.image is None:
            raise InputError("Open an image first.")
        return self.form.image

    def _find(self) -> None:
        self.jobs.log.clear()
        self._find_in([search_of(self.viewer, self._image())], self._finder(), "objects")

    def _find_in(self, searches: Sequence[Search], finder: Finder, title: str) -> None:
        """Do one image after the other, and show each when it is done."""
        search, *others = searches

        def work() -> Any:
            result = finder(search.pixels(), search.reading)
            _ = result.table  # It is computed on first use, which should not be in the window's thread.
            return result

        def then(result: Any) -> None:
            if search.image in self.viewer.layers:
                self._show(search, finder, result, title)
            if others:
                self._find_in(others, finder, title)

        self.jobs.call(work, then)

    def _show(self, search: Search, finder: Finder, result: Any, title: str) -> None:
        """The user's corrections are laid over the new objects, and their own layers are hidden, never removed."""
        image, layout, (_, _, channel, _) = search.image, search.layout, search.stains
        labels, table, is_corrected = layout.arranged(result.labels), result.table, False
        frames, found = layout.frames(labels), result.labels.reshape(layout.frames_shape)
        for own in map(Corrections.of, labels_of(self.viewer, image, search.stains)):
            for t in own.times():
                own.lay_over(frames[t], t)
                table, is_corrected = (
                    table[(table["t"] != t) | ~table["label"].isin(differing(found[t], frames[t]))],
                    True,
                )
        objects = labels_data(labels, table, layout.axes, **placement(image, layout.axes, channel))
        in_nucleus = None if result.nuclei is None else layout.arranged(result.nuclei) > 0
        known = {"key": field_of(image).key, "channel": channel, "stains": search.stains, "finder": finder}
        with self._staying_with_the_chosen_image(image):
            self._put_away(image)
            for data, options, kind in with_nuclei(objects, image.name, in_nucleus, **known):
                self.viewer.add_layer(Layer.create(data, {"name": f"{image.name} {title}"} | options, kind))
        doubt = f", which is low. The likely cause is that {result.doubt}" if result.doubt else ""
        trust = "The image looks blank." if result.blank else f"The trust is {result.trust:.2f} of 1{doubt}."
        corrected = " Your corrections are laid over them." * is_corrected
        self.jobs.note(f"{image.name}: {counted(result.count, 'object')} found. {trust}{corrected}")

    def _put_away(self, image: Image) -> None:
        for layer in filter(holds_objects, attached_to(self.viewer, image)):
            for nuclei in self._nuclei_of(layer):
                self.viewer.layers.remove(nuclei)
            if not Corrections.of(layer).times():
                self.viewer.layers.remove(layer)
            else:
                layer.visible = False
                if layer.name in (f"{image.name} objects", f"{image.name} after learning"):
                    layer.name = f"{image.name} corrections"

    @contextmanager
    def _staying_with_the_chosen_image(self, changed: Image) -> Iterator[None]:
        """napari selects each layer that is added, and the form would follow it."""
        layers, chosen = self.viewer.layers, self._image()
        active = layers.selection.active
        with self.form.holding():
            yield
            if chosen is not changed:
                layers.selection.active = active if active in layers else chosen
        show_only(self.viewer, chosen)

    def _learn(self) -> None:
        self._image()
        searches, finder = self.form.searches_alike(), self._finder()
        lessons = [Lesson(each, *said) for each in searches for said in feedback_in(self.viewer, each).items()]
        if not lessons:
            raise InputError("There is nothing to learn from yet. Click on some objects, or choose a layer of dots.")
        # Each round starts afresh from all that was said, so that no mistake that has been mended lives on.
        start, notes = finder._replace(model=finder.model and self._loaded), list[str]()

        def work() -> Any:
            require("Learn", "train", "torch", "lightning_fabric")
            return learned_from(lessons, start)

        def learned(model: Any) -> None:
            kept = [found[1] for found in map(_GAIN.match, notes) if found]
            self.jobs.note(" ".join(["Learning helped.", *kept]) if kept else _NO_GAIN)
            for note in notes:
                if note.startswith("Warning"):
                    self.jobs.note(note)
            if kept:
                self._loaded = start.model
                self._take_model(model, is_used=self.form.description() == finder.description)
                for search in searches:
                    field_of(search.image).description = None  # That of opened results would now untick the model.
                self._find_in(searches, finder._replace(model=model), "after learning")

        self.jobs.log.setPlainText(_tally(lessons))
        taught = [each.image for each in searches]
        for image in (each for each in images_in(self.viewer) if each not in taught):
            if any(Corrections.of(each).times() for each in labels_of(self.viewer, image)):
                self.jobs.note(f"{image.name} is left out, as its axes, stains or pixel size differ.")
        self.jobs.call(work, learned, notes.append)

    def _take_model(self, model: Any, *, is_used: bool = False) -> None:
        self.model = model
        self.use_model.setChecked(is_used)
        self._enable_buttons()

    def _load(self) -> None:
        if not (path := QFileDialog.getOpenFileName(self, "Load a model", "", _MODEL_FILES)[0]):
            return

        def loaded(model: Any) -> None:
            if not isinstance(model, SegmentPredictor):
                self.jobs.fail(f"{path} is a model for another task. The panel takes those of `segment`.")
                return
            config, self._loaded = model.config, model
            for image in images_in(self.viewer):
                field_of(image).description = None
            self.form.describe({"diameter": config.diameter_px, "shape": config.shape, "objects": config.objects})
            self.form.choose_stains(config.channel, config.nuclei)
            self._take_model(model, is_used=True)
            stains = f" It reads the channel {config.channel}." if config.channel else ""
            stains += f" Its nuclear stain is {config.nuclei}." if config.nuclei else ""
            self.jobs.log.setPlainText(f"{Path(path).name} is loaded.{stains} Press Find to use it.")

        self.jobs.call(partial(rulesight.load, path), loaded)

    def _save(self) -> None:
        if path := QFileDialog.getSaveFileName(self, "Save the model", "objects.model", _MODEL_FILES)[0]:
            self.model.save(path)
            self.jobs.note(f"The model is saved as {path}.")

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
            raise InputError("Choose a folder of images first.")
        if (image := self.form.image) is not None and field_of(image).nuclei:
            flags = reading_flags(self.viewer, image)
            if not (flags["channel"] and flags["nuclei"]):
                raise InputError(
                    "Choose each stain's layer as the image, and give the number of its channel in the files."
                )
        self._show_command()
        words, out, model = self._batch()
        if self.model is not None and self.use_model.isChecked():
            self.model.save(model)
        self.jobs.command(words, lambda: show_info(f"The results are in {out}. Open its report.html in a browser."))


def _tally(lessons: Sequence[Lesson]) -> str:
    said = [each.said for each in lessons]
    counts = {
        "outline": sum(n_objects(each.labels) for each in said),
        "marked place": sum(len(each.dots) for each in said),
        "rejection": sum(n_objects(each.rejected) for each in said),
    }
    marks = ", ".join(counted(number, noun) for noun, number in counts.items() if number)
    return f"Learning from {counted(len(lessons), 'image')}: {marks}."
