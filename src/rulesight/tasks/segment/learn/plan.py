"""What a training starts from, and which stages it has. It needs no torch, so `--dry-run` can print it."""

from collections.abc import Callable
from typing import NamedTuple

from rulesight.errors import ConfigError
from rulesight.runs.folder import CONFIG, RunFolder
from rulesight.runs.writer import training_folder
from rulesight.tasks.segment.model.rater import own_rules
from rulesight.tasks.segment.model.weights import ReadyWeights, is_ready_model, read_ready
from rulesight.tasks.segment.rules.reward import RuleReward
from rulesight.tasks.segment.settings import Description, NetworkSettings, PolicySettings, Recipe, SegmentConfig

GENTLE_RATING_RATE = 5e-4


class PlannedStage(NamedTuple):
    """A stage's name, the most steps that it takes, its highest learning rate, and its purpose in the user's words."""

    name: str
    steps: int
    rate: float
    purpose: str


def stack_share(config: SegmentConfig, amount: int) -> int:
    """Give a stack its smaller share of an amount, so that it trains in about the time of an image."""
    return -(-amount // 2) if config.ndim == 3 else amount


def plan(config: SegmentConfig, earlier: SegmentConfig | None = None) -> list[PlannedStage]:
    """List the stages in their order. Training leaves one out if the images give it nothing to learn from.

    Args:
        config: As `choose_start` gives it.
        earlier: The config of the run that `init` names, unless that is a ready model.

    Examples:
        >>> config = SegmentConfig(images="images", out="run", diameter=(15, 45))
        >>> [stage.name for stage in plan(config)], [stage.name for stage in plan(config.replace(algorithm="sac"))]
        (['adaptation-1'], ['adaptation-1', 'rewards'])
    """
    config = config.completed()
    stages = [*_preparation(config, earlier), *_fine_tuning(config)]
    if config.algorithm is not None:
        purpose = f"the edge policy learns from rewards, by {config.algorithm}"
        stages.append(PlannedStage("rewards", config.tuning.steps, config.tuning.actor_rate, purpose))
    return [stage._replace(steps=config.steps or stage.steps) for stage in stages]


def _sized(name: str, steps: int, rate: float, divisor: int, purpose: str) -> PlannedStage:
    return PlannedStage(name, -(-steps // divisor), rate / divisor, purpose)


def _preparation(config: SegmentConfig, earlier: SegmentConfig | None) -> list[PlannedStage]:
    """The ready model goes back to synthetic images only for what it has not met, and for a part of the steps."""
    network, policy, recipe, stages = config.network, config.policy, Recipe.of(config), []
    is_ready, has_ready_policy = config.evidence == "ready", config.has_ready_policy
    is_new = recipe.shape == "box" or bool(recipe.outlines or recipe.aspects)
    if earlier is not None:  # Its description is folded into its weights.
        described = Recipe.of(config.replace(objects=config.objects or earlier.objects))
        is_new |= Description.of(Recipe.of(earlier)) != Description.of(described)
    # With feedback, the network's settings are those of learning from that.
    is_asked_for = not config.has_feedback and network != NetworkSettings(widths=network.widths)
    if config.evidence == "network" or (is_ready and (is_new or is_asked_for)):
        purpose = "the network learns from synthetic images"
        stages.append(_sized("evidence", network.steps, network.rate, 10 if is_ready else 1, purpose))
    if config.embeddings.are_asked_for:
        steps, purpose = stack_share(config, config.embeddings.steps), "the embeddings learn from your images"
        stages.append(PlannedStage("embeddings", steps, config.embeddings.rate, purpose))
    if config.evidence == "filters" and config.labels is None:
        return stages
    if not has_ready_policy or is_new or policy != PolicySettings():
        purpose = "the edge policy learns from images whose objects are known"
        stages.append(start := _sized("warm-start", policy.steps, policy.rate, 3 if has_ready_policy else 1, purpose))
        if is_ready:
            stages.append(PlannedStage("rating", 2 * start.steps, start.rate, "the rater learns from the same"))
    return stages


def _fine_tuning(config: SegmentConfig) -> list[PlannedStage]:
    """Give the stages on the user's images. What they learn is kept only if it does better there."""
    if config.evidence == "filters":
        return []
    is_ready, adaptation = config.evidence == "ready", config.adaptation
    if config.has_feedback:
        stages = teaching_stages(config)
    else:
        purpose = "the network learns from its own steadiest reading of your images"
        steps, rate = -(-adaptation.steps // (6 if is_ready else 1)), adaptation.rate / (6 if is_ready else 1)
        stages = [PlannedStage(f"adaptation-{n + 1}", steps, rate, purpose) for n in range(adaptation.rounds)]
    if is_ready and own_rules(RuleReward(config.rules, config.diameter_px), Description.of(Recipe.of(config))):
        stages.append(PlannedStage("objects", 60, 1e-3, "the object policy learns from your rules"))
    return stages


def teaching_stages(config: SegmentConfig) -> list[PlannedStage]:
    """Give the stages that learn from feedback. The less it says, the less the network may move."""
    steps, rate = -(-config.network.steps // 15), config.network.rate / 2.5
    if config.labels and not config.partial:
        stages = [PlannedStage("labels", steps, rate, "the network learns from your labels")]
    elif config.points and not config.partial:
        purpose = "the network learns from the outlines that suit your dots best"
        stages = [PlannedStage(f"dots-{number}", -(-steps // 2), rate, purpose) for number in (1, 2)]
    elif config.labels or config.points or config.rejected:
        purpose = "the network learns from what you marked, and from objects like those"
        stages = [PlannedStage("labels", -(-steps // 2), rate / 2, purpose)]
    else:
        stages = [PlannedStage("counts", -(-steps // 2), rate / 2, "the network learns from the likeliest objects")]
    # Whole labels leave no doubt of what is one object, so they may overrule the rater's idea of a shape.
    rating_rate = GENTLE_RATING_RATE * (4 if config.labels and not config.partial else 1)
    rating = PlannedStage("label-rating", 100, rating_rate, "the rater learns what you count as one object")
    return [*stages, rating] if config.evidence == "ready" else stages


def plan_as_text(config: SegmentConfig) -> str:
    """Say what `train` would do."""
    lines: list[str] = []
    config, _ = choose_start(config, lines.append)
    stages = plan(config, earlier_config(config))
    width = max((len(stage.name) for stage in stages), default=0)
    lines.append("Stages of the training:" if stages or config.counts else "The training has no stages.")
    lines += [f"  {name:{width}}  {steps:5} steps  {purpose}" for name, steps, _, purpose in stages]
    return "\n".join([*lines, "  thresholds are fitted to your counts"] if config.counts else lines)


def earlier_config(config: SegmentConfig) -> SegmentConfig | None:
    """Give the config of the run of `train` that `init` names, if it names one."""
    if config.init is None or is_ready_model(config.init):
        return None
    return RunFolder(config.init).read_config(SegmentConfig)


def choose_start(config: SegmentConfig, note: Callable[[str], None]) -> tuple[SegmentConfig, ReadyWeights | None]:
    """Settle `evidence` and the network's widths. Give the ready weights, unless the run does not start from them."""
    if config.resume and ((begun := training_folder(config)).path / CONFIG).exists():
        # What the run inferred when it began stands, whatever would be inferred today.
        stored = begun.read_config(SegmentConfig)
        left_out = [name for name in ("objects", "walls", "colour") if getattr(config, name) is None]
        kept = {name: getattr(stored, name) for name in left_out if config.objects in (None, stored.objects)}
        config = config.replace(**kept, evidence=stored.evidence if config.evidence == "ready" else config.evidence)
    has_own_widths = config.network.widths != NetworkSettings().widths
    if (earlier := earlier_config(config)) is not None:
        if config.evidence == "ready" and earlier.evidence != "ready":
            if config.partial:
                raise ConfigError(f"{config.init} did not start from the ready model, so it cannot take --partial.")
            note(f"{config.init} did not start from the ready model, so this run has --evidence network.")
            config = config.replace(evidence="network")
        elif config.evidence == "network" and earlier.evidence == "ready":
            raise ConfigError(f"{config.init} started from the ready model. Leave out --evidence network.")
        elif config.evidence == "ready" and not has_own_widths:
            config = config.replace(network=config.network.replace(widths=earlier.network.widths))
        return config, None
    ready = read_ready(config.init) if config.evidence == "ready" else None
    if ready is not None and (not has_own_widths or config.network.widths == ready.widths):
        return config.replace(network=config.network.replace(widths=ready.widths)), ready
    if config.init is not None:
        raise ConfigError(f"{config.init} is a ready model. Leave out --evidence and --network.widths.")
    if ready is not None:
        note("The network starts from random weights, as network.widths are not the ready model's.")
    return config.replace(evidence="network" if ready else config.evidence), None
