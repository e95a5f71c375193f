"""The attention U-Net learns to pass its results off as bright images, after Jiang et al., "EnlightenGAN"."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from rulesight.io.photos import IGNORE
from rulesight.nn.resizing import panel
from rulesight.tasks.enhance.config import GanSettings
from rulesight.tasks.enhance.samples import Sample, Split, random_window
from rulesight.tasks.enhance.segmenters import pixel_loss, stage_features
from rulesight.training import Engine, Runtime, Stage, Validation
from rulesight.training.learner import MadeOfParts
from rulesight.training.schedules import set_rate


class Crops(NamedTuple):
    dark: Tensor
    masks: Tensor  # of the dark crops
    bright: Tensor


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
    """One step updates the U-Net, then the global and the local discriminator."""

    def __init__(
        self, unet: nn.Module, backbone: Any, segmenter: nn.Module, settings: GanSettings, held_out: Crops
    ) -> None:
        self.unet, self.backbone, self.segmenter = unet, backbone, segmenter
        self.settings, self.held_out = settings, held_out

    def setup(self, runtime: Runtime) -> None:
        def prepared(network: nn.Module) -> tuple[nn.Module, torch.optim.Adam]:
            return runtime.prepare(network, torch.optim.Adam(network.parameters(), self.settings.rate, (0.5, 0.999)))

        self.runtime, width = runtime, 2 * self.settings.width
        self.judges = nn.ModuleList([discriminator(width, 3), discriminator(width, 2)])
        self.generate, self.optimiser = prepared(self.unet)
        _, self.judges_optimiser = prepared(self.judges)
        self.backbone.to(runtime.device)

    def step(self, batch: Crops) -> dict[str, float]:
        runtime, settings = self.runtime, self.settings
        for optimiser in self.optimiser, self.judges_optimiser:
            set_rate(optimiser, settings.rate * min(1, 2 * (1 - runtime.step / runtime.steps)))
        dark, masks, bright = (part.to(runtime.device) for part in batch)
        windows = [random_window(dark.shape[2:], settings.crop // 3, runtime.rng) for _ in range(settings.patches)]

        def patches(images: Tensor) -> Tensor:
            return torch.cat([images[..., rows, columns] for rows, columns in windows])

        def verdicts(images: Tensor) -> tuple[Tensor, Tensor]:
            return self.judges[0](2 * images - 1), self.judges[1](2 * patches(images) - 1)

        self.unet.train()
        fake = self.generate(dark)
        self.unet.eval()
        (real_whole, real_local), (fake_whole, fake_local) = verdicts(bright), verdicts(fake)
        fooling = relativistic_loss(fake_whole, real_whole.detach()) + (fake_local - 1).square().mean()
        drift = self.feature_loss(fake, dark) + self.feature_loss(patches(fake), patches(dark))
        loss = fooling + drift
        if settings.guided:
            loss = 0.5 * fooling + 0.3 * drift + 10 * pixel_loss(self.segmenter(fake.clamp(0, 1)), masks)
        runtime.update(loss, self.optimiser)

        fake_whole, fake_local = verdicts(fake.detach())
        telling = relativistic_loss(real_whole, fake_whole)
        telling = telling + ((real_local - 1).square().mean() + fake_local.square().mean()) / 2
        runtime.update(telling, self.judges_optimiser)
        return {"loss": loss.item(), "feature_loss": drift.item(), "discriminator_loss": telling.item()}

    def feature_loss(self, results: Tensor, images: Tensor) -> Tensor:
        """Compare features from which each channel's level and contrast are removed, so that only content counts."""
        first, second = (stage_features(self.backbone, each, 3)[-1] for each in (results, images))
        return functional.mse_loss(functional.instance_norm(first), functional.instance_norm(second))

    @torch.no_grad()
    def validate(self) -> Validation:
        """The losses move with the discriminators, so the score compares the histograms of the colours instead."""
        dark, _, bright = self.held_out
        results = self.unet(dark.to(self.runtime.device)).clamp(0, 1).cpu()
        first, second = (each.transpose(0, 1).flatten(1).sort().values for each in (results, bright))
        pictures = {"before_and_after": panel([list(dark[:6]), list(results[:6])])}
        return Validation(-(first - second).abs().mean().item(), pictures=pictures)

    def parts(self) -> Mapping[str, Any]:
        return {name: getattr(self, name) for name in ("unet", "judges", "optimiser", "judges_optimiser")}

    def export(self) -> dict[str, Tensor]:
        return self.unet.state_dict()


def _crops(samples: Sequence[Sample], side: int, count: int, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    images, masks = [], []
    for sample in (samples[index] for index in rng.integers(len(samples), size=count)):
        image = sample.photo.rgb(window := random_window(sample.photo.shape, side, rng))
        mask = np.full(image.shape[1:], IGNORE, np.uint8) if sample.mask is None else sample.mask[window]
        padding = [(0, side - length) for length in mask.shape]
        images.append(np.pad(image, [(0, 0), *padding], "symmetric"))
        masks.append(np.pad(mask, padding, "symmetric"))
    return torch.from_numpy(np.stack(images)), torch.from_numpy(np.stack(masks))


def fit_adversarially(
    unet: nn.Module,
    backbone: Any,
    segmenter: nn.Module,
    dark: Split,
    bright: Split,
    settings: GanSettings,
    engine: Engine,
) -> None:
    def draw(darks: Sequence[Sample], brights: Sequence[Sample], count: int, rng: np.random.Generator) -> Crops:
        return Crops(*_crops(darks, settings.crop, count, rng), _crops(brights, settings.crop, count, rng)[0])

    held_out = draw(dark.held_out, bright.held_out, 32, np.random.default_rng(0))
    result = engine.fit(
        Stage("enhancer", settings.steps, validate_every=50),
        AdversarialLearner(unet, backbone, segmenter, settings, held_out),
        lambda rng: draw(dark.train, bright.train, settings.batch, rng),
    )
    unet.load_state_dict(result.weights)
