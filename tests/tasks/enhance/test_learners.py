import numpy as np
import pytest
import torch

from rulesight import EnhanceConfig
from rulesight.io.photos.photo import Photo
from rulesight.tasks.enhance.demo import draw_landscape
from rulesight.tasks.enhance.enhancers import Denoiser, exposed, make_enhancer
from rulesight.tasks.enhance.learners import reinforce
from rulesight.tasks.enhance.learners.enhancing import fit_adversarially, fit_curves, fit_denoiser
from rulesight.tasks.enhance.policies import CountPolicy, StopPolicy
from rulesight.tasks.enhance.samples import Sample, Split, retaken
from rulesight.tasks.enhance.trials import Trials
from rulesight.training import Engine, Stage
from rulesight.training.processes import Processes


def config_for(folder, **settings):
    return EnhanceConfig(dark="d", bright="b", classes="c", out=folder, tensorboard=False, **settings)


def learned_counts(folder, policy, views, gains, steps=300, seed=0, **settings):
    """Train on known gains (N, 4) of 0 to 3 passes, and give each image's count by the last weights."""
    config = config_for(folder, seed=seed, reinforce={"max_passes": 3, **settings})
    trials = Trials(views, gains, 0 * gains, torch.zeros(len(gains), 4, 3, 1))
    with Engine(config) as engine:
        engine.start(config, "toy")
        if policy == "count":
            learner = reinforce.ChooseACount(CountPolicy(0, 3), config.reinforce, 0, trials)
        else:
            learner = reinforce.StopOrContinue(StopPolicy(policy == "recurrent"), config.reinforce, 0, trials)
        engine.fit(
            Stage("policy", steps, steps),
            learner,
            lambda rng: trials.pick(rng.integers(len(gains), size=learner.batch)),
        )
    return learner.choose(views).tolist()


def brightness_toy(policy):
    """Each pass adds 0.2 to the grey level, and 0.5 is best."""
    levels = torch.tensor([0.1, 0.3, 0.5])[:, None] + 0.2 * torch.arange(4)
    scores = -15 * (levels - 0.5).abs()
    views = (
        6 * (levels[:, 0, None, None, None] - 0.3).expand(-1, 6, 4, 4)
        if policy == "count"
        else levels[..., None, None, None].expand(-1, -1, 3, 4, 4)
    )
    return views, scores - scores[:, :1]


@pytest.mark.parametrize("policy", ["stop", "recurrent", "count"])
def test_each_policy_learns_each_images_best_count(tmp_path, policy):
    assert learned_counts(tmp_path, policy, *brightness_toy(policy), rate=0.01, guard=False) == [2, 1, 0]


@pytest.mark.parametrize("policy", ["stop", "count"])
def test_it_gets_none_right_when_the_advantage_is_flipped(tmp_path, policy, monkeypatch):
    advantages = reinforce.MovingBaseline.advantages
    monkeypatch.setattr(reinforce.MovingBaseline, "advantages", lambda *arguments: -advantages(*arguments))
    counts = learned_counts(tmp_path, policy, *brightness_toy(policy), rate=0.01, guard=False)
    assert all(count != best for count, best in zip(counts, [2, 1, 0], strict=True))


@pytest.mark.parametrize("guard", [False, True])
def test_the_policy_collapses_without_the_guard_and_not_with_it(tmp_path, guard):
    """All dark images gain. Of the bright ones, a single large gain outweighs three small losses."""
    views = torch.tensor([-1.0] * 4 + [1.0] * 4)[:, None, None, None].expand(-1, 6, 4, 4)
    gains = torch.tensor([[0.0, 5, -5, -5]] * 5 + [[0, -1, -5, -5]] * 3)
    brightened = [count > 0 for count in learned_counts(tmp_path, "count", views, gains, guard=guard, entropy=1)]
    assert brightened == [True] * 4 + [not guard] * 4


def test_the_baseline_is_used_before_it_moves():
    assert reinforce.MovingBaseline().advantages(torch.tensor([4.0, 4]), Processes()).tolist() == pytest.approx(
        [4, 3.9]
    )


def test_the_guard_shifts_both_limits_against_the_commonest_choice():
    guard = reinforce.CollapseGuard(4)
    guard.watch(torch.tensor([2] * 75 + [0] * 25), Processes())
    assert guard.clip(torch.tensor([9.0, -9])).tolist() == pytest.approx([4.9, -5.1])


def landscapes(light):
    rng = np.random.default_rng(0)
    return Split.of(
        [
            Sample(None, Photo(pixels, 255), mask)
            for pixels, mask in (draw_landscape(rng, (64, 64), light) for _ in range(8))
        ]
    )


def share_of_error_left(folder, enhancer, dark, bright, truth):
    """Train, and compare the best of one and two passes over a dark landscape with no pass."""
    sizes = {
        "curve": {"steps": 60, "batch": 4, "rate": 5e-3, "width": 8},
        "gan": {"steps": 70, "batch": 2, "width": 4, "rate": 2e-3},
    }
    config = config_for(folder, enhancer=enhancer, **sizes)
    with Engine(config) as engine:
        engine.start(config, "toy")
        network = make_enhancer(config)
        if enhancer == "curve":
            fit_curves(network, dark, config.curve, engine)
        else:
            fit_adversarially(network, None, dark, bright, config.gan, engine)
    image, truth = (each.held_out[0].image("cpu") for each in (dark, truth))
    before, *after = ((each - truth).abs().mean() for each in (image, network(image), network(network(image))))
    return min(after) / before


@pytest.mark.parametrize("enhancer", ["curve", "gan"])
def test_a_learned_enhancer_brightens_a_darkened_pattern(tmp_path, enhancer):
    assert share_of_error_left(tmp_path, enhancer, landscapes(0.4), landscapes(1), landscapes(1)) < 0.5


def test_the_gan_does_not_when_the_images_to_imitate_are_dark(tmp_path):
    assert share_of_error_left(tmp_path, "gan", landscapes(0.4), landscapes(0.3), landscapes(1)) > 0.8


@pytest.mark.parametrize("climbs", [False, True])
def test_the_denoiser_removes_shot_noise_unless_its_loss_is_flipped(tmp_path, monkeypatch, climbs):
    if climbs:
        loss = torch.nn.functional.l1_loss
        monkeypatch.setattr(torch.nn.functional, "l1_loss", lambda *pair: -loss(*pair))
    config, bright = config_for(tmp_path), landscapes(1)
    with Engine(config) as engine:
        engine.start(config, "toy")
        fit_denoiser(denoiser := Denoiser(), bright, 100, engine)
    noisy, clean = (
        exposed(torch.from_numpy(retaken(bright.held_out[0].photo, -4, rng, 500).rgb())[None], 4)
        for rng in (np.random.default_rng(0), None)
    )
    assert ((denoiser(noisy) - clean).std() < 0.8 * (noisy - clean).std()) != climbs
