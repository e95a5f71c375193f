"""Learning the prompts, on features that are computed once."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from rulesight.metrics.semantic import ClassCounts
from rulesight.tasks.fewshot.config import PromptSettings
from rulesight.tasks.fewshot.dinov2.model import PromptedDino
from rulesight.tasks.fewshot.dinov2.prompts import Prompts
from rulesight.tasks.fewshot.dinov2.samples import Samples, draw_samples
from rulesight.tasks.fewshot.supports import OLD, Plan, Support
from rulesight.training import Engine, Runtime, Stage, Validation
from rulesight.training.supervised import Supervised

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
