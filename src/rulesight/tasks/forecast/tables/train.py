"""Training on tables of tracks."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import numpy as np
import torch

from rulesight.errors import InputError
from rulesight.io.photos import digest_files
from rulesight.runs.folder import RunFolder
from rulesight.tasks.batch import Outcome, counted, spread_indices
from rulesight.tasks.forecast.baselines import TUNING_WINDOWS, Baselines
from rulesight.tasks.forecast.config import DEBUG_STEPS, ForecastConfig
from rulesight.tasks.forecast.scoring import write_validation
from rulesight.tasks.forecast.tables.learner import WinnerTakesAll, calibrate, varied
from rulesight.tasks.forecast.tables.model import model_for
from rulesight.tasks.forecast.tables.predictor import TablePredictor
from rulesight.tasks.forecast.tables.reader import read_tracks
from rulesight.tasks.forecast.tables.windows import Rows, Timeline, Windows
from rulesight.training import Engine, Stage

_HELD_OUT_SHARE = 0.1
_MOST_WINDOWS, _MOST_HELD_OUT = 300_000, 4000

Selection = list[tuple[Timeline, Rows]]


def train_on_tables(config: ForecastConfig, paths: Sequence[Path], val: Sequence[Path], engine: Engine) -> None:
    (history, future, _), settings = config.sizes, config.tracks
    with engine.status("Reading tracks"):
        chosen = _read(paths, config, engine)
        chosen, held_out = (chosen, _read(val, config, engine)) if val else _split(chosen, config)
    chosen, held_out = _at_most(chosen, _MOST_WINDOWS), _at_most(_fullest(held_out, history, future), _MOST_HELD_OUT)

    torch.manual_seed(engine.seed_for("model"))
    model = model_for(config, RunFolder(config.init).read_weights() if config.init else None)
    model.unit.fill_(_usual_step(chosen))
    engine.load_init(model)
    model.temperature.fill_(1)
    engine.start(config, digest_files([*paths, *val]))

    def windows_of(selection: Selection) -> Windows:
        sizes = history, future, settings.neighbours, model.unit.item(), settings.precedents
        return Windows.join([timeline.windows(rows, *sizes) for timeline, rows in selection])

    windows, spared = windows_of(chosen), windows_of(held_out)
    # A crowded file must not drown out the others.
    odds = np.concatenate([np.full(len(rows), len(rows) ** -0.5) for _, rows in chosen]).cumsum()
    stage = Stage("tracks", DEBUG_STEPS, 10) if config.debug else Stage("tracks", settings.steps, 250)
    result = engine.fit(
        stage,
        WinnerTakesAll(model, settings.rate, spared),
        lambda rng: varied(windows.pick(np.searchsorted(odds, odds[-1] * rng.random(settings.batch))), rng),
    )
    model.load_state_dict(result.weights)
    calibrate(model, spared)
    baselines = _baselines(chosen, config)
    engine.save_model(model.state_dict() | baselines.weights())
    if engine.processes.is_main:
        predictor = TablePredictor(model.eval(), baselines, config, engine.folder)
        cases = chain.from_iterable(predictor.cases_at(*each) for each in held_out)
        write_validation(predictor, cases, chose_weights=True)


def _baselines(selection: Selection, config: ForecastConfig) -> Baselines:
    """Tune them on the windows that teach the model, with each file weighed as it is there."""
    history, future, modes = config.sizes
    selection = _at_most(_fullest(selection, history, future), TUNING_WINDOWS, power=0.5)
    past = np.concatenate([timeline.past(rows, history) for timeline, rows in selection])
    truth = np.concatenate([timeline.truth(rows, future) for timeline, rows in selection])
    return Baselines.tuned(past, truth, modes, "distance", config.tracks.precedents)


def _read(paths: Sequence[Path], config: ForecastConfig, engine: Engine) -> Selection:
    """Give each table's rows that have a known future step."""
    outcome, future = Outcome(), config.sizes[1]

    def usable(path: Path) -> tuple[Timeline, Rows]:
        timeline = Timeline(read_tracks(path, config, lambda text: engine.note(f"Warning: {text}")))
        rows = timeline.rows_with(0, 1)
        rows = rows[spread_indices(len(rows), _MOST_WINDOWS)]
        if not len(rows := rows[np.isfinite(timeline.truth(rows, future)).any((1, 2))]):
            raise InputError(f"{path} has no track with two rows a few steps apart. Check --columns and --frame-step.")
        engine.note(
            f"{path}: {counted(len(timeline.table.ids), 'track')}, frames per step: {timeline.table.frame_step:g}"
        )
        return timeline, rows

    selection = [each for _, each in outcome.each(paths, usable)]
    outcome.tell(engine)
    if not any(len(timeline.rows_with(0, future)) for timeline, _ in selection):
        raise InputError(
            f"No track in {paths[0]}{' or the others' * (len(paths) > 1)} lasts {future + 1} steps. Lower --future."
        )
    return selection


def _split(selection: Selection, config: ForecastConfig) -> tuple[Selection, Selection]:
    """Hold out whole tracks. A single track has to serve for both."""
    rng, kept = np.random.default_rng(config.seed), []
    spared: list[tuple[Timeline, Rows]] = []
    for timeline, rows in selection:
        tracks = timeline.table.tracks[rows]
        unique = rng.permutation(np.unique(tracks))
        count = max(round(_HELD_OUT_SHARE * len(unique)), int(not spared))
        if len(held := rows[is_held := np.isin(tracks, unique[:count])]):
            spared.append((timeline, held))
        if not is_held.all():
            kept.append((timeline, rows[~is_held]))
    return kept or spared, spared


def _fullest(selection: Selection, history: int, future: int) -> Selection:
    """Keep the full windows, if there are any."""
    full = [(timeline, np.intersect1d(rows, timeline.rows_with(history - 1, future))) for timeline, rows in selection]
    return [each for each in full if len(each[1])] or selection


def _at_most(selection: Selection, count: int, power: float = 1) -> Selection:
    """Share `count` rows among the tables, by a power of their sizes."""
    share = count / sum(len(rows) ** power for _, rows in selection)
    return [
        (timeline, rows[spread_indices(len(rows), max(int(share * len(rows) ** power), 1))])
        for timeline, rows in selection
    ]


def _usual_step(selection: Selection) -> float:
    """The upper quartile of the steps that move at all, which neither standing agents nor wrong links disturb."""
    lengths = np.concatenate([np.hypot(*timeline.last_steps.T) for timeline, _ in selection])
    return float(np.quantile(lengths[lengths > 0], 0.75)) if (lengths > 0).any() else 1.0
