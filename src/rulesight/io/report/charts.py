"""Charts by matplotlib, in the reports' style. Without pyplot, they need no display and leave no global state."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rulesight.io.report.plots import ACCENT, MUTED

__all__ = ["ACCENT", "MUTED", "new_chart"]


def new_chart(width: float, height: float, n_panels: int = 1) -> tuple[Figure, list[Axes]]:
    """Make a figure, with its size in inches, and a row of panels."""
    figure = Figure(figsize=(width, height), layout="constrained")
    panels = list(figure.subplots(1, n_panels, squeeze=False)[0])
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
        panel.spines[["left", "bottom"]].set_color(MUTED)
        panel.tick_params(colors=MUTED, labelsize=9)
    return figure, panels
