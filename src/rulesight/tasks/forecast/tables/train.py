"""Training on tables of tracks. The winner takes all: each window teaches the mode that came nearest.

Winner takes all: each window teaches the mode that came nearest, and the odds learn which one that is.

The most confident mode also learns from every window, which draws it to the path with the least expected error.
"""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from rulesight.errors import InputError
from rulesight.io.photos import digest_files
from rulesight.metrics.trajectories import squared_errors
from rulesight.tasks.batch import Outcome, counted, spread_indices
from rulesight.tasks.forecast.baselines import TUNING_WINDOWS, Baselines
from rulesight.tasks.forecast.config import DEBUG_STEPS, ForecastConfig
from rulesight.tasks.forecast.scoring import write_validation
from rulesight.tasks.forecast.tables.model import LeadingModel, TrackModel
from rulesight.tasks.forecast.tables.predictor import TablePredictor
from rulesight.tasks.forecast.tables.reader import read_tracks
from rulesight.tasks.forecast.tables.windows import Rows, Timeline, Windows
from rulesight.training import Engine, Stage, Validation
from rulesight.training.supervised import Supervised

_LOG_SCALES = -0.4, 0.7
_SHORTENED_SHARE = _UNPRECEDENTED_SHARE = 0.1
_JITTERED_SHARE, _MOST_JITTER = 0.5, 0.1  # in usual steps
_FINAL, _FAVOURITE, _ODDS = 0.4, 0.15, 0.1  # weights in the loss
_HEAD_START = 0.15  # of the steps, in which the favourite learns alone


def mode_errors(futures: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
    """Give each mode's mean error over the known steps, and its error at the last of them: (B, K) each."""
    distances, is_known = (squared_errors(futures, truth) + 1e-8).sqrt(), truth[..., 0].isfinite()
    last = is_known.cumsum(1).argmax(1)[:, None, None].expand(-1, futures.shape[1], 1)
    return distances.sum(2) / is_known.sum(1, keepdim=True), distances.gather(2, last)[..., 0]


def varied(windows: Windows, rng: np.random.Generator) -> tuple[Windows, Tensor]:
    """Mirror and scale each window, and tell which are mirrored.

    Some histories are cut short, as at a track's start, and some lose their precedents, as at a recording's start.
    Some jitter, since one tracker smooths and the next does not.
    """
    count, history = windows.past.shape[:2]
    mirrors = np.stack([np.ones(count), rng.choice([-1, 1], count)], 1)
    scales = torch.from_numpy(mirrors * np.exp(rng.uniform(*_LOG_SCALES, (count, 1)))).float()[:, None]
    unseen = np.arange(history) < (rng.integers(history, size=count) * (rng.random(count) < _SHORTENED_SHARE))[:, None]
    levels = rng.uniform(0, _MOST_JITTER, count) * (rng.random(count) < _JITTERED_SHARE)

    def jitter(points: Tensor) -> Tensor:
        return torch.from_numpy((rng.normal(size=points.shape).T * levels).T).float()

    past = windows.past.masked_fill(torch.from_numpy(unseen)[..., None], torch.nan) * scales + jitter(windows.past)
    # A neighbour's place and step are each the difference of two positions.
    neighbours = windows.neighbours * scales[:, None] + 2**0.5 * jitter(windows.neighbours)
    precedents = windows.precedents * scales[:, None]
    precedents[:, :, :2] += 2**0.5 * jitter(precedents[:, :, :2])
    precedents[torch.from_numpy(rng.random(count) < _UNPRECEDENTED_SHARE)] = torch.nan
    present = past[:, -1:]
    return Windows(past - present, neighbours, precedents, windows.truth * scales - present), scales[:, 0, 1] < 0


class WinnerTakesAll(Supervised[tuple[Windows, Tensor]]):
    decay = 0.05

    def __init__(self, model: TrackModel, rate: float, held_out: Windows) -> None:
        super().__init__(model, rate)
        self.held_out = held_out

    def loss(self, network: nn.Module, batch: tuple[Windows, Tensor]) -> Tensor:
        *seen, truth, mirrored = (part.to(self.runtime.device) for part in (*batch[0], batch[1]))
        futures, logits = network(*seen, mirrored)
        mean, final = mode_errors(futures, truth)
        best, winners = mean.min(1)
        favourite = mean.gather(1, logits.argmax(1, keepdim=True))[:, 0]
        if self.runtime.step < int(_HEAD_START * self.runtime.steps):
            # Else another mode may take the likeliest path first, and the favourite would never get it back.
            return favourite.mean()
        # The last term keeps every mode alive.
        fit = best + _FINAL * final.amin(1) + _FAVOURITE * favourite + 0.01 * mean.mean(1)
        return fit.mean() + _ODDS * functional.cross_entropy(logits, winners)

    @torch.no_grad()
    def validate(self) -> Validation:
        *seen, truth = self.held_out.pick(slice(None), self.runtime.device)
        futures, logits = self.network(*seen)
        mean, final = mode_errors(futures, truth)
        surprise = functional.cross_entropy(logits, mean.argmin(1)).item()
        best, last = mean.amin(1).mean().item(), final.amin(1).mean().item()
        top = mean.gather(1, logits.argmax(1, keepdim=True)).mean().item()
        errors = {"ade_best_in_steps": best, "fde_best_in_steps": last, "ade_top_in_steps": top}
        loss = best + _FINAL * last + _FAVOURITE * top + _ODDS * surprise
        return Validation(-loss, errors | {"cross_entropy": surprise})


@torch.no_grad()
def calibrate(model: TrackModel, held_out: Windows) -> None:
    """Set the temperature at which the confidences best tell which mode will come nearest."""
    *seen, truth = held_out.pick(slice(None), model.temperature.device)
    futures, logits = model(*seen)
    winners = mode_errors(futures, truth)[0].argmin(1)
    model.temperature *= min(
        np.geomspace(0.5, 4, 31), key=lambda each: functional.cross_entropy(logits / each, winners).item()
    )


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
    model = LeadingModel(config)
    model.unit.fill_(_usual_step(chosen))
    engine.load_init(model, name="network")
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
