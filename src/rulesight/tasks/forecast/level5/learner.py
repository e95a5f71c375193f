"""A raster model learns by the likelihood of the true future under its modes."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn

from rulesight.metrics.trajectories import mixture_nll
from rulesight.tasks.forecast.config import ForecastConfig
from rulesight.tasks.forecast.level5.loader import Batch, paths_of
from rulesight.tasks.forecast.level5.models import RasterModel
from rulesight.training import Validation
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
