"""REINFORCE (Williams, 1992) for the two policies, after the dynamic_light_unfolding project by Wuyang Chen."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Categorical

from rulesight.metrics.semantic import ClassCounts
from rulesight.tasks.enhance.config import ReinforceSettings
from rulesight.tasks.enhance.learners.segmenter import judged
from rulesight.tasks.enhance.policies import CONTINUE
from rulesight.tasks.enhance.trials import Trials
from rulesight.training import Runtime, Validation
from rulesight.training.learner import MadeOfParts
from rulesight.training.optimisers import set_rate
from rulesight.training.processes import Processes

_MEMORY = 0.975  # of the baseline
_LOWEST_GAIN, _HIGHEST_GAIN = -2.5, 6.5
_GUARD_IMAGES, _FAIR_SHARE, _LOWEST_LIMIT = 100, 0.55, 0.1


class MovingBaseline(nn.Module):
    level: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("level", torch.zeros((), dtype=torch.float64))

    def advantages(self, rewards: Tensor, processes: Processes) -> Tensor:
        """Set each reward against the mean of those before it, and only then let it count."""
        level, advantages = self.level.item(), []
        for reward in rewards.tolist():
            advantages.append(reward - level)
            level = _MEMORY * level + (1 - _MEMORY) * reward
        self.level.fill_(processes.mean(level))
        return rewards.new_tensor(advantages)


class CollapseGuard(nn.Module):
    """Limits the gain and the loss from brightening, and shifts both against a choice that most images get."""

    limits: Tensor
    choices: Tensor

    def __init__(self, n_choices: int) -> None:
        super().__init__()
        self.register_buffer("limits", torch.tensor([5.0, 5.0]))  # of the gain, and of the loss
        self.register_buffer("choices", torch.zeros(n_choices, dtype=torch.float64))

    def clip(self, gains: Tensor) -> Tensor:
        return gains.clamp(-self.limits[1].item(), self.limits[0].item())

    def watch(self, favourites: Tensor, processes: Processes) -> None:
        self.choices += torch.from_numpy(
            processes.total(favourites.cpu().bincount(minlength=len(self.choices)).numpy())
        )
        if self.choices.sum() >= _GUARD_IMAGES:
            excess = max(float(self.choices.max() / self.choices.sum()) - _FAIR_SHARE, 0) / 2
            shift = torch.tensor([-excess, excess] if self.choices.argmax() > 0 else [excess, -excess])
            self.limits.add_(shift).clamp_(min=_LOWEST_LIMIT)
            self.choices.zero_()


class Reinforce(MadeOfParts):
    """A subclass defines `act` and `choose`. Actions are drawn in training, and the likeliest is taken in use."""

    batch: int
    usual_rate: float
    drops: int  # the rate is multiplied by `drop` after each of this many parts of the stage
    drop: float

    def __init__(self, policy: nn.Module, settings: ReinforceSettings, niqe_weight: float, held_out: Trials) -> None:
        self.policy, self.settings, self.niqe_weight, self.held_out = policy, settings, niqe_weight, held_out
        self.baseline, self.guard = MovingBaseline(), CollapseGuard(settings.max_passes + 1)
        self.rate = settings.rate or self.usual_rate

    def setup(self, runtime: Runtime) -> None:
        self.runtime, optimiser = runtime, torch.optim.Adam(self.policy.parameters(), self.rate, weight_decay=1e-4)
        self.trained, self.optimiser = runtime.prepare(self.policy, optimiser)

    def act(self, views: Tensor, scores: Tensor) -> tuple[Categorical, Tensor, Tensor]:
        """Give, for each decision made, its distribution, the action drawn and the reward."""
        raise NotImplementedError

    def choose(self, views: Tensor) -> Tensor:
        """Give the number of passes that each image gets in use."""
        raise NotImplementedError

    def step(self, batch: Trials) -> dict[str, float]:
        runtime = self.runtime
        set_rate(self.optimiser, self.rate * self.drop ** (self.drops * runtime.step // runtime.steps))
        self.policy.train()
        choice, actions, rewards = self.act(
            batch.views.to(runtime.device), batch.scores(self.niqe_weight).to(runtime.device)
        )
        self.policy.eval()
        advantages = self.baseline.advantages(rewards, runtime.processes)
        loss = -(choice.log_prob(actions) * advantages + self.settings.entropy * choice.entropy()).sum()
        runtime.update(loss, self.optimiser)
        is_good, brightens = advantages > 0, (actions > 0).float()
        scalars = {"loss": loss, "reward": rewards, "entropy": choice.entropy(), "above_baseline": is_good.float()}
        scalars |= {"brightens_when_above": brightens[is_good], "stops_when_below": 1 - brightens[~is_good]}
        return {name: values.mean().item() for name, values in scalars.items()}

    @torch.no_grad()
    def validate(self) -> Validation:
        trials = self.held_out
        passes = self.choose(trials.views.to(self.runtime.device)).cpu()
        taken = torch.arange(len(passes)), passes
        gains = {"iou_gain": trials.iou_gains[taken].mean().item(), "niqe_gain": trials.niqe_gains[taken].mean().item()}
        scalars = gains | {"passes": passes.float().mean().item()}
        if trials.counts.any():
            return judged(ClassCounts(trials.counts[taken].sum(0).numpy()), **scalars)
        return Validation(gains["niqe_gain"], scalars)

    def parts(self) -> Mapping[str, Any]:
        return {name: getattr(self, name) for name in ("policy", "optimiser", "baseline", "guard")}

    def export(self) -> dict[str, Tensor]:
        return self.policy.state_dict()


class StopOrContinue(Reinforce):
    """Going on earns the next pass's gain, and stopping its negative. A stop forced by the cap is no decision."""

    batch, usual_rate, drops, drop = 5, 1e-3, 5, 0.5

    def act(self, views: Tensor, scores: Tensor) -> tuple[Categorical, Tensor, Tensor]:
        # The images along an episode do not depend on the actions, so all its decisions can be drawn at once.
        logits, _ = self.trained(views[:, :-1])
        actions = Categorical(logits=logits, validate_args=False).sample()
        goes_on, gains = actions == CONTINUE, scores.diff().clamp(_LOWEST_GAIN, _HIGHEST_GAIN)
        reached = torch.arange(actions.shape[1], device=actions.device) <= goes_on.cumprod(1).sum(1, keepdim=True)
        rewards = torch.where(goes_on, gains, -gains)
        return Categorical(logits=logits[reached], validate_args=False), actions[reached], rewards[reached]

    def choose(self, views: Tensor) -> Tensor:
        return (self.policy(views[:, :-1])[0].argmax(-1) == CONTINUE).cumprod(1).sum(1)


class ChooseACount(Reinforce):
    """A count earns its gain over no pass, and no pass earns the negative of the first pass's gain."""

    batch, usual_rate, drops, drop = 15, 3e-3, 16, 0.8

    def act(self, views: Tensor, scores: Tensor) -> tuple[Categorical, Tensor, Tensor]:
        choice = Categorical(logits=self.trained(views), validate_args=False)
        actions, gains = choice.sample(), self.guard.clip(scores)
        rewards = torch.cat([-gains[:, 1:2], gains[:, 1:]], 1).gather(1, actions[:, None])[:, 0]
        if self.settings.guard:
            self.guard.watch(choice.logits.argmax(1), self.runtime.processes)
        return choice, actions, rewards

    def choose(self, views: Tensor) -> Tensor:
        return self.policy(views).argmax(1)
