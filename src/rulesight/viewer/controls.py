"""Small pieces of layout that the plugin's panels share."""

from qtpy.QtCore import QSize
from qtpy.QtWidgets import QHBoxLayout, QScrollArea, QWidget


class UprightScroller(QScrollArea):
    """Scrolls on a low screen, but is never narrower than what it holds."""

    def minimumSizeHint(self) -> QSize:
        width = self.widget().minimumSizeHint().width() + self.verticalScrollBar().sizeHint().width()
        return QSize(width + 2 * self.frameWidth(), super().minimumSizeHint().height())


def side_by_side(*widgets: QWidget) -> QWidget:
    layout = QHBoxLayout(row := QWidget())
    layout.setContentsMargins(0, 0, 0, 0)
    for widget in widgets:
        layout.addWidget(widget)
    return row
