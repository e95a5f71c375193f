"""How much each stage does, which depends on stacks, on the steps and on what the start already knows."""

from rulesight.runs.folder import RunFolder
from rulesight.tasks.segment.model.weights import is_ready_model
from rulesight.tasks.segment.settings import Description, Recipe, SegmentConfig


def stack_share(config: SegmentConfig, amount: int) -> int:
    """Give a stack its smaller share of an amount, so that it trains in about the time of an image."""
    return -(-amount // 2) if config.ndim == 3 else amount


def image_count(config: SegmentConfig, count: int, steps: int) -> int:
    """Give a third of `count`, as an image holds some three crops, or less when training is too short for that many."""
    return max(stack_share(config, min(count, 16 + 4 * (config.steps or steps)) // 3), 8)


def fine_tuning(config: SegmentConfig, steps: int, rate: float, divisor: int) -> tuple[int, float]:
    """Give the ready network its smaller share of the steps and the rate, as it has little left to learn."""
    return (-(-steps // divisor), rate / divisor) if config.evidence == "ready" else (steps, rate)


def for_labels(config: SegmentConfig) -> tuple[int, float]:
    """Give the steps and the rate for the user's labels. A few outlines are soon learned by heart, and get less."""
    steps, rate = config.network.steps, config.network.rate
    return (-(-steps // 12), rate / 12) if config.partial else (-(-steps // 8), rate / 4)


def has_news_for_ready(config: SegmentConfig, own_settings: bool) -> bool:
    """Tell whether a stage on synthetic images is asked for by its `own_settings`, or has anything to teach."""
    recipe = Recipe.of(config)
    if config.init is not None and not is_ready_model(config.init):  # Its description is folded into its weights.
        earlier = Recipe.of(RunFolder(config.init).read_config(SegmentConfig))
        own_settings |= Description.of(earlier) != Description.of(recipe)
    return own_settings or recipe.shape == "box" or bool(recipe.outlines or recipe.aspects)
