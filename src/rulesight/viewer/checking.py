"""The panel that colours the selected objects by a column, and steps through the least trusted ones."""

import napari
import numpy as np
import pandas as pd
from napari.layers import Labels
from napari.utils.colormaps import label_colormap
from qtpy.QtWidgets import QComboBox, QFormLayout, QLabel, QPushButton, QWidget

from rulesight.viewer.controls import side_by_side
from rulesight.viewer.layers import centre_of, colours_by, look_at, measured_columns


class Checking(QWidget):
    def __init__(self, viewer: napari.Viewer) -> None:
        super().__init__()
        self.viewer, self.layer, self._rank = viewer, None, -1
        self.column, self.legend = QComboBox(), QLabel()
        self.previous, self.next = QPushButton("Previous"), QPushButton("Next")
        self.legend.setWordWrap(True)
        layout = QFormLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addRow("Colour by", self.column)
        layout.addRow("Least trusted", side_by_side(self.previous, self.next))
        layout.addRow(self.legend)
        self.column.textActivated.connect(self._colour)
        self.previous.clicked.connect(lambda: self._step(-1))
        self.next.clicked.connect(lambda: self._step(1))
        viewer.layers.selection.events.active.connect(self._follow_selection)
        self._follow_selection()

    def _follow_selection(self) -> None:
        active = self.viewer.layers.selection.active
        has_objects = isinstance(active, Labels) and {"index", "x_px"} <= set(active.features) and len(active.features)
        self.layer, self._rank = active if has_objects else None, -1
        # Corrections take rows away, which would shift the ranks.
        self._table = active.features if has_objects else pd.DataFrame()
        self.column.clear()
        self.column.addItems(["object", *(measured_columns(active) if has_objects else [])])
        self.legend.clear()
        self.setEnabled(bool(has_objects))
        for button in self.previous, self.next:
            button.setEnabled(bool(has_objects) and "confidence" in active.features)

    def _colour(self, column: str) -> None:
        assert self.layer is not None
        if column == "object":
            self.layer.colormap = label_colormap()
            self.legend.clear()
        else:
            self.layer.colormap, low, high = colours_by(self.layer, column)
            self.legend.setText(f"Dark blue is {low:.3g} or less, and yellow is {high:.3g} or more.")

    def _step(self, step: int) -> None:
        assert self.layer is not None
        ranked = self._table.sort_values("confidence", kind="stable")
        left = np.flatnonzero(np.isin(ranked["index"], np.unique(self.layer.data)))  # Some may have been erased.
        ahead = left[(left - self._rank) * step > 0][::step]
        self._rank = int(ahead[0]) if len(ahead) else max(self._rank, 0)
        row = ranked.iloc[self._rank]
        look_at(self.viewer, self.layer, centre_of(self.layer, row), ranked["diameter_px"].median())
        self.layer.selected_label = int(row["index"])
        self.legend.setText(
            f"Object {row['index']}, in the middle, has a confidence of {row['confidence']:.2f}. "
            f"It is number {self._rank + 1:,} of {len(ranked):,}."
        )
