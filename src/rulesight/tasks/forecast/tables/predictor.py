"""A run of the model `tracks`, ready to forecast."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from rulesight.errors import ConfigError, InputError
from rulesight.runs.folder import RunFolder
from rulesight.tasks.forecast.baselines import Baselines
from rulesight.tasks.forecast.cases import Cases, Forecasts, ranked
from rulesight.tasks.forecast.config import EvaluateOptions, ForecastConfig, PredictOptions, Reading
from rulesight.tasks.forecast.level5.store import is_store
from rulesight.tasks.forecast.tables.model import TrackModel
from rulesight.tasks.forecast.tables.reader import read_tracks, tracks_from_array
from rulesight.tasks.forecast.tables.windows import Rows, Timeline

_BATCH = 1024


class TablePredictor:
    """Continues tracks with the network of a run. Get one from `rulesight.load`."""

    def __init__(self, model: TrackModel, baselines: Baselines, config: ForecastConfig, folder: RunFolder) -> None:
        self.model, self.baselines, self.config, self.folder = model, baselines, config, folder

    def predict(self, rows: NDArray[Any], *, frame_step: float | None = None) -> Forecasts:
        """Continue each track from its last row.

        Args:
            rows: Numbers (N, 4): frame, track, x and y, in any order of rows.
            frame_step: The frames of one step. Left out, it is the run's, or else inferred.
        """
        timeline = Timeline(
            tracks_from_array(rows, Reading(frame_step=frame_step).frame_step or self.config.frame_step)
        )
        return self._forecast(timeline, timeline.last_rows).forecasts

    def cases(
        self, path: Path, options: PredictOptions | EvaluateOptions, warn: Callable[[str], None]
    ) -> Iterator[Cases]:
        """Forecast a file's tracks from their last rows, or, to evaluate, from every full window."""
        if is_store(path):
            raise InputError(f"{path} is a Level 5 store, but {self.folder.path} learned from tables. Give a table.")
        if options.map or getattr(options, "mask", None):
            raise ConfigError(f"{self.folder.path} learned from tables, which have no --map or --mask. Leave it out.")
        (history, future, _), timeline = self.config.sizes, Timeline(read_tracks(path, options, warn, self.config))
        rows = timeline.last_rows if isinstance(options, PredictOptions) else timeline.rows_with(history - 1, future)
        if not len(rows):
            raise InputError(f"{path} has no track of {history + future} steps to score. Give longer tracks.")
        return self.cases_at(timeline, rows)

    def cases_at(self, timeline: Timeline, rows: Rows) -> Iterator[Cases]:
        return (self._forecast(timeline, rows[start : start + _BATCH]) for start in range(0, len(rows), _BATCH))

    @torch.no_grad()
    def _forecast(self, timeline: Timeline, rows: Rows) -> Cases:
        (history, future, _), table, unit = self.config.sizes, timeline.table, self.model.unit.item()
        settings = self.config.tracks
        windows = timeline.windows(rows, history, future, settings.neighbours, unit, settings.precedents)
        futures, confidences = ranked(*self.model(*windows.pick(slice(None), self.model.temperature.device)[:3]))
        if not np.isfinite(futures).all():
            raise InputError(f"{table.name} has steps far longer than any in training. Use the same units.")
        futures = futures * unit + table.positions[rows, None, None]
        forecasts = Forecasts(
            futures, confidences, [table.ids[each] for each in table.tracks[rows]], table.stamps[rows].tolist()
        )
        past, truth = timeline.past(rows, history), timeline.truth(rows, future)
        return Cases(
            forecasts, past, truth, [table.name] * len(rows), precedents=windows.precedents.double().numpy() * unit
        )
