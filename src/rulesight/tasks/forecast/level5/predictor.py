"""A run of a raster model, ready to forecast."""

import zipfile
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from rulesight.errors import ConfigError, InputError
from rulesight.metrics.trajectories import Floats
from rulesight.runs.folder import RunFolder
from rulesight.tasks.forecast.baselines import Baselines
from rulesight.tasks.forecast.cases import Cases, Forecasts, ranked, turned
from rulesight.tasks.forecast.config import EvaluateOptions, ForecastConfig, PredictOptions, Reading
from rulesight.tasks.forecast.level5.loader import Batch, Sample, draw_batches, paths_of
from rulesight.tasks.forecast.level5.models import RasterModel
from rulesight.tasks.forecast.level5.raster import Rasteriser
from rulesight.tasks.forecast.level5.roads import Roads, read_roads
from rulesight.tasks.forecast.level5.store import Rows, Scene, Store, is_store

_BATCH = 8


class RasterPredictor:
    """Forecasts the agents of Level 5 stores with the network of a run. Get one from `rulesight.load`."""

    def __init__(self, model: RasterModel, baselines: Baselines, config: ForecastConfig, folder: RunFolder) -> None:
        self.model, self.baselines, self.config, self.folder = model, baselines, config, folder
        self._roads = lru_cache(1)(read_roads)

    @torch.no_grad()
    def predict(self, rasters: NDArray[np.uint8], *, past: Floats | None = None) -> Forecasts:
        """Give futures in metres, with x forward and y to the left, for rasters (N, channels, size, size) in 8 bits.

        Args:
            past: Each agent's positions (N, history + 1, 2) in the same frame, so ending at 0, and NaN where unknown.
                Left out, they are read from the rasters, which is less exact.
        """
        shape = self.model.backbone.config.num_channels, *[self.config.raster.size] * 2
        if rasters.shape[1:] != shape or rasters.dtype != np.uint8:
            raise InputError(
                f"Give rasters of uint8 and shape (N, {str(shape)[1:]}, not {rasters.dtype} of {rasters.shape}."
            )
        settings, history = self.config.raster, self.config.sizes[0]
        if past is None:
            past = Rasteriser(settings.size, settings.pixel, history, Roads()).read_past(rasters)
        past = np.asarray(past, np.float64)
        if past.shape != (len(rasters), history + 1, 2) or past[:, -1].any():
            raise InputError(f"Give a past of shape ({len(rasters)}, {history + 1}, 2) in which each path ends at 0.")
        return Forecasts(*ranked(*self.model(torch.tensor(rasters, device=self.model.backbone.device), past)))

    def cases(
        self, path: Path, options: PredictOptions | EvaluateOptions, warn: Callable[[str], None]
    ) -> Iterator[Cases]:
        if not is_store(path):
            raise InputError(f"{path} is not a Level 5 store, which {self.folder.path} learned from. Give a store.")
        store, rasteriser = Store(path), self._rasteriser(options)
        mask = _read_mask(options.mask, store) if isinstance(options, PredictOptions) and options.mask else None

        def rows_of(scene: Scene) -> Rows:
            if isinstance(options, EvaluateOptions):
                return scene.scored_rows(options.chop) if options.chop else scene.valid_rows
            if mask is not None:
                return np.flatnonzero(mask[scene.first_row : scene.first_row + len(scene.agents)])
            return np.flatnonzero(scene.kept & (scene.frame_of == len(scene.frames) - 1))

        scenes = (Scene(store, index) for index in range(len(store)))
        return self.cases_of(
            ((scene, row) for scene in scenes for row in rows_of(scene).tolist()), rasteriser, options.workers
        )

    def cases_of(self, samples: Iterable[Sample], rasteriser: Rasteriser, workers: int) -> Iterator[Cases]:
        return (self._cases(batch, rasteriser) for batch in draw_batches(samples, _BATCH, rasteriser, workers))

    def _cases(self, batch: Batch, rasteriser: Rasteriser) -> Cases:
        (history, future, _), samples = self.config.sizes, batch.samples
        local = self.predict(batch.rasters, past=paths_of(samples, history, 0)[0])
        offsets = np.arange(-history, future + 1)
        paths = np.concatenate([scene.follow(np.array([row]), offsets)[0] for scene, row in samples])
        futures = (
            turned(local.futures, np.array([scene.yaws[row] for scene, row in samples])) + paths[:, history, None, None]
        )
        tracks = [int(scene.agents["track_id"][row]) for scene, row in samples]
        frames = [int(scene.frame_of[row]) for scene, row in samples]
        return Cases(
            Forecasts(futures, local.confidences, tracks, frames),
            past=paths[:, : history + 1],
            truth=paths[:, history + 1 :],
            sources=[scene.name for scene, _ in samples],
            timestamps=[int(scene.frames["timestamp"][scene.frame_of[row]]) for scene, row in samples],
            backdrop=lambda index: rasteriser.backdrop(*samples[index]),
        )

    def _rasteriser(self, options: Reading) -> Rasteriser:
        config = self.config
        if not options.map and config.map and not config.map.exists():
            raise ConfigError(f"{self.folder.path} learned with the map {config.map}, which is not there. Give --map.")
        roads = (
            self._roads(options.map, options.meta)
            if options.map
            else self._roads(config.map, options.meta or config.meta)
        )
        return Rasteriser(config.raster.size, config.raster.pixel, config.sizes[0], roads)


def _read_mask(path: Path, store: Store) -> NDArray[np.bool_]:
    try:
        with zipfile.ZipFile(path) as archive, archive.open("arr_0.npy") as file:
            if archive.getinfo("arr_0.npy").file_size > len(store.agents) + 2**12:
                raise ValueError
            mask = np.lib.format.read_array(file)
            if mask.shape != (len(store.agents),) or mask.dtype != bool:
                raise ValueError
            return mask
    except (OSError, KeyError, ValueError, MemoryError, zipfile.BadZipFile):
        raise InputError(
            f"{path} is no mask for {store.path}. Give an .npz whose arr_0 has {len(store.agents):,} booleans."
        ) from None
