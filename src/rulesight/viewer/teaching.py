"""The panel in which the user clicks on objects, answers the model's questions, and chooses a layer of dots."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import napari
import numpy as np
from napari.layers import Image, Points
from qtpy.QtCore import QEvent, Qt, QTimer
from qtpy.QtWidgets import QCheckBox, QComboBox, QLabel, QPushButton, QVBoxLayout, QWidget
from scipy import ndimage

from rulesight.errors import InputError
from rulesight.tasks.segment.teaching.clicks import Clicks, Question
from rulesight.viewer.controls import side_by_side
from rulesight.viewer.corrections import Corrections
from rulesight.viewer.fields import ATTACHED, Attached, Finder, field_of, images_in, labels_of, search_of
from rulesight.viewer.form import Form
from rulesight.viewer.jobs import Jobs
from rulesight.viewer.layers import Layout, look_at, placement

_MOST_SLIP = 4  # pixels on the screen, beyond which a click is a drag
_NO_DOTS, _NEW_DOTS = "no layer of dots", "a new layer of dots"
_FIND_FIRST = "Press Find first, so that there are objects to correct."
_HINT = "Choose a tool and click on the image, or have rulesight ask you."


class _Tool(NamedTuple):
    title: str
    hint: str
    done: str
    in_vain: str


_TOOLS = {
    "add": _Tool(
        "Add",
        "Click on an object that was missed, or whose outline is wrong.",
        "Added. If the outline is wrong, click on it again to try another.",
        "There is no other outline to try here. You can draw it with the brush.",
    ),
    "reject": _Tool("Reject", "Click on what is no object.", "Rejected.", "There is nothing to reject here."),
    "join": _Tool(
        "Join", "Click on the seam between two parts of one object.", "Joined.", "No two objects lie near that click."
    ),
    "split": _Tool(
        "Split", "Click on an outline that holds two objects.", "Split.", "There is no outline to split here."
    ),
    "confirm": _Tool("Right", "Click on an outline that is right.", "Noted as right.", "There is no outline here."),
}


class _Spot(NamedTuple):
    image: Image
    own: Corrections
    t: int


class Teaching(QWidget):
    def __init__(self, viewer: napari.Viewer, form: Form, jobs: Jobs, finder: Callable[[], Finder]) -> None:
        super().__init__()
        self.viewer, self.form, self.jobs, self._finder = viewer, form, jobs, finder
        self.tools = {name: QPushButton(tool.title, checkable=True) for name, tool in _TOOLS.items()}
        self.undo, self.ask = QPushButton("Undo"), QPushButton("Ask me")
        self.yes, self.no = QPushButton("Yes"), QPushButton("No object")
        self.status, self.dots = QLabel(_HINT), QComboBox()
        self.all_dots, self.all_right = QCheckBox("on every object"), QCheckBox("Every object shown is right now")
        self.tool: str | None = None
        self.question: tuple[_Spot, Question] | None = None
        self._waiting = list[tuple[Image, str, int, list[int]]]()  # clicks on time points that are not ready yet
        self._wants_question, self._points = False, list[Points]()
        self._rim: Any = None  # the layer of points that rings the question's outline
        self._soon = QTimer(self, singleShot=True, interval=0)  # One change of the layers comes as many events.
        self._lay_out()
        self._connect()
        self._withdraw()
        self._catch_up()

    def _lay_out(self) -> None:
        for name, button in self.tools.items():
            button.setToolTip(_TOOLS[name].hint)
        self.ask.setToolTip("Go to the object whose answer would teach most.")
        self.dots.setToolTip("A points layer with one dot in each object that you mean, in this image.")
        self.dots.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        for box in self.all_dots, self.all_right:
            box.setToolTip("With this, all else is taught as background. Without it, all else is unknown.")
        self.status.setWordWrap(True)
        self.status.setAlignment(Qt.AlignmentFlag.AlignTop)
        self.status.setMinimumHeight(3 * self.fontMetrics().lineSpacing())
        layout, (*mending, right) = QVBoxLayout(self), self.tools.values()
        layout.setContentsMargins(0, 0, 0, 0)
        for row in mending, (right, self.undo), [self.status], (self.ask, self.yes, self.no):
            layout.addWidget(side_by_side(*row))
        layout.addWidget(side_by_side(self.dots, self.all_dots))
        layout.addWidget(self.all_right)

    def _connect(self) -> None:
        for name, button in self.tools.items():
            button.clicked.connect(partial(self._toggle, name))
        self.undo.clicked.connect(self._undo)
        self.ask.clicked.connect(self._ask)
        self.yes.clicked.connect(lambda: self._answer(is_object=True))
        self.no.clicked.connect(lambda: self._answer(is_object=False))
        self.dots.activated.connect(self._choose_dots)
        self.all_dots.clicked.connect(self._tick_dots)
        self.all_right.clicked.connect(self._tick_right)
        self._soon.timeout.connect(self._catch_up)
        layers = self.viewer.layers
        events = layers.events.inserted, layers.events.removed, layers.events.renamed, layers.selection.events.active
        for event in self.form.changed, self.jobs.busy, self.viewer.dims.events.point, *events:
            event.connect(self._catch_up_soon)

    def hideEvent(self, event: QEvent) -> None:
        """No click may change an object while the tools are out of sight."""
        if not event.spontaneous():
            self._stop()

    def _spot(self, image: Image | None) -> _Spot | None:
        """Give the image's objects that are shown, or else its newest, and the time point that is shown."""
        if image is None or image not in self.viewer.layers or not (layers := labels_of(self.viewer, image)):
            return None
        layer = ([each for each in layers if each.visible] or layers)[-1]
        axes, index = Layout.of(layer).axes, layer.world_to_data(self.viewer.dims.point)
        own, t = Corrections.of(layer), round(index[axes.index("T")]) if "T" in axes else 0
        return _Spot(image, own, min(max(t, 0), len(own.frames) - 1))

    def _catch_up_soon(self, *_: Any) -> None:
        self._soon.start()

    def _catch_up(self) -> None:
        """Do what has waited for a time point to be ready, and show what is known of the chosen image."""
        self._show_marks()
        if self.question and self._spot(self.form.image) != self.question[0]:
            self._withdraw(_HINT)
        while self._waiting:
            image, tool, t, pixel = self._waiting[0]
            if (spot := self._spot(image)) is not None:
                if not self._is_ready(spot._replace(t=t)):
                    return
                self.status.setText(_TOOLS[tool].done if spot.own.click(tool, t, pixel) else _TOOLS[tool].in_vain)
            del self._waiting[0]
        spot = self._spot(self.form.image) if self.tool or self._wants_question else None
        if spot and self._is_ready(spot) and self._wants_question:
            self._pose(spot)

    def _is_ready(self, spot: _Spot) -> bool:
        """If not, make it so, as soon as no other work runs."""
        image, own, t = spot
        if t not in own.clicks and not self.jobs.is_busy:
            try:
                work = own.preparation(search_of(self.viewer, image), self._finder(), t)
            except InputError as error:
                self._give_up(str(error))
            else:
                self.jobs.aside("Getting ready for clicks", work, partial(self._take_clicks, spot), self._give_up)
        return t in own.clicks

    def _take_clicks(self, spot: _Spot, clicks: Clicks) -> None:
        spot.own.clicks[spot.t] = clicks
        self._catch_up()

    def _stop(self, text: str = _HINT) -> None:
        self._take_tool(None)
        self._withdraw(text)

    def _give_up(self, text: str) -> None:
        self._waiting.clear()
        self._stop(text)

    def _toggle(self, name: str, *_: Any) -> None:
        spot = self._spot(self.form.image)
        self._take_tool(name if spot and name != self.tool else None)
        if self.question is None:
            self.status.setText(_TOOLS[name].hint if self.tool else _HINT if spot else _FIND_FIRST)
        if spot and self.tool:
            spot.own.layer.visible, spot.own.layer.mode = True, "pan_zoom"
            self.viewer.layers.selection.active = spot.own.layer
            self._catch_up()

    def _take_tool(self, name: str | None) -> None:
        self.tool, callbacks = name, self.viewer.mouse_drag_callbacks
        for each, button in self.tools.items():
            button.setChecked(each == name)
        if self._on_mouse in callbacks:
            callbacks.remove(self._on_mouse)
        if name:
            callbacks.append(self._on_mouse)

    def _on_mouse(self, viewer: napari.Viewer, event: Any) -> Iterator[None]:
        """Dragging still moves the view, and napari's own tools still do their work."""
        start, position, active = np.array(event.pos), event.position, viewer.layers.selection.active
        if event.button != 1 or event.modifiers or (active is not None and active.mode != "pan_zoom"):
            return
        yield
        while np.abs(event.pos - start).max() <= _MOST_SLIP:
            if event.type != "mouse_move":
                self._click(position)
                return
            yield

    def _click(self, position: tuple[float, ...]) -> None:
        if self.tool is None or (spot := self._spot(self.form.image)) is None:
            self.status.setText(_FIND_FIRST)
        elif self.viewer.dims.ndisplay == 3:
            self.status.setText("A click has no depth in the 3D view. Switch to slices.")
        else:
            for t, *pixel in spot.own.layout.places([spot.own.layer.world_to_data(position)]).tolist():
                self._withdraw("Your click will show in a moment.")
                self._waiting.append((spot.image, self.tool, t, pixel))
            self._catch_up()

    def _undo(self) -> None:
        self._withdraw("Undone.")
        spots = [spot for image in images_in(self.viewer) if (spot := self._spot(image)) and spot.own.steps]
        if self._waiting:
            self._waiting.pop()
        elif spots:
            own = max(spots, key=lambda spot: spot.own.steps[-1].time).own
            self.viewer.layers.selection.active = own.layer
            own.undo()
        else:
            self.status.setText("There is nothing to undo.")

    def _ask(self) -> None:
        if self.question:
            clicks, place = self.question[1][:2]
            (passed := np.zeros(clicks.labels.shape, bool))[place] = True
            clicks.skip(passed)
        self._wants_question = self._spot(self.form.image) is not None
        self.status.setText("The question will come in a moment." if self._wants_question else _FIND_FIRST)
        self._catch_up()

    def _answer(self, *, is_object: bool) -> None:
        assert self.question is not None
        (_, own, t), question = self.question
        own.click(("confirm" if question.label else "add") if is_object else "reject", t, question.place)
        self._ask()

    def _pose(self, here: _Spot) -> None:
        """Choose among all the time points, of images that are read alike, that are ready for clicks."""
        spots = dict[Clicks, _Spot]()
        for search in self.form.searches_alike():
            if (spot := self._spot(search.image)) is None or not spot.own.clicks:
                continue
            spots |= {spot.own.synced(t): spot._replace(t=t) for t in spot.own.clicks}
            for earlier in map(Corrections.of, labels_of(self.viewer, search.image)):
                for t in spot.own.clicks.keys() & (earlier.complete if earlier is spot.own else earlier.times()):
                    spot.own.clicks[t].skip(earlier.settled(t))
        if not (questions := here.own.clicks[here.t].questions(1, list(spots))):
            self._withdraw("There is nothing left to ask here. Press Learn, or go to another image.")
            return
        (question,) = questions
        self._wants_question, self.question = False, (spot := spots[question.clicks], question)
        self._show_question(spot, question)

    def _show_question(self, spot: _Spot, question: Question) -> None:
        (image, own, t), (window, mask) = spot, question.outline
        mask, start = np.pad(mask, 1), [part.start - 1 for part in window]
        rim = np.argwhere(ndimage.binary_dilation(mask, axes=(-2, -1)) & ~mask) + start
        indices = own.layout.indices(np.insert(rim, 0, t, axis=1))
        if self._rim in self.viewer.layers and self._rim.metadata[ATTACHED].key == own.found.key:
            self._rim.data = indices
        else:
            self._remove_rim()
            self._rim = self._new_points(image, "question", data=indices, size=1.5, face_color="yellow", border_width=0)
        self.viewer.layers.selection.active = own.layer
        diameter = float(np.sqrt(np.prod((own.found.finder or self._finder()).description["diameter"])))
        look_at(self.viewer, own.layer, own.layout.indices([[t, *question.place]])[0], diameter)
        advice = " If its outline is wrong, mend it with Add, Join or Split." * bool(question.label)
        self._offer_answers(f"<b>{question.text}</b>{advice}")

    def _withdraw(self, text: str = _HINT) -> None:
        self.question, self._wants_question = None, False
        self._remove_rim()
        self._offer_answers(text)

    def _offer_answers(self, text: str) -> None:
        self.status.setText(text)
        self.ask.setText("Skip" if self.question else "Ask me")
        for button in self.yes, self.no:
            button.setEnabled(self.question is not None)

    def _remove_rim(self) -> None:
        rim, self._rim = self._rim, None
        if rim in self.viewer.layers:
            self.viewer.layers.remove(rim)

    def _new_points(self, image: Image, name: str, **options: Any) -> Points:
        own = field_of(image)
        axes = Layout.over(image, own.axes).axes
        options |= {"metadata": {ATTACHED: Attached(own.key, own.own_channel)}, "axis_labels": list(axes)}
        return self.viewer.add_points(name=name, ndim=len(axes), **placement(image, axes, own.own_channel), **options)

    def _show_marks(self) -> None:
        image, spot = self.form.image, self._spot(self.form.image)
        own = None if image is None else field_of(image)
        self._points = [each for each in self.viewer.layers if isinstance(each, Points) and each is not self._rim]
        self.dots.clear()
        self.dots.addItems([_NO_DOTS, _NEW_DOTS, *(each.name for each in self._points)])
        self.dots.setCurrentIndex(self._points.index(own.dots) + 2 if own and own.dots in self._points else 0)
        self.dots.setEnabled(own is not None)
        self.all_dots.setEnabled(self.dots.currentIndex() > 0)
        self.all_dots.setChecked(own is not None and own.has_all_dots)
        self.all_right.setEnabled(spot is not None)
        self.all_right.setChecked(spot is not None and spot.t in spot.own.complete)

    def _choose_dots(self, index: int) -> None:
        if (image := self.form.image) is None:
            return
        own = field_of(image)
        if index == 1:
            try:
                own.dots = self._new_points(image, f"{image.name} dots", size=self.form.smallest.value() / 3)
            except InputError as error:
                self._stop(str(error))
            else:
                own.dots.mode = "add"
                self._stop("Click once in each object that you mean.")
        else:
            own.dots = self._points[index - 2] if index else None
        self._show_marks()

    def _tick_dots(self, is_ticked: bool) -> None:
        field_of(self.form.image).has_all_dots = is_ticked

    def _tick_right(self, is_ticked: bool) -> None:
        if spot := self._spot(self.form.image):
            (spot.own.complete.add if is_ticked else spot.own.complete.discard)(spot.t)
