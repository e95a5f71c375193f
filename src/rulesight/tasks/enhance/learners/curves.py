"""The curves learn from losses that need no target image."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from rulesight.nn.resizing import panel, resized
from rulesight.tasks.enhance.config import CurveSettings
from rulesight.tasks.enhance.enhancers import CURVE_SHAPE, Curves
from rulesight.tasks.enhance.samples import Sample, Split
from rulesight.training import Engine, Stage, Validation
from rulesight.training.supervised import Supervised

# Training images are dimmed and brightened, to stand for night and for the results of earlier passes.
_LEAST_GAIN, _MOST_GAIN = 0.3, 12.0


def curve_losses(images: Tensor, results: Tensor, bends: Tensor, exposure: float) -> dict[str, Tensor]:
    """Give the weighted terms. A thumbnail's pixel is already a mean over several of the image's."""

    def steps(maps: Tensor) -> Tensor:
        return maps.diff(dim=2).square().mean() + maps.diff(dim=3).square().mean()

    # Exposure is judged on the whole image and colours are kept, as a segmenter needs the contrasts that it knows.
    tints = bends.unflatten(1, (-1, 3))
    return {
        "spatial": 2 * steps((results - images).mean(1, keepdim=True)),
        "exposure": 10 * (results.mean((1, 2, 3)) - exposure).square().mean(),
        "colour": 400 * (tints - tints.mean(2, keepdim=True)).square().mean(),
        "smoothness": 400 * bends.shape[1] * steps(bends),
    }


class CurveLearner(Supervised[Tensor]):
    decay, clip = 1e-4, 0.1

    def __init__(self, curves: Curves, settings: CurveSettings, held_out: Tensor) -> None:
        super().__init__(curves, settings.rate)
        self.exposure, self.held_out = settings.exposure, held_out

    def _losses(self, network: nn.Module, images: Tensor) -> tuple[dict[str, Tensor], Tensor]:
        images = images.to(self.runtime.device)
        results, bends = network(images, with_bends=True)
        return curve_losses(images, results, bends, self.exposure), results

    def loss(self, network: nn.Module, batch: Tensor) -> Tensor:
        losses, _ = self._losses(network, batch)
        self.scalars |= {name: loss.item() for name, loss in losses.items()}
        return torch.stack(list(losses.values())).sum()

    @torch.no_grad()
    def validate(self) -> Validation:
        losses, results = self._losses(self.network, self.held_out)
        pictures = {"before_and_after": panel([list(self.held_out[:6]), list(results[:6])])}
        return Validation(-sum(loss.item() for loss in losses.values()), pictures=pictures)


def varied(images: Tensor, count: int, rng: np.random.Generator) -> Tensor:
    chosen = images[rng.integers(len(images), size=count)]
    levels = rng.uniform(np.log(_LEAST_GAIN), np.log(_MOST_GAIN), (count, 1, 1, 1))
    gains = np.exp(levels + rng.normal(0, 0.05, (count, 3, 1, 1)))
    # Unlike a plain product, this never saturates.
    scaled = chosen * torch.from_numpy(gains).float()
    return (scaled / (1 - chosen + scaled)).flip([axis for axis in (2, 3) if rng.random() < 0.5])


def fit_curves(curves: Curves, dark: Split, settings: CurveSettings, engine: Engine) -> None:
    def small(samples: Sequence[Sample]) -> Tensor:
        return torch.cat([resized(sample.image(torch.device("cpu")), CURVE_SHAPE) for sample in samples])

    images, held_out = small(dark.train), varied(small(dark.held_out), 32, np.random.default_rng(0))
    stage = Stage("enhancer", settings.steps, validate_every=50)
    result = engine.fit(
        stage, CurveLearner(curves, settings, held_out), lambda rng: varied(images, settings.batch, rng)
    )
    curves.load_state_dict(result.weights)
