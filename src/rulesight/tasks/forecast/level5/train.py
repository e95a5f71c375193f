"""Training on Level 5 stores. A raster model learns by the likelihood of the true future under its modes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from rulesight.errors import InputError
from rulesight.io.photos import digest_files
from rulesight.metrics.trajectories import mixture_nll
from rulesight.runs.folder import RunFolder
from rulesight.tasks.batch import counted, spread, spread_indices
from rulesight.tasks.forecast.baselines import TUNING_WINDOWS, Baselines
from rulesight.tasks.forecast.config import CHOP, DEBUG_STEPS, ForecastConfig
from rulesight.tasks.forecast.level5.loader import Batch, Choice, Sample, Samples, draw_batches, paths_of, shuffled
from rulesight.tasks.forecast.level5.models import RasterModel, stored_anchor
from rulesight.tasks.forecast.level5.predictor import RasterPredictor
from rulesight.tasks.forecast.level5.raster import Rasteriser
from rulesight.tasks.forecast.level5.roads import read_roads
from rulesight.tasks.forecast.level5.store import Rows, Scene, Store
from rulesight.tasks.forecast.scoring import write_validation
from rulesight.training import Engine, Stage, Validation
from rulesight.training.supervised import Supervised


class Likelihood(Supervised[Batch]):
    decay = 0.0

    def __init__(self, model: RasterModel, config: ForecastConfig, held_out: Callable[[], Iterator[Batch]]) -> None:
        """`held_out` gives this process's share."""
        super().__init__(model, config.raster.rate)
        self.config, self.held_out = config, held_out

    def current_rate(self) -> float:
        return self.rate * self.config.raster.decay**self.runtime.step

    def _nll(self, network: nn.Module, batch: Batch) -> Tensor:
        past, truth = paths_of(batch.samples, *self.config.sizes[:2])
        futures, logits = network(torch.from_numpy(batch.rasters).to(self.runtime.device), past)
        return mixture_nll(futures, logits.log_softmax(1), torch.from_numpy(truth).float().to(futures.device))

    def loss(self, network: nn.Module, batch: Batch) -> Tensor:
        return self._nll(network, batch).mean()

    @torch.no_grad()
    def validate(self) -> Validation:
        values = [value for batch in self.held_out() for value in self._nll(self.network, batch).tolist()]
        total, count = self.runtime.processes.total([sum(values), len(values)])
        return Validation(-total / count, {"nll": total / count, "samples": count})


_DEBUG_SCENES, _VALIDATION_SCENES = 4, 64
_SAVE_EVERY = 100
_SCENES_IN_A_BATCH = 4
# Of every six tracks, four teach, one chooses the best weights, and one is kept for the report.
_TEACHING, _CHOOSING, _REPORTED = (0, 2, 4, 5), (3,), (1,)


def split_rows(scene: Scene, places: Sequence[int]) -> Rows:
    """Number the tracks that have samples from 0 to 5, over and over, and give the samples of those at `places`."""
    rows = scene.valid_rows
    return rows[np.isin(np.unique(scene.tracks[rows], return_inverse=True)[1] % 6, places)]


def train_on_stores(config: ForecastConfig, paths: Sequence[Path], val: Sequence[Path], engine: Engine) -> None:
    settings, processes = config.raster, engine.processes
    stores, val_stores = list(map(Store, paths)), list(map(Store, val))
    rasteriser = Rasteriser(settings.size, settings.pixel, config.sizes[0], read_roads(config.map, config.meta))
    if config.map is None:
        engine.note("There is no --map, so the rasters show agents only.")
    few = _DEBUG_SCENES if config.debug else _VALIDATION_SCENES
    teaching: Choice = (lambda scene: scene.valid_rows) if val else partial(split_rows, places=_TEACHING)
    samples = _find(stores, teaching, _DEBUG_SCENES if config.debug else None, engine)
    if val:
        choosing = reported = _find(val_stores, partial(Scene.scored_rows, frames=CHOP), few, engine)
    else:
        reported = _find(stores, partial(split_rows, places=_REPORTED), few, engine)
        choosing = _find(stores, partial(split_rows, places=_CHOOSING), few, engine, otherwise=reported)
    numbers = spread_indices(len(choosing), settings.validation_samples)
    engine.note(f"{counted(len(samples), 'sample')} to learn from, and {len(numbers):,} to validate on.")
    history, future, modes = config.sizes
    tuning = _some(_find(stores, teaching, few, engine), TUNING_WINDOWS)
    baselines = Baselines.tuned(*paths_of(tuning, history, future), modes, "likelihood")

    torch.manual_seed(engine.seed_for("model"))
    with engine.status("Loading the model"):
        model = RasterModel.pretrained(config, rasteriser.shape[0])
        engine.load_init(model.head, "head")
        engine.load_init(model.backbone, "backbone")
        model.anchor = stored_anchor(RunFolder(config.init).read_weights()) if config.init else baselines.fan
        files = [file for path in (*paths, *val) for file in sorted(path.glob("*/.zarray" if config.debug else "*/*"))]
        engine.start(config, digest_files([config.map, *files]))

    def held_out() -> Iterator[Batch]:
        return draw_batches(
            map(choosing.__getitem__, processes.share(numbers)), settings.batch, rasteriser, config.workers
        )

    def in_order() -> Iterator[Sample]:
        """Begin where the stage stands at its first batch, so that a resumed run sees the same samples."""
        for position in count(learner.runtime.step * per_step + processes.rank, processes.count):
            yield samples[shuffled(position, len(samples), config.seed, run)]

    learner, per_step = Likelihood(model, config, held_out), settings.batch * processes.count
    run = max(settings.batch // _SCENES_IN_A_BATCH, 1) * processes.count
    epoch = -(-len(samples) // per_step)
    steps, every = (DEBUG_STEPS, 10) if config.debug else (settings.epochs * epoch, min(epoch, _SAVE_EVERY))
    stage = Stage("raster", steps, every, keep_start=True)
    with closing(draw_batches(in_order(), settings.batch, rasteriser, config.workers)) as batches:
        result = engine.fit(stage, learner, lambda _: next(batches))
    if not result.step:
        start = config.init or "the fan of constant-velocity guesses"
        engine.note(f"Training did not improve on {start}, so the run forecasts as that does. More scenes may help.")
    model.load_state_dict(result.weights)
    engine.save_model(model.weights() | baselines.weights())
    if processes.is_main:
        predictor = RasterPredictor(model.eval(), baselines, config, engine.folder)
        cases = predictor.cases_of(_some(reported, settings.validation_samples), rasteriser, config.workers)
        write_validation(predictor, cases, chose_weights=reported is choosing)


def _some(samples: Samples, most: int) -> Iterator[Sample]:
    return map(samples.__getitem__, spread_indices(len(samples), most))


def _find(
    stores: Sequence[Store], choose: Choice, most_scenes: int | None, engine: Engine, otherwise: Samples | None = None
) -> Samples:
    scenes = [(store, index) for store in stores for index in range(len(store))]
    with engine.bar("Finding samples") as on_progress:
        samples = Samples(spread(scenes, most_scenes or len(scenes)), choose, on_progress)
    if found := samples or otherwise:
        return found
    raise InputError(f"{stores[0].path} has too few agents that are seen steadily for 12 frames. Give more scenes.")
