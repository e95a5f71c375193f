"""Pictures of a past, its forecast futures and the truth."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from rulesight.io.report.charts import ACCENT, new_chart
from rulesight.metrics.trajectories import Floats
from rulesight.tasks.batch import spread
from rulesight.tasks.forecast.cases import Cases
from rulesight.tasks.report import MOST_SHOWN, Section

LEGEND = {"Past": "#1c2630", "Futures, bolder where more confident": ACCENT, "Truth, where known": "#e8590c"}
_PER_ROW = 4


class Gallery:
    """Keeps batches that are spread over a stream of unknown length, and draws a few cases of them."""

    def __init__(self) -> None:
        self._kept, self._seen, self._stride = list[Cases](), 0, 1

    def add(self, cases: Cases) -> None:
        if self._seen % self._stride == 0:
            self._kept.append(cases)
        if len(self._kept) > MOST_SHOWN:
            self._kept, self._stride = self._kept[::2], 2 * self._stride
        self._seen += 1

    def section(self) -> Section:
        places = [(cases, index) for cases in self._kept for index in range(len(cases))]
        drawn = [_picture(*place) for place in spread(places, MOST_SHOWN)]
        rows = [dict(drawn[start : start + _PER_ROW]) for start in range(0, len(drawn), _PER_ROW)]
        return Section("Forecasts", pictures=rows, legend=LEGEND)


def _picture(cases: Cases, index: int) -> tuple[str, Figure]:
    (figure, (panel,)), forecasts, matrix = new_chart(2.9, 2.9), cases.forecasts, np.eye(3)
    panel.set_aspect("equal", "datalim")
    if cases.backdrop is not None:
        picture, matrix = cases.backdrop(index)
        panel.imshow(picture)
        panel.set(autoscale_on=False, adjustable="box")
        panel.set_axis_off()

    def draw(path: Floats, colour: str, **style: Any) -> None:
        panel.plot(*(path @ matrix[:2, :2].T + matrix[:2, 2]).T, color=colour, **style)

    (past, future, truth), present, confidences = LEGEND.values(), cases.past[index, -1:], forecasts.confidences[index]
    for path, weight in zip(forecasts.futures[index][::-1], confidences[::-1] / confidences[0], strict=True):
        draw(np.vstack([present, path]), future, linewidth=0.6 + 1.6 * weight**2, alpha=0.2 + 0.8 * weight**2)
    draw(np.vstack([present, cases.truth[index]]), truth, linewidth=1, marker=".", markersize=3)
    draw(cases.past[index], past, linewidth=1, marker=".", markersize=4)
    source = cases.sources[index].replace("\\", "/").split("/")[-2 if cases.timestamps else -1 :]
    frame = str(forecasts.frames[index]).removesuffix(".0")
    return f"{'/'.join(source)}, track {forecasts.tracks[index]}, frame {frame}", figure
