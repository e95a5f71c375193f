"""The fields in which the user picks an image and describes its objects."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import napari
from napari.layers import Image
from napari.utils.notifications import show_error
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QComboBox, QDoubleSpinBox, QFormLayout, QLineEdit, QPushButton, QSpinBox, QWidget

from rulesight.errors import InputError
from rulesight.io.images.lazy import channel_index
from rulesight.viewer.controls import side_by_side
from rulesight.viewer.fields import (
    Search,
    field_of,
    images_in,
    key_of,
    labels_of,
    reading_flags,
    search_of,
    show_only,
)
from rulesight.viewer.layers import drawn_diameters, pixels_of, placement

_LOOKS = {
    "let rulesight judge": None,
    "brighter than the ground": "bright",
    "darker than the ground": "dark",
    "tiled, parted by walls": "tiled",
    "of any brightness": "any",
}
_LEAST_SPREAD = 1.4  # of a drawn range, each way from its middle


def _n_channels(image: Image) -> int:
    lengths = dict(zip(field_of(image).axes, pixels_of(image).shape, strict=False))
    return lengths.get("C", lengths.get("S", 0))


class Form(QWidget):
    changed = Signal()
    described = Signal()  # what is said of the objects themselves has changed

    def __init__(self, viewer: napari.Viewer) -> None:
        super().__init__()
        self.viewer, self._is_held = viewer, False
        self.layer, self.axes, self.channel = QComboBox(), QLineEdit(), QSpinBox()
        self.smallest, self.largest, self.draw = QDoubleSpinBox(), QDoubleSpinBox(), QPushButton("Draw the sizes")
        self.nuclei, self.shape, self.look = QComboBox(), QComboBox(), QComboBox()
        for box in self.layer, self.nuclei:
            box.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.axes.setToolTip("A letter for each axis of the layer: T, Z, Y, X, C for channels, S for colours.")
        self.channel.setSpecialValueText("all")
        self.channel.setToolTip("The channel that shows the objects, counted from 1.")
        self.nuclei.setToolTip("With a nuclear stain, the objects are whole cells. Choose the cell stain above.")
        self.draw.setToolTip("Drag an ellipse over a small object, and another over a large one.")
        for box, value in (self.smallest, 15), (self.largest, 45):
            box.setRange(1, 9999)
            box.setDecimals(1)
            box.setValue(value)
        self.shape.addItems(["round", "rod", "convex", "any"])
        self.look.addItems(list(_LOOKS))
        layout = QFormLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setVerticalSpacing(4)
        layout.addRow("Image", self.layer)
        layout.addRow("Axes, channel", side_by_side(self.axes, self.channel))
        layout.addRow("Nuclear stain", self.nuclei)
        layout.addRow("Diameters, px", side_by_side(self.smallest, self.largest))
        layout.addRow("", self.draw)
        layout.addRow("Shape", self.shape)
        layout.addRow("Look", self.look)

        for signal in self.smallest.valueChanged, self.largest.valueChanged:
            signal.connect(self.described)
        for signal in self.shape.currentIndexChanged, self.look.currentIndexChanged:
            signal.connect(self.described)
        self.described.connect(self.changed)
        for signal in self.axes.textChanged, self.channel.valueChanged:
            signal.connect(self._remember)
        self.nuclei.activated.connect(self._choose_nuclei)
        self.layer.currentIndexChanged.connect(self._take_image)
        self.draw.clicked.connect(self._begin_drawing)
        for event in viewer.layers.events.inserted, viewer.layers.events.removed, viewer.layers.events.renamed:
            event.connect(self._list_images)
        viewer.layers.selection.events.active.connect(self._follow_selection)
        self._images: list[Image] = []
        self._stains: list[Any] = [0]  # what each entry of `nuclei` stands for
        self._list_images()

    @property
    def image(self) -> Image | None:
        return self._images[self.layer.currentIndex()] if self._images else None

    def description(self) -> dict[str, Any]:
        diameter = tuple(sorted([self.smallest.value(), self.largest.value()]))
        return {"diameter": diameter, "shape": self.shape.currentText(), "objects": _LOOKS[self.look.currentText()]}

    def describe(self, said: dict[str, Any]) -> None:
        self.smallest.setValue(said["diameter"][0])
        self.largest.setValue(said["diameter"][1])
        self.shape.setCurrentText(said["shape"])
        self.look.setCurrentIndex(list(_LOOKS.values()).index(said["objects"]))

    def choose_stains(self, channel: str | None, nuclei: str | None) -> None:
        """Take a model's channels, by name or number, for each image that has them."""
        for own, image in zip(map(field_of, self._images), self._images, strict=True):
            names, count = own.file.channel_names if own.file else (), _n_channels(image)
            with suppress(InputError):
                if count:
                    numbers = [1 + channel_index(names, count, each) if each else 0 for each in (channel, nuclei)]
                    own.channel, own.nuclei = numbers
        self._take_image()

    def searches_alike(self) -> list[Search]:
        """Give the chosen image first, and then the others that one model can serve."""
        searches = [search_of(self.viewer, chosen := self.image)]
        own, keys = field_of(chosen), {key_of(chosen)}
        for image in self._images:
            other = field_of(image)
            if other.channel is None and other.axes == own.axes:  # It has not been looked at yet.
                other.channel, other.nuclei = own.channel, own.nuclei if isinstance(own.nuclei, int) else 0
            # A layer that nobody has searched may be another stain of a field, unless it is a whole file.
            is_field = labels_of(self.viewer, image) or other.dots or (other.file and other.channel == own.channel)
            with suppress(InputError):
                search = search_of(self.viewer, image)
                if is_field and other.key not in keys and search.reading == searches[0].reading:
                    searches.append(search)
                    keys.add(other.key)
        return searches

    @contextmanager
    def holding(self) -> Iterator[None]:
        """Keep to the chosen image, whichever layers are selected meanwhile."""
        self._is_held = True
        try:
            yield
        finally:
            self._is_held = False

    def flags(self, *, with_description: bool) -> list[str]:
        """Spell the settings for the command line, less those that the files state."""
        settings = self.description() if with_description else {}
        settings |= {} if self.image is None else reading_flags(self.viewer, self.image)
        words = []
        for name, value in settings.items():
            values = [f"{each:g}" for each in value] if isinstance(value, tuple | list) else [str(value)]
            words += [f"--{name}", *values] * bool(value)
        return words

    def _list_images(self) -> None:
        before, self._images = self.image, images_in(self.viewer)
        self.layer.blockSignals(True)
        self.layer.clear()
        self.layer.addItems([each.name for each in self._images])
        self.layer.setCurrentIndex(self._images.index(before) if before in self._images else 0)
        self.layer.blockSignals(False)
        if self.image is not before:
            self._take_image()
        self._list_stains()

    def _list_stains(self) -> None:
        """Offer the image's own channels or, if it has none, the other layers with as many axes."""
        stains: dict[Any, str] = {0: "none"}
        if (image := self.image) is not None:
            own = field_of(image)
            names = dict(enumerate(own.file.channel_names if own.file else (), 1))
            for number in range(1, min(_n_channels(image), self.channel.maximum()) + 1):
                stains[number] = f"channel {number} {names.get(number, '')}".strip()
            for each in () if own.has_channels else self._images:
                if each is not image and len(pixels_of(each).shape) == image.ndim:
                    stains[field_of(each).name] = each.name
            stains.setdefault(own.nuclei, "one that is gone")
        self._stains = list(stains)
        self.nuclei.clear()
        self.nuclei.addItems(list(stains.values()))
        self.nuclei.setCurrentIndex(0 if image is None else self._stains.index(own.nuclei))

    def _choose_nuclei(self, index: int) -> None:
        if (image := self.image) is not None:
            field_of(image).nuclei = self._stains[index]
        self._remember()
        self.described.emit()

    def _follow_selection(self) -> None:
        if self._is_held:
            return
        self._list_images()  # A new layer is selected before we hear of it.
        active = self.viewer.layers.selection.active
        of_field = [each for each in self._images if key_of(active) and key_of(each) == key_of(active)]
        searched = [each for each in of_field if active in labels_of(self.viewer, each)]
        if owners := [active] if active in self._images else searched or of_field * (self.image not in of_field):
            self.layer.setCurrentIndex(self._images.index(owners[0]))

    def _take_image(self) -> None:
        if (image := self.image) is not None:
            own = field_of(image)
            usual = self.channel.value() if own.axes == self.axes.text() else int("C" in own.axes)
            nuclei = self._stains[max(self.nuclei.currentIndex(), 0)]
            if own.channel is None and own.axes == self.axes.text() and isinstance(nuclei, int):
                own.nuclei = nuclei
            axes, channel, said, own.description = own.axes, own.channel, own.description, None
            self.axes.setText(axes)
            self.channel.setValue(usual if channel is None else channel)
            self._remember()
            if said:
                self.describe(said)
            show_only(self.viewer, image)
        self.changed.emit()

    def _remember(self) -> None:
        if (image := self.image) is not None:
            own = field_of(image)
            own.axes, own.channel = self.axes.text().strip().upper(), self.channel.value()
            if own.channel and "C" in own.axes[: image.ndim - 2]:
                axis = own.axes.index("C") - image.ndim + self.viewer.dims.ndim
                self.viewer.dims.set_current_step(axis, own.channel - 1)
        self._list_stains()
        self.changed.emit()

    def _begin_drawing(self) -> None:
        if (image := self.image) is None:
            show_error("Open an image first.")
            return
        place = placement(image, "YX")
        shapes = self.viewer.add_shapes(name="sizes", face_color="transparent", edge_color="yellow", **place)
        shapes.mode = "add_ellipse"
        shapes.events.data.connect(self._take_sizes)

    def _take_sizes(self, event: Any) -> None:
        if sizes := drawn_diameters(event.source):
            middle = (min(sizes) * max(sizes)) ** 0.5
            self.smallest.setValue(min(*sizes, middle / _LEAST_SPREAD))
            self.largest.setValue(max(*sizes, middle * _LEAST_SPREAD))
