"""The denoiser learns from bright images that are darkened with and without shot noise, and brightened again."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from rulesight.io.photos import Photo
from rulesight.metrics.quality import psnr
from rulesight.nn.resizing import panel
from rulesight.tasks.enhance.denoiser import Denoiser
from rulesight.tasks.enhance.exposure import STOP, exposed
from rulesight.tasks.enhance.samples import Sample, Split, random_window
from rulesight.tasks.enhance.simulation import DARKEST, retaken
from rulesight.training import Engine, Stage, Validation
from rulesight.training.supervised import Supervised

_SIDE, _BATCH, _RATE = 48, 8, 4e-3


class DenoiserLearner(Supervised[Tensor]):
    """A batch is (2, B, 3, Y, X): the noisy crops, and the clean ones."""

    def __init__(self, denoiser: Denoiser, held_out: Tensor) -> None:
        super().__init__(denoiser, _RATE)
        self.held_out = held_out

    def loss(self, network: nn.Module, batch: Tensor) -> Tensor:
        noisy, clean = batch.to(self.runtime.device)
        return 10 * functional.l1_loss(network(noisy), clean)

    @torch.no_grad()
    def validate(self) -> Validation:
        noisy, clean = self.held_out
        results = self.network(noisy.to(self.runtime.device)).cpu()
        pictures = {"before_and_after": panel([list(noisy[:6]), list(results[:6])])}
        return Validation(psnr(results.numpy(), clean.numpy()), pictures=pictures)


def _pairs(samples: Sequence[Sample], count: int, rng: np.random.Generator) -> Tensor:
    pairs = []
    for photo in (samples[index].photo for index in rng.integers(len(samples), size=count)):
        pixels = photo.pixels[random_window(photo.shape, _SIDE, rng)]
        padding = [(0, _SIDE - length) for length in pixels.shape[:2]]
        crop, stops = Photo(np.pad(pixels, [*padding, (0, 0)], "symmetric"), photo.white), rng.uniform(DARKEST, 0)
        dim = np.stack([retaken(crop, stops, rng).rgb(), retaken(crop, stops).rgb()])
        # The policy may stop short of the right exposure, or go past it.
        pairs.append(exposed(torch.from_numpy(dim), STOP ** (rng.normal(0.5, 0.7) - stops)))
    return torch.stack(pairs, 1)


def fit_denoiser(denoiser: Denoiser, bright: Split, steps: int, engine: Engine) -> None:
    learner = DenoiserLearner(denoiser, _pairs(bright.held_out, 64, np.random.default_rng(0)))
    stage = Stage("denoiser", steps, validate_every=200)
    denoiser.load_state_dict(engine.fit(stage, learner, lambda rng: _pairs(bright.train, _BATCH, rng)).weights)
