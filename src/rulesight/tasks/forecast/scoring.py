"""Scores beside those of simple forecasts, and pictures of the futures, for `evaluate` and for the reports."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from rulesight.atomic import write_atomically
from rulesight.errors import InputError
from rulesight.io.report.plots import ACCENT, new_chart
from rulesight.metrics.trajectories import Floats, MeanScores, sample_scores
from rulesight.runs.folder import REPORT, VALIDATION
from rulesight.tasks.batch import Outcome, Progress, Row, counted, spread, text_table
from rulesight.tasks.forecast.baselines import Baselines
from rulesight.tasks.forecast.cases import Cases, Forecaster
from rulesight.tasks.forecast.config import EvaluateOptions
from rulesight.tasks.forecast.inputs import list_inputs
from rulesight.tasks.report import MOST_SHOWN, Section, write_report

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


TITLE = "Forecast report"
_NAMES = {
    "nll": "NLL",
    "rmse": "RMSE",
    "ade_best": "ADE, best mode",
    "fde_best": "FDE, best mode",
    "ade_top": "ADE, most confident mode",
    "fde_top": "FDE, most confident mode",
    "ade_mean": "ADE, mean of the modes",
    "fde_mean": "FDE, mean of the modes",
    "ade_best_known": "ADE, best mode, known steps only",
    "fde_best_known": "FDE, best mode, known steps only",
    "top_confidence": "Confidence of the most confident mode",
    "top_is_best": "Share in which that mode is the best",
}


def scores_table(columns: Mapping[str, Mapping[str, float]]) -> list[Row]:
    return [("Score", *columns), *((name, *(each[key] for each in columns.values())) for key, name in _NAMES.items())]


class Comparison:
    def __init__(self, baselines: Baselines) -> None:
        self.baselines, self.scores = baselines, defaultdict[str, MeanScores](MeanScores)

    def __len__(self) -> int:
        return self.scores["model"].counts["nll"]

    def add(self, cases: Cases) -> None:
        model = {"model": (cases.forecasts.futures, cases.forecasts.confidences)}
        for name, forecasts in (model | self.baselines(cases.past, cases.truth.shape[1], cases.precedents)).items():
            self.scores[name].add(sample_scores(*forecasts, cases.truth))

    def means(self) -> dict[str, dict[str, float]]:
        return {name: scores.means() for name, scores in self.scores.items()}

    def fill(self, outcome: Outcome) -> list[Row]:
        count, means, titles = len(self), self.means(), {"model": "Model"} | self.baselines.titles
        table = scores_table({titles[name]: scores for name, scores in means.items()})
        outcome.scores = {"samples": count, **means}
        outcome.text = f"Scored {counted(count, 'sample')}.\n{text_table(table)}"
        return table


def evaluate(predictor: Forecaster, data: Path, options: EvaluateOptions, on_progress: Progress) -> Outcome:
    outcome, comparison = Outcome(), Comparison(predictor.baselines)

    def score(path: Path) -> Comparison:
        """A store that fails halfway adds nothing."""
        extended = deepcopy(comparison)
        for cases in predictor.cases(path, options, outcome.warnings.append):
            extended.add(cases)
        return extended

    for _, extended in outcome.each(list_inputs([data]), score, on_progress):
        comparison = extended
    outcome.require_some()
    if not len(comparison):
        raise InputError(f"{data} has no agent to score. Try another --chop, or 0 for all valid samples.")
    comparison.fill(outcome)
    return outcome


def write_validation(predictor: Forecaster, batches: Iterable[Cases], *, chose_weights: bool) -> None:
    """Write a run's report.html and validation.json."""
    folder, outcome, comparison, gallery = predictor.folder, Outcome(), Comparison(predictor.baselines), Gallery()
    for cases in batches:
        comparison.add(cases)
        gallery.add(cases)
    table = comparison.fill(outcome)
    samples = counted(outcome.scores["samples"], "held-out sample")
    role = "also chose the best weights" if chose_weights else "had no part in choosing the weights"
    text = (
        f"On {samples}, which {role}. Errors are in the data's units. The fan and the tuned guess keep a constant "
        "velocity, with angles and speeds that suit the training data."
    )
    if "precedents" in comparison.scores:
        text += " The column Precedents copies earlier tracks through the same place, and adds a smaller fan."
    write_atomically(folder.path / VALIDATION, json.dumps(outcome.to_dict()).encode())
    write_report(folder.path / REPORT, TITLE, folder, outcome, [Section("Scores", text, table), gallery.section()])
