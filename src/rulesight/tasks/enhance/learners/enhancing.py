"""How the curves, the generator and the denoiser learn, none of them from pairs of dark and bright photographs.

The generator learns to pass its results off as bright images, after Jiang et al., "EnlightenGAN".
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from rulesight.io.photos import Photo
from rulesight.metrics.quality import psnr
from rulesight.nn.resizing import panel, resized
from rulesight.tasks.enhance.config import CurveSettings, GanSettings
from rulesight.tasks.enhance.enhancers import CURVE_SHAPE, STOP, Curves, Denoiser, exposed
from rulesight.tasks.enhance.samples import DARKEST, Sample, Split, close_up, random_window, retaken
from rulesight.tasks.enhance.segmenters import pixel_loss
from rulesight.training import Engine, Runtime, Stage, Validation
from rulesight.training.learner import MadeOfParts
from rulesight.training.optimisers import set_rate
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


_LEAST_SHARE = 0.7  # of an image's side, in a crop: exposure can only be judged on most of a scene
# Dark crops are dimmed and brightened, to stand for night and for the results of earlier passes.
_LEAST_NOISY_GAIN, _MOST_NOISY_GAIN = 0.15, 4.0
_EVENNESS = 3.0  # the weight of the gain maps' variance, without which they paint the bright scenes' layout

Segmenter = Callable[[Tensor], Tensor]


class Crops(NamedTuple):
    dark: Tensor
    bright: Tensor
    guide: Sample  # a whole dark image, as the segmenter needs its objects at their true size


def discriminator(width: int, halvings: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    widths = [3, *(width * 2**level for level in range(halvings + 1))]
    for level, pair in enumerate(pairwise(widths)):
        layers += [nn.Conv2d(*pair, 4, 2 if level < halvings else 1, 2), nn.LeakyReLU(0.2)]
    return nn.Sequential(*layers, nn.Conv2d(widths[-1], 1, 4, 1, 2))


def relativistic_loss(higher: Tensor, lower: Tensor) -> Tensor:
    """Least squares for rating one kind of image 1 above the mean of the other, and that kind level with the first."""
    return ((higher - lower.mean() - 1).square().mean() + (lower - higher.mean()).square().mean()) / 2


class AdversarialLearner(MadeOfParts):
    """One step updates the generator, then the global and the local discriminator.

    The paper also compares deep features, to keep the content. Gain maps keep it by construction.
    """

    def __init__(self, generator: nn.Module, segmenter: Segmenter, settings: GanSettings, held_out: Crops) -> None:
        self.generator, self.segmenter, self.settings, self.held_out = generator, segmenter, settings, held_out

    def setup(self, runtime: Runtime) -> None:
        def prepared(network: nn.Module) -> tuple[nn.Module, torch.optim.Adam]:
            return runtime.prepare(network, torch.optim.Adam(network.parameters(), self.settings.rate, (0.5, 0.999)))

        self.runtime, width = runtime, 2 * self.settings.width
        self.judges = nn.ModuleList([discriminator(width, 3), discriminator(width, 2)])
        self.generate, self.optimiser = prepared(self.generator)
        _, self.judges_optimiser = prepared(self.judges)

    def step(self, batch: Crops) -> dict[str, float]:
        runtime, settings = self.runtime, self.settings
        for optimiser in self.optimiser, self.judges_optimiser:
            set_rate(optimiser, settings.rate * min(1, 2 * (1 - runtime.step / runtime.steps)))
        dark, bright = batch.dark.to(runtime.device), batch.bright.to(runtime.device)
        windows = [random_window(dark.shape[2:], settings.crop // 3, runtime.rng) for _ in range(settings.patches)]

        def patches(images: Tensor) -> Tensor:
            return torch.cat([images[..., rows, columns] for rows, columns in windows])

        def verdicts(images: Tensor) -> tuple[Tensor, Tensor]:
            return self.judges[0](2 * images - 1), self.judges[1](2 * patches(images) - 1)

        fake, log_gains = self.generate(dark, with_gains=True)
        (real_whole, real_local), (fake_whole, fake_local) = verdicts(bright), verdicts(fake)
        fooling = relativistic_loss(fake_whole, real_whole.detach()) + (fake_local - 1).square().mean()
        unevenness = log_gains.var((2, 3)).mean()
        loss = fooling + _EVENNESS * unevenness
        if settings.guided:
            logits = self.segmenter(self.generate(batch.guide.image(runtime.device)))
            loss = loss + pixel_loss(logits, torch.from_numpy(batch.guide.mask)[None].to(runtime.device))
        runtime.update(loss, self.optimiser)

        fake_whole, fake_local = verdicts(fake.detach())
        telling = relativistic_loss(real_whole, fake_whole)
        telling = telling + ((real_local - 1).square().mean() + fake_local.square().mean()) / 2
        runtime.update(telling, self.judges_optimiser)
        return {"loss": loss.item(), "unevenness": unevenness.item(), "discriminator_loss": telling.item()}

    @torch.no_grad()
    def validate(self) -> Validation:
        """The losses move with the discriminators, so the score compares the histograms of the colours instead."""
        dark, bright, _ = self.held_out
        results = self.generator(dark.to(self.runtime.device)).cpu()
        first, second = (each.transpose(0, 1).flatten(1).sort().values for each in (results, bright))
        pictures = {"before_and_after": panel([list(dark[:6]), list(results[:6])])}
        return Validation(-(first - second).abs().mean().item(), pictures=pictures)

    def parts(self) -> Mapping[str, Any]:
        return {name: getattr(self, name) for name in ("generator", "judges", "optimiser", "judges_optimiser")}

    def export(self) -> dict[str, Tensor]:
        return self.generator.state_dict()


def _crops(samples: Sequence[Sample], side: int, count: int, rng: np.random.Generator) -> Tensor:
    chosen = (samples[index] for index in rng.integers(len(samples), size=count))
    return torch.cat([close_up(sample, (side, side), _LEAST_SHARE, rng)[0] for sample in chosen])


def fit_adversarially(
    generator: nn.Module, segmenter: Segmenter, dark: Split, bright: Split, settings: GanSettings, engine: Engine
) -> None:
    def draw(darks: Sequence[Sample], brights: Sequence[Sample], count: int, rng: np.random.Generator) -> Crops:
        gains = np.exp(rng.uniform(np.log(_LEAST_NOISY_GAIN), np.log(_MOST_NOISY_GAIN), (count, 1, 1, 1)))
        images = (_crops(darks, settings.crop, count, rng) * torch.from_numpy(gains).float()).clamp(max=1)
        return Crops(images, _crops(brights, settings.crop, count, rng), darks[int(rng.integers(len(darks)))])

    held_out = draw(dark.held_out, bright.held_out, 32, np.random.default_rng(0))
    result = engine.fit(
        Stage("enhancer", settings.steps, validate_every=50),
        AdversarialLearner(generator, segmenter, settings, held_out),
        lambda rng: draw(dark.train, bright.train, settings.batch, rng),
    )
    generator.load_state_dict(result.weights)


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
