"""The stages that teach the ready policies and the rater, on graphs of images that are new to the ready network."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse

from rulesight.runs.weights import arrays_of
from rulesight.tasks.segment.arrays.labels import renumbered
from rulesight.tasks.segment.graph import Evidence, Grid, Regions, WorkingImage
from rulesight.tasks.segment.learn.networks.evidence import as_chances
from rulesight.tasks.segment.learn.networks.policies import Actor, ObjectPolicy, Rater
from rulesight.tasks.segment.learn.networks.ready import ReadyNetwork
from rulesight.tasks.segment.learn.pretraining.crops import Crop, varied_crop
from rulesight.tasks.segment.learn.pretraining.kinds import Kind
from rulesight.tasks.segment.learn.rating import RatedCandidates, fit_rater, rated_candidates
from rulesight.tasks.segment.learn.rl.environment import TrainingGraph, known_cuts
from rulesight.tasks.segment.learn.rl.object_policy import ObjectPolicyLearner, Problem
from rulesight.tasks.segment.learn.synthetic.painter import paintings
from rulesight.tasks.segment.learn.warm_start import WarmStart
from rulesight.tasks.segment.model.decide import choose_objects
from rulesight.tasks.segment.model.evidence import FAINTEST
from rulesight.tasks.segment.model.rater import Judge, best_ious, shared_pixels
from rulesight.tasks.segment.rules.greedy_merging import membership
from rulesight.tasks.segment.rules.reward import RuleReward
from rulesight.tasks.segment.rules.selection import with_defaults
from rulesight.tasks.segment.settings import Description
from rulesight.tasks.segment.settings.pretraining import PretrainConfig
from rulesight.training import Engine, Stage

_GRAPHS_PER_STEP = 6
_REAL_SHARE = 0.4
_SIDE = 160  # of a real crop, as of a painting


class _Example(NamedTuple):
    sample: TrainingGraph
    description: Description
    reward: RuleReward
    shared: sparse.csr_array  # see `shared_pixels`

    def judge(self, actor: Actor, rater: Rater) -> Judge:
        cut_chances = actor.distribution(self.sample.observation).mode().cpu().numpy()
        return Judge(self.sample.graph, cut_chances, arrays_of(rater), self.description, self.reward)


def _crops(kinds: Sequence[Kind], rng: np.random.Generator, device: torch.device) -> Iterator[tuple[Crop, bool]]:
    """Mix paintings with crops of the real images that are held out, and tell whether objects or walls are dark."""
    real = [kind._replace(images=[each for each in kind.images if each.held_out]) for kind in kinds]
    real, painted = [kind for kind in real if kind.images], paintings(rng, device=device)
    weights = np.array([(1 + sum(each.labels.max() for each in kind.images)) * len(kind.images) for kind in real])
    while True:
        if real and rng.random() < _REAL_SHARE:
            kind = real[rng.choice(len(real), p=weights**0.25 / np.sum(weights**0.25))]
            crop = varied_crop(kind, kind.images[rng.integers(len(kind.images))], _SIDE, rng)
            look = crop.description.objects
            yield crop, look == "dark" or (look == "tiled" and kind.config.is_inverted)
        else:
            painting = next(painted)
            colours, labels = painting.colours.float().cpu().numpy(), painting.labels.int().cpu().numpy()
            yield Crop(colours, labels, painting.description), painting.dark


@torch.no_grad()
def _examples(
    network: ReadyNetwork, kinds: Sequence[Kind], rng: np.random.Generator, device: torch.device
) -> Iterator[_Example]:
    for (colours, labels, said), is_dark in _crops(kinds, rng, device):
        encoded = torch.from_numpy(said.for_network()[None]).to(device)
        maps = as_chances(network(torch.from_numpy(colours[None]).float().to(device), encoded))[0]
        if said.objects == "tiled":
            maps[0] = 1
        grey, labels = colours[0] if said.nuclei else colours.mean(0), renumbered(labels)
        image = WorkingImage(1 - grey if is_dark else grey, Grid(1.0, grey.shape), labels=labels)
        regions = Regions.of(image, Evidence(maps[0], maps[1], maps[2], FAINTEST))
        reward = RuleReward(with_defaults((), said.shape, tiled=said.objects == "tiled"), said.diameters)
        if regions.graph.n_edges:
            sample = TrainingGraph.of(regions.graph, reward, known_cuts(regions, reward))
            yield _Example(sample, said, reward, shared_pixels(regions.superpixels, labels))


def pretrain_decisions(
    network: ReadyNetwork,
    actor: Actor,
    rater: Rater,
    object_policy: ObjectPolicy,
    kinds: Sequence[Kind],
    config: PretrainConfig,
    engine: Engine,
) -> None:
    settings = config.policy

    @cache
    def examples() -> list[_Example]:
        rng, made = np.random.default_rng(engine.seed_for("policy images")), []
        count = min(settings.images, 8 + 4 * (config.steps or settings.steps))
        with engine.bar("Building graphs") as show:
            for example in islice(_examples(network, kinds, rng, engine.device), count):
                made.append(example)
                show(len(made), count)
        return made

    stage = Stage("policy", settings.steps, validate_every=500, keep_start=config.init is not None, threads=1)
    if (result := engine.finished(stage)) is None:
        samples = [example.sample for example in examples()]
        held_out, learned = samples[: len(samples) // 20 + 1], samples[len(samples) // 20 + 1 :]
        learner = WarmStart(actor, settings.rate, held_out)
        result = engine.fit(
            stage, learner, lambda rng: [learned[index] for index in rng.integers(len(learned), size=_GRAPHS_PER_STEP)]
        )
    actor.load_state_dict(result.weights)

    def candidates() -> list[list[RatedCandidates]]:
        return [[rated_candidates(example.judge(actor, rater), example.shared) for example in examples()]]

    rater.faintest.fill_(FAINTEST)
    fit_rater(rater, candidates, settings.steps, settings.rate, engine)

    stage = Stage("objects", settings.object_steps, validate_every=500, keep_start=config.init is not None, threads=1)
    if (result := engine.finished(stage)) is None:
        problems = [Problem(example.judge(actor, rater), example.shared) for example in examples()]
        judged, played = problems[: len(problems) // 10 + 1], problems[len(problems) // 10 + 1 :]
        on_objects = ObjectPolicyLearner(object_policy, settings.object_rate, lambda: _f1(judged, object_policy))
        result = engine.fit(
            stage,
            on_objects,
            lambda rng: [played[index] for index in rng.integers(len(played), size=_GRAPHS_PER_STEP // 2)],
        )
    object_policy.load_state_dict(result.weights)


def _f1(problems: Sequence[Problem], policy: ObjectPolicy) -> float:
    hits = total = 0
    for problem in problems:
        assert problem.shared is not None
        choice = choose_objects(problem.judge, arrays_of(policy))
        hits += int((best_ious(membership(choice.node_objects), problem.shared)[1:] > 0.5).sum())
        total += choice.count + int(np.count_nonzero(problem.shared.sum(0)[1:]))
    return 2 * hits / max(total, 1)
