"""Charts in the style of the reports. They bypass pyplot, so they need no display and leave no global state."""

from collections.abc import Mapping, Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

ACCENT, MUTED = "#1673a8", "#5b6773"
CURVE_TITLES = {"val/score": "Validation score (higher is better)", "loss": "Training loss"}


def new_chart(width: float, height: float, n_panels: int = 1) -> tuple[Figure, list[Axes]]:
    """Make a figure, with its size in inches, and a row of panels."""
    figure = Figure(figsize=(width, height), layout="constrained")
    panels = list(figure.subplots(1, n_panels, squeeze=False)[0])
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
        panel.spines[["left", "bottom"]].set_color(MUTED)
        panel.tick_params(colors=MUTED, labelsize=9)
    return figure, panels


def learning_curves(curves: Mapping[str, Mapping[str, Sequence[tuple[int, float]]]]) -> dict[str, Figure]:
    """Plot the validation score and the loss of each stage that logged either."""
    figures = {}
    for stage, series in curves.items():
        if names := [name for name in CURVE_TITLES if series.get(name)]:
            figures[stage], panels = new_chart(3.3 * len(names), 2.3, len(names))
            for name, panel in zip(names, panels, strict=True):
                steps, values = zip(*series[name], strict=True)
                panel.plot(steps, values, color=ACCENT, marker="o" if len(steps) < 30 else "", markersize=3.5)
                panel.set_title(CURVE_TITLES[name], loc="left", fontsize=10)
                panel.set_xlabel("Step", color=MUTED, fontsize=9)
                panel.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    return figures
