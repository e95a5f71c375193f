"""What a training starts from: the ready model, an earlier run, or random weights."""

from collections.abc import Callable

from rulesight.errors import ConfigError
from rulesight.runs.folder import CONFIG, RunFolder
from rulesight.tasks.segment.config import NetworkSettings, SegmentConfig
from rulesight.tasks.segment.model.ready.weights import ReadyWeights, is_ready_model, read_ready


def choose_start(config: SegmentConfig, note: Callable[[str], None]) -> tuple[SegmentConfig, ReadyWeights | None]:
    """Settle `evidence` and the network's widths. Give the ready weights, unless the run does not start from them."""
    has_own_ready_model = config.init is not None and is_ready_model(config.init)
    if config.evidence != "ready":
        if has_own_ready_model:
            raise ConfigError(f"{config.init} is a ready model, which --evidence {config.evidence} would not use.")
        return config, None
    has_own_widths = config.network.widths != NetworkSettings().widths
    earlier = None if has_own_ready_model else config.init
    is_resumed = config.resume and (config.out / CONFIG).exists()
    if is_resumed and RunFolder(config.out).read_config(SegmentConfig).evidence == "network":
        return config.replace(evidence="network"), None
    if earlier is not None:
        stored = RunFolder(earlier).read_config(SegmentConfig)
        network = config.network if has_own_widths else config.network.replace(widths=stored.network.widths)
        return config.replace(evidence="ready" if stored.evidence == "ready" else "network", network=network), None
    ready = read_ready(config.init)
    if has_own_widths and config.network.widths != ready.widths:
        if has_own_ready_model:
            raise ConfigError(f"The network of {config.init} has other widths. Leave out network.widths.")
        note("The network starts from random weights, as network.widths are not the ready model's.")
        return config.replace(evidence="network"), None
    return config.replace(network=config.network.replace(widths=ready.widths)), ready
