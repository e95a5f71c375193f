"""The generator learns to pass its results off as bright images, after Jiang et al., "EnlightenGAN"."""

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from rulesight.nn.resizing import panel
from rulesight.tasks.enhance.config import GanSettings
from rulesight.tasks.enhance.samples import Sample, Split, close_up, random_window
from rulesight.tasks.enhance.segmenters import pixel_loss
from rulesight.training import Engine, Runtime, Stage, Validation
from rulesight.training.learner import MadeOfParts
from rulesight.training.schedules import set_rate

_LEAST_SHARE = 0.7  # of an image's side, in a crop: exposure can only be judged on most of a scene
# Dark crops are dimmed and brightened, to stand for night and for the results of earlier passes.
_LEAST_GAIN, _MOST_GAIN = 0.15, 4.0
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
        gains = np.exp(rng.uniform(np.log(_LEAST_GAIN), np.log(_MOST_GAIN), (count, 1, 1, 1)))
        images = (_crops(darks, settings.crop, count, rng) * torch.from_numpy(gains).float()).clamp(max=1)
        return Crops(images, _crops(brights, settings.crop, count, rng), darks[int(rng.integers(len(darks)))])

    held_out = draw(dark.held_out, bright.held_out, 32, np.random.default_rng(0))
    result = engine.fit(
        Stage("enhancer", settings.steps, validate_every=50),
        AdversarialLearner(generator, segmenter, settings, held_out),
        lambda rng: draw(dark.train, bright.train, settings.batch, rng),
    )
    generator.load_state_dict(result.weights)
