"""Scores beside constant velocity, for `evaluate` and for the report of a training."""

import json
from collections.abc import Iterable, Mapping
from copy import deepcopy
from pathlib import Path

from rulesight.atomic import write_atomically
from rulesight.errors import InputError
from rulesight.metrics.trajectories import MeanScores, constant_velocity, sample_scores
from rulesight.runs.folder import REPORT, VALIDATION, RunFolder
from rulesight.tasks.batch import Outcome, Progress, Row, counted, text_table
from rulesight.tasks.forecast.cases import Cases, Forecaster
from rulesight.tasks.forecast.config import EvaluateOptions
from rulesight.tasks.forecast.inputs import list_inputs
from rulesight.tasks.forecast.pictures import Gallery
from rulesight.tasks.report import Section, write_report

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
    def __init__(self) -> None:
        self.model, self.baseline = MeanScores(), MeanScores()

    def add(self, cases: Cases) -> None:
        self.model.add(sample_scores(cases.forecasts.futures, cases.forecasts.confidences, cases.truth))
        self.baseline.add(sample_scores(*constant_velocity(cases.past, cases.truth.shape[1]), cases.truth))

    def fill(self, outcome: Outcome) -> list[Row]:
        count, model, baseline = self.model.counts["nll"], self.model.means(), self.baseline.means()
        table = scores_table({"Model": model, "Constant velocity": baseline})
        outcome.scores = {"samples": count, "model": model, "constant_velocity": baseline}
        outcome.text = f"Scored {counted(count, 'sample')}.\n{text_table(table)}"
        return table


def evaluate(predictor: Forecaster, data: Path, options: EvaluateOptions, on_progress: Progress) -> Outcome:
    outcome, comparison = Outcome(), Comparison()

    def score(path: Path) -> Comparison:
        """A store that fails halfway adds nothing."""
        extended = deepcopy(comparison)
        for cases in predictor.cases(path, options, outcome.warnings.append):
            extended.add(cases)
        return extended

    for _, extended in outcome.each(list_inputs([data]), score, on_progress):
        comparison = extended
    outcome.require_some()
    if not comparison.model.counts["nll"]:
        raise InputError(f"{data} has no agent to score. Try another --chop, or 0 for all valid samples.")
    comparison.fill(outcome)
    return outcome


def write_validation(folder: RunFolder, batches: Iterable[Cases]) -> None:
    """Write a run's report.html and validation.json."""
    outcome, comparison, gallery = Outcome(), Comparison(), Gallery()
    for cases in batches:
        comparison.add(cases)
        gallery.add(cases)
    table = comparison.fill(outcome)
    samples = counted(outcome.scores["samples"], "held-out sample")
    text = f"On {samples}, which also chose the best weights. Errors are in the data's units."
    write_atomically(folder.path / VALIDATION, json.dumps(outcome.to_dict()).encode())
    write_report(folder.path / REPORT, TITLE, folder, outcome, [Section("Scores", text, table), gallery.section()])
