"""Training on Level 5 stores."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import torch

from rulesight.errors import InputError
from rulesight.io.photos import digest_files
from rulesight.tasks.batch import counted, spread, spread_indices
from rulesight.tasks.forecast.config import CHOP, DEBUG_STEPS, ForecastConfig
from rulesight.tasks.forecast.level5.learner import Likelihood
from rulesight.tasks.forecast.level5.loader import Batch, Choice, Sample, Samples, draw_batches, shuffled
from rulesight.tasks.forecast.level5.models import RasterModel
from rulesight.tasks.forecast.level5.predictor import RasterPredictor
from rulesight.tasks.forecast.level5.raster import Rasteriser
from rulesight.tasks.forecast.level5.roads import read_roads
from rulesight.tasks.forecast.level5.scene import Rows, Scene
from rulesight.tasks.forecast.level5.store import Store
from rulesight.tasks.forecast.scoring import write_validation
from rulesight.training import Engine, Stage

_DEBUG_SCENES, _VALIDATION_SCENES = 4, 64
_SAVE_EVERY = 100
_SCENES_IN_A_BATCH = 4
_HELD_OUT_EVERY = 6  # tracks


def split_rows(scene: Scene, *, held_out: bool) -> Rows:
    """Give the samples of every sixth track that has any, or those of the other tracks."""
    rows = scene.valid_rows
    ranks = np.unique(scene.tracks[rows], return_inverse=True)[1]
    return rows[(ranks % _HELD_OUT_EVERY == 1) == held_out]


def train_on_stores(config: ForecastConfig, paths: Sequence[Path], val: Sequence[Path], engine: Engine) -> None:
    settings, processes = config.raster, engine.processes
    stores, val_stores = list(map(Store, paths)), list(map(Store, val))
    rasteriser = Rasteriser(settings.size, settings.pixel, config.sizes[0], read_roads(config.map, config.meta))
    if config.map is None:
        engine.note("There is no --map, so the rasters show agents only.")
    choose: Choice = (lambda scene: scene.valid_rows) if val else partial(split_rows, held_out=False)
    samples = _find(stores, choose, _DEBUG_SCENES if config.debug else None, engine)
    choose = partial(Scene.scored_rows, frames=CHOP) if val else partial(split_rows, held_out=True)
    spared = _find(val_stores or stores, choose, _DEBUG_SCENES if config.debug else _VALIDATION_SCENES, engine)
    numbers = spread_indices(len(spared), settings.validation_samples)
    engine.note(f"{counted(len(samples), 'sample')} to learn from, and {len(numbers):,} to validate on.")

    torch.manual_seed(engine.seed_for("model"))
    with engine.status("Loading the model"):
        model = RasterModel.pretrained(config, rasteriser.shape[0])
        engine.load_init(model.head, "head")
        engine.load_init(model.backbone, "backbone")
        files = [file for path in (*paths, *val) for file in sorted(path.glob("*/.zarray" if config.debug else "*/*"))]
        engine.start(config, digest_files([config.map, *files]))

    def held_out() -> Iterator[Batch]:
        return draw_batches(
            map(spared.__getitem__, processes.share(numbers)), settings.batch, rasteriser, config.workers
        )

    def in_order() -> Iterator[Sample]:
        """Begin where the stage stands at its first batch, so that a resumed run sees the same samples."""
        for position in count(learner.runtime.step * per_step + processes.rank, processes.count):
            yield samples[shuffled(position, len(samples), config.seed, run)]

    learner, per_step = Likelihood(model, settings, held_out), settings.batch * processes.count
    run = max(settings.batch // _SCENES_IN_A_BATCH, 1) * processes.count
    epoch = -(-len(samples) // per_step)
    stage = Stage(
        "raster", *((DEBUG_STEPS, 10) if config.debug else (settings.epochs * epoch, min(epoch, _SAVE_EVERY)))
    )
    with closing(draw_batches(in_order(), settings.batch, rasteriser, config.workers)) as batches:
        model.load_state_dict(engine.fit(stage, learner, lambda _: next(batches)).weights)
    engine.save_model(model.weights())
    if processes.is_main:
        predictor = RasterPredictor(model.eval(), config, engine.folder)
        write_validation(
            engine.folder, predictor.cases_of(map(spared.__getitem__, numbers), rasteriser, config.workers)
        )


def _find(stores: Sequence[Store], choose: Choice, most_scenes: int | None, engine: Engine) -> Samples:
    scenes = [(store, index) for store in stores for index in range(len(store))]
    with engine.bar("Finding samples") as on_progress:
        samples = Samples(spread(scenes, most_scenes or len(scenes)), choose, on_progress)
    if not len(samples):
        raise InputError(f"{stores[0].path} has too few agents that are seen steadily for 12 frames. Give more scenes.")
    return samples
