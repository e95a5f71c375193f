"""The fields in which the user picks an image and describes its objects."""

from typing import Any

import napari
from napari.layers import Image
from napari.utils.notifications import show_error
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QComboBox, QDoubleSpinBox, QFormLayout, QLineEdit, QPushButton, QSpinBox, QWidget

from rulesight.viewer.controls import side_by_side
from rulesight.viewer.layers import drawn_diameters, field_of, key_of, reading_flags, show_only

_LOOKS = {
    "let rulesight judge": None,
    "brighter than the ground": "bright",
    "darker than the ground": "dark",
    "tiled, parted by walls": "tiled",
    "of any brightness": "any",
}
_LEAST_SPREAD = 1.4  # of a drawn range, each way from its middle


class Form(QWidget):
    changed = Signal()
    described = Signal()  # what is said of the objects themselves has changed

    def __init__(self, viewer: napari.Viewer) -> None:
        super().__init__()
        self.viewer = viewer
        self.layer, self.axes, self.channel = QComboBox(), QLineEdit(), QSpinBox()
        self.smallest, self.largest, self.draw = QDoubleSpinBox(), QDoubleSpinBox(), QPushButton("Draw the sizes")
        self.shape, self.look = QComboBox(), QComboBox()
        self.layer.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.axes.setToolTip("A letter for each axis of the layer: T, Z, Y, X, C for channels, S for colours.")
        self.channel.setSpecialValueText("all")
        self.channel.setToolTip("The channel that shows the objects, counted from 1.")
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
        self.layer.currentIndexChanged.connect(self._take_image)
        self.draw.clicked.connect(self._begin_drawing)
        for event in viewer.layers.events.inserted, viewer.layers.events.removed, viewer.layers.events.renamed:
            event.connect(self._list_images)
        viewer.layers.selection.events.active.connect(self._follow_selection)
        self._images: list[Image] = []
        self._list_images()

    @property
    def image(self) -> Image | None:
        return self._images[self.layer.currentIndex()] if self._images else None

    def description(self) -> dict[str, Any]:
        diameter = tuple(sorted([self.smallest.value(), self.largest.value()]))
        return {"diameter": diameter, "shape": self.shape.currentText(), "objects": _LOOKS[self.look.currentText()]}

    def flags(self, *, with_description: bool) -> list[str]:
        """Spell the settings for the command line, less those that the files state."""
        settings = self.description() if with_description else {}
        settings |= {} if self.image is None else reading_flags(self.image)
        words = []
        for name, value in settings.items():
            values = [f"{each:g}" for each in value] if isinstance(value, tuple | list) else [str(value)]
            words += [f"--{name}", *values] * bool(value)
        return words

    def _list_images(self) -> None:
        before, self._images = self.image, [each for each in self.viewer.layers[::-1] if isinstance(each, Image)]
        self.layer.blockSignals(True)
        self.layer.clear()
        self.layer.addItems([each.name for each in self._images])
        self.layer.setCurrentIndex(self._images.index(before) if before in self._images else 0)
        self.layer.blockSignals(False)
        if self.image is not before:
            self._take_image()

    def _follow_selection(self) -> None:
        self._list_images()  # A new layer is selected before we hear of it.
        active = self.viewer.layers.selection.active
        owners = (
            [active] if active in self._images else [each for each in self._images if key_of(each) == key_of(active)]
        )
        if owners and (active in owners or key_of(active)):
            self.layer.setCurrentIndex(self._images.index(owners[0]))

    def _take_image(self) -> None:
        if (image := self.image) is not None:
            own = field_of(image)
            usual = self.channel.value() if own.axes == self.axes.text() else int("C" in own.axes)
            axes, channel, said, own.description = own.axes, own.channel, own.description, None
            self.axes.setText(axes)
            self.channel.setValue(usual if channel is None else channel)
            self._remember()
            if said:
                self.smallest.setValue(said["diameter"][0])
                self.largest.setValue(said["diameter"][1])
                self.shape.setCurrentText(said["shape"])
                self.look.setCurrentIndex(list(_LOOKS.values()).index(said["objects"]))
            show_only(self.viewer, image)
        self.changed.emit()

    def _remember(self) -> None:
        if (image := self.image) is not None:
            own = field_of(image)
            own.axes, own.channel = self.axes.text().strip().upper(), self.channel.value()
            if own.channel and "C" in own.axes[: image.ndim - 2]:
                axis = own.axes.index("C") - image.ndim + self.viewer.dims.ndim
                self.viewer.dims.set_current_step(axis, own.channel - 1)
        self.changed.emit()

    def _begin_drawing(self) -> None:
        if (image := self.image) is None:
            show_error("Open an image first.")
            return
        place = {name: getattr(image, name)[-2:] for name in ("scale", "translate", "units")}
        shapes = self.viewer.add_shapes(name="sizes", face_color="transparent", edge_color="yellow", **place)
        shapes.mode = "add_ellipse"
        shapes.events.data.connect(self._take_sizes)

    def _take_sizes(self, event: Any) -> None:
        if sizes := drawn_diameters(event.source):
            middle = (min(sizes) * max(sizes)) ** 0.5
            self.smallest.setValue(min(*sizes, middle / _LEAST_SPREAD))
            self.largest.setValue(max(*sizes, middle * _LEAST_SPREAD))
