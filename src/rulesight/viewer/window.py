"""`rulesight view`: napari with the widget, and with any images or results."""

from collections.abc import Sequence
from pathlib import Path

import napari
from napari.layers import Layer

from rulesight.viewer.reader import read_layers


def open_window(paths: Sequence[Path]) -> napari.Viewer:
    layers = read_layers(paths)  # A wrong path is refused before a window opens.
    viewer = napari.Viewer(title="rulesight")
    for data in layers:
        viewer.add_layer(Layer.create(*data))
    viewer.reset_view()
    viewer.window.add_plugin_dock_widget("rulesight", "Find objects")
    return viewer


def view(paths: Sequence[Path]) -> None:
    open_window(paths)
    napari.run()
