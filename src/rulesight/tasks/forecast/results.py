"""What `predict` writes."""

from collections.abc import Sequence
from contextlib import ExitStack
from decimal import Decimal
from pathlib import Path

import numpy as np

from rulesight.errors import ConfigError
from rulesight.io.exchange.tables import Table, write_table
from rulesight.runs.folder import REPORT
from rulesight.runs.results import results_folder
from rulesight.tasks.batch import Outcome, Progress, counted
from rulesight.tasks.forecast.cases import Cases, Forecaster
from rulesight.tasks.forecast.config import PredictOptions
from rulesight.tasks.forecast.inputs import list_inputs
from rulesight.tasks.forecast.level5.competition import write_submission
from rulesight.tasks.forecast.scoring import TITLE, Gallery
from rulesight.tasks.report import write_report

_COLUMNS = "track", "frame", "mode", "confidence", "step", "x", "y"


def predict_files(
    predictor: Forecaster, inputs: Sequence[Path], out: Path, options: PredictOptions, on_progress: Progress
) -> Outcome:
    paths, outcome, gallery, count = list_inputs(inputs), Outcome(), Gallery(), 0
    (_, future, modes), reads_stores = predictor.config.sizes, predictor.config.model != "tracks"
    if options.mask and len(paths) > 1:
        raise ConfigError("A --mask belongs to one store. Predict each store alone.")
    with results_folder(out, options.overwrite, paths, lambda: outcome.n_done) as folder:
        with ExitStack() as stack:
            # Map coordinates need more digits than measurements do.
            table = stack.enter_context(write_table(folder.file("forecasts.csv"), _COLUMNS, digits=10))
            submit = (
                stack.enter_context(write_submission(folder.file("submission.csv"), modes, future))
                if reads_stores
                else None
            )

            def write(path: Path) -> None:
                nonlocal count
                for cases in predictor.cases(path, options, outcome.warnings.append):
                    _add_rows(table, cases, with_source=reads_stores or len(paths) > 1)
                    if submit:
                        forecasts = cases.forecasts
                        keys = list(zip(cases.timestamps, map(int, forecasts.tracks), strict=True))
                        submit(keys, forecasts.confidences, forecasts.futures - cases.past[:, -1, None, None])
                    gallery.add(cases)
                    count += len(cases)

            list(outcome.each(paths, write, on_progress))
        outcome.text = f"Forecast {counted(count, 'track')}."
        if options.report and outcome.n_done:
            write_report(folder.file(REPORT), TITLE, predictor.folder, outcome, [gallery.section()])
            outcome.report = out / REPORT
    return outcome


def _add_rows(table: Table, cases: Cases, with_source: bool) -> None:
    forecasts = cases.forecasts
    modes, steps = np.indices(forecasts.futures.shape[1:3]).reshape(2, -1)
    for index, (track, frame) in enumerate(zip(forecasts.tracks, forecasts.frames, strict=True)):
        x, y = forecasts.futures[index].reshape(-1, 2).T
        exact_frame = int(frame) if frame == int(frame) else Decimal(str(frame))
        values = track, exact_frame, modes, forecasts.confidences[index, modes], steps + 1, x, y
        source = {"source": cases.sources[index]} if with_source else {}
        table.add(dict(zip(_COLUMNS, values, strict=True)) | source, len(modes))
