"""Small pieces of layout that the plugin's panels share."""

from qtpy.QtWidgets import QHBoxLayout, QWidget


def side_by_side(*widgets: QWidget) -> QWidget:
    layout = QHBoxLayout(row := QWidget())
    layout.setContentsMargins(0, 0, 0, 0)
    for widget in widgets:
        layout.addWidget(widget)
    return row
