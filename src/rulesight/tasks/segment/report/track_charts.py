"""The report's charts of a time-lapse. They hold no text of the user's, and their size is bounded."""

import numpy as np
from matplotlib import colormaps
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from rulesight.io.report.charts import ACCENT, MUTED, new_chart
from rulesight.tasks.batch import spread_indices
from rulesight.tasks.segment.tracks.lineage import Lineage

MOST_TRACKS = 400
_MOST_POINTS, _MOST_COUNTS = 40, 300


def tracks_chart(lineage: Lineage) -> Figure:
    """Draw the longest tracks from above. A family shares a colour, and daughters start at their mother's end."""
    steps, unit = (lineage.source.pixel_size or (1, 1))[::-1][:2], "µm" if lineage.source.pixel_size else "pixels"
    places, parents = lineage.table[["x_px", "y_px"]].to_numpy() * steps, lineage.parents
    lengths = np.bincount(lineage.tracks)
    rows = np.split(np.argsort(lineage.tracks, kind="stable"), np.cumsum(lengths)[:-1])
    founders = np.arange(len(parents))
    for track in np.flatnonzero(parents >= 0):
        founders[track] = founders[parents[track]]
    shown, lines = np.argsort(-lengths, kind="stable")[:MOST_TRACKS], []
    for track in shown:
        path = np.append(rows[parents[track]][-1], rows[track]) if parents[track] >= 0 else rows[track]
        lines.append(places[path[np.linspace(0, len(path) - 1, min(len(path), _MOST_POINTS)).astype(int)]])
    figure, (panel,) = new_chart(4.6, 4.2)
    colours = colormaps["tab10"](founders[shown] % 10)
    panel.add_collection(LineCollection(lines, colors=colours, linewidths=0.9))
    x, y = np.transpose([line[-1] for line in lines])
    panel.scatter(x, y, s=5, c=colours, linewidths=0)
    forks = places[[rows[mother][-1] for mother in np.unique(parents[shown]) if mother >= 0]]
    panel.plot(*forks.T, "o", color="black", markerfacecolor="none", markersize=4, markeredgewidth=0.7)
    width, height = np.multiply(lineage.source.shape[::-1][:2], steps)
    panel.set(xlim=(0, width), ylim=(height, 0), aspect="equal")
    panel.set_xlabel(f"x, {unit}", color=MUTED, fontsize=9)
    panel.set_ylabel(f"y, {unit}", color=MUTED, fontsize=9)
    return figure


def growth_chart(lineage: Lineage, unit: str, frame_time: float) -> Figure:
    """Plot the counts and their fit, with a frame lasting `frame_time` of the unit."""
    frames, (doubling, _, start) = np.flatnonzero(lineage.counts), lineage.growth
    ends, frames = frames[[0, -1]], frames[spread_indices(len(frames), _MOST_COUNTS)]
    figure, (panel,) = new_chart(4.2, 4.2)
    panel.semilogy(frames * frame_time, lineage.counts[frames], "o", color=ACCENT, markersize=3.5)
    if doubling and start:
        panel.plot(ends * frame_time, start * 2 ** (ends / doubling), color="black", linewidth=1)
    title = f"Doubling time {doubling * frame_time:.4g} {unit}" if doubling else "No growth"
    panel.set_title(title, loc="left", fontsize=10)
    low, high = lineage.counts[frames].min() / 1.5, lineage.counts.max() * 1.5
    panel.set_ylim(low, high)
    panel.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)) if high > 5 * low else MaxNLocator(5, integer=True))
    panel.yaxis.set_major_formatter("{x:,g}")
    panel.yaxis.set_minor_formatter(NullFormatter())
    panel.set_xlabel(f"Time, {unit}", color=MUTED, fontsize=9)
    panel.set_ylabel("Objects (log scale)", color=MUTED, fontsize=9)
    return figure
