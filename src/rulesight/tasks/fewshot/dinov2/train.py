"""Learning the prompts from a bounded sample of labelled pixels, whose features are computed once."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from rulesight.io.photos import IGNORE
from rulesight.metrics.semantic import ClassCounts
from rulesight.tasks.fewshot.config import PromptSettings
from rulesight.tasks.fewshot.dinov2.model import PromptedDino, Prompts
from rulesight.tasks.fewshot.supports import OLD, Plan, Support
from rulesight.tiling import size_of
from rulesight.training import Engine, Runtime, Stage, Validation
from rulesight.training.supervised import Supervised

_PATCHES, _MOST_VIEWS = 120_000, 8  # while the labelled tiles hold fewer patches, they are seen in further views
_CELL, _CELLS_PER_SPARE = 32, 12
# Rare classes are favoured only a little: with equal shares, they would spill over their neighbours.
_AREA_POWER = 0.75


class Samples(NamedTuple):
    patches: Tensor  # (N, channels), in half precision
    pixels: Tensor  # (N, looks)
    targets: Tensor  # (N,)
    is_spare: Tensor  # (N,): in one of the scattered squares that may be held out

    def pick(self, which: Tensor | slice) -> Self:
        return type(self)(*(part[which] for part in self))


def draw_samples(
    model: PromptedDino, supports: Sequence[Support], count: int, engine: Engine, *, vary: bool
) -> Samples:
    """Draw about `count` labelled pixels. Tiles without any cost nothing, so scribbles on a large image are cheap."""
    areas = sum(np.bincount(support.targets.ravel(), minlength=256) for support in supports) * (
        np.arange(256) != IGNORE
    )
    windows = ((each, window) for each in supports for window in model.tiling.windows(each.targets.shape))
    tiles = [(at, each, window) for at, (each, window) in enumerate(windows) if (each.targets[window] != IGNORE).any()]
    n_patches = sum(size_of(window) for *_, window in tiles) * (model.zoom / model.patch) ** 2
    n_views = int(np.clip(_PATCHES // n_patches, 1, _MOST_VIEWS)) if vary else 1
    shares = areas**_AREA_POWER / (areas**_AREA_POWER).sum()
    chances = shares * count / np.maximum(areas, 1) / n_views
    jobs = engine.processes.share([(*tile, view) for tile in tiles for view in range(n_views)])
    parts = []
    with engine.bar("Computing features") as on_progress:
        for done, (number, support, window, view) in enumerate(jobs):
            on_progress(done, len(jobs))
            targets, rng = support.targets[window], np.random.default_rng(engine.seed_for(f"tile/{number}/{view}"))
            y, x = np.nonzero(rng.random(targets.shape) < chances[targets])
            if len(y):
                image = torch.from_numpy(support.photo.channels(window)).to(engine.device)
                features = (_at(maps, targets.shape, y, x) for maps in _features(model, image, view, rng))
                cells = 5 * ((y + window[0].start) // _CELL) + (x + window[1].start) // _CELL
                labels = torch.from_numpy(targets[y, x]).long(), torch.from_numpy(cells % _CELLS_PER_SPARE == 1)
                parts.append((next(features).half(), next(features), *labels))
    return Samples(*map(torch.cat, zip(*engine.processes.gather(parts), strict=True)))


def _features(model: PromptedDino, image: Tensor, view: int, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """View 0 is the image itself. The others are turned, mirrored, a little larger or smaller, and in other light."""
    image, factor = (_relit(image, rng), np.exp(rng.uniform(-0.2, 0.2))) if view else (image, 1)
    mirrored = [-1] * ((view + view // 4) % 2)
    patches = model.tokens(model.enlarged(image.flip(mirrored).rot90(view, (1, 2)), factor))
    return patches.rot90(-view, (1, 2)).flip(mirrored), model.pixel_features(image)


def _relit(image: Tensor, rng: np.random.Generator) -> Tensor:
    def factors(shared: float, own: float = 0) -> Tensor:
        logs = rng.uniform(-shared, shared) + rng.uniform(-own, own, (len(image), 1, 1))
        return image.new_tensor(np.exp(logs))

    grey = torch.cat([image[:3].mean(0).expand(3, -1, -1), image[3:]])
    relit = (torch.lerp(grey, image, factors(0.5)).clamp(0, 1) ** factors(0.25, 0.08) * factors(0.15, 0.04)).clamp(0, 1)
    if torch.equal(image[:3].amax(0), image[:3].amin(0)):  # Grey images are never tinted.
        relit[1:3] = relit[0]
    return relit


def _at(maps: Tensor, shape: tuple[int, ...], y: np.ndarray, x: np.ndarray) -> Tensor:
    """Read maps that cover an image of this shape at N of its pixels: (N, channels)."""
    places = torch.from_numpy(2 * (np.stack([x, y], 1) + 0.5) / shape[::-1] - 1).float()
    between = functional.grid_sample(maps[None].cpu(), places[None, None], padding_mode="border", align_corners=False)
    return between[0, :, 0].T.contiguous()


_SAMPLES, _BATCH = 60_000, 512
_ZOOMED_SIDES = 512, 1100
# A few images offer many chance cues. Hiding most features at each step makes a prompt rely on many at once.
_KEPT_FEATURES, _PIXEL_NOISE = 0.35, 0.3


class PromptLearner(Supervised[Samples]):
    """Cross-entropy over all classes. Old prompts take part, but are frozen."""

    network: Prompts
    decay = 0.5

    def __init__(self, prompts: Prompts, rate: float, plan: Plan, held_out: Samples) -> None:
        super().__init__(prompts, rate)
        self.plan, self.held_out = plan, held_out

    def setup(self, runtime: Runtime) -> None:
        self.network.requires_grad_(False).classes[self.plan.n_old :].requires_grad_(True)
        super().setup(runtime)

    def _scaled(self, samples: Samples) -> tuple[Tensor, Tensor, Tensor]:
        patches, pixels, targets, _ = (part.to(self.runtime.device) for part in samples)
        return self.network.patch_scale(patches.float()), self.network.pixel_scale(pixels), targets

    def loss(self, network: nn.Module, batch: Samples) -> Tensor:
        patches, pixels, targets = self._scaled(batch)
        kept = (torch.rand_like(patches[0]) < _KEPT_FEATURES) / _KEPT_FEATURES
        logs = network(patches * kept, pixels + _PIXEL_NOISE * torch.randn_like(pixels)).float().log_softmax(1)
        numbers = torch.arange(logs.shape[1], device=logs.device)
        allowed = torch.where(targets[:, None] == OLD, numbers < self.plan.n_old, numbers == targets[:, None])
        return -logs.masked_fill(~allowed, -torch.inf).logsumexp(1).mean()

    @torch.no_grad()
    def validate(self) -> Validation:
        processes, names = self.runtime.processes, self.plan.learned
        patches, pixels, targets = self._scaled(self.held_out.pick(slice(processes.rank, None, processes.count)))
        predicted = self.network(patches, pixels).argmax(1)
        if (self.held_out.targets == OLD).any():
            names = ("old classes", *names[1:])
            predicted, targets = predicted * (predicted >= self.plan.n_old), targets * (targets != OLD)
        counts = ClassCounts.between(predicted.cpu().numpy(), targets.cpu().numpy(), len(names))
        counts = ClassCounts(processes.total(counts.table))
        by_class = {f"iou/{name}": 100 * iou for name, iou in counts.iou_by_name(names).items()}
        return Validation(100 * counts.mean_iou, {"pixels": counts.table[2].sum(), **by_class})


def usual_zoom(supports: Sequence[Support]) -> float:
    """Enlarge small images, which hold few patches, and shrink large ones."""
    side = np.median([max(each.photo.shape) for each in supports])
    return round(float(np.clip(np.clip(side, *_ZOOMED_SIDES) / side, 0.5, 2)), 2)


def fit_prompts(
    model: PromptedDino,
    plan: Plan,
    supports: Sequence[Support],
    val: Sequence[Support],
    settings: PromptSettings,
    engine: Engine,
) -> None:
    prompts, stage = model.prompts, Stage("prompts", settings.steps, validate_every=max(50, settings.steps // 5))
    model.add_classes(len(plan.learned) - plan.n_old, settings.vectors)
    prompts.to(engine.device)
    if (result := engine.finished(stage)) is None:
        samples = draw_samples(model, supports, _SAMPLES, engine, vary=True)
        if not plan.n_old:
            prompts.patch_scale.fit(samples.patches)
            prompts.pixel_scale.fit(samples.pixels)
        if any(support.held_classes for support in val):
            held_out = draw_samples(model, val, _SAMPLES // 4, engine, vary=False)
        else:
            # A whole image is too much to spare out of a handful, and so is all there is of a class.
            spare = samples.is_spare & torch.isin(samples.targets, samples.targets[~samples.is_spare])
            samples, held_out = samples.pick(~spare), samples.pick(spare) if spare.any() else samples
        result = engine.fit(
            stage,
            PromptLearner(prompts, settings.rate, plan, held_out),
            lambda rng: samples.pick(torch.from_numpy(rng.integers(len(samples.targets), size=_BATCH))),
        )
    prompts.load_state_dict(result.weights)
