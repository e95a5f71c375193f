"""Scores beside those of simple forecasts, for `evaluate` and for the report of a training."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from copy import deepcopy
from pathlib import Path

from rulesight.atomic import write_atomically
from rulesight.errors import InputError
from rulesight.metrics.trajectories import MeanScores, sample_scores
from rulesight.runs.folder import REPORT, VALIDATION
from rulesight.tasks.batch import Outcome, Progress, Row, counted, text_table
from rulesight.tasks.forecast.baselines import Baselines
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
