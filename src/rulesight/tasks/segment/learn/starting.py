"""What a training starts from: the ready model, an earlier run, or random weights."""

from collections.abc import Callable

from rulesight.errors import ConfigError
from rulesight.runs.folder import CONFIG, RunFolder
from rulesight.runs.writer import training_folder
from rulesight.tasks.segment.model.weights import ReadyWeights, is_ready_model, read_ready
from rulesight.tasks.segment.settings import NetworkSettings, SegmentConfig


def choose_start(config: SegmentConfig, note: Callable[[str], None]) -> tuple[SegmentConfig, ReadyWeights | None]:
    """Settle `evidence` and the network's widths. Give the ready weights, unless the run does not start from them."""
    if config.resume and ((begun := training_folder(config)).path / CONFIG).exists():
        # What the run inferred when it began stands, whatever would be inferred today.
        stored = begun.read_config(SegmentConfig)
        left_out = [name for name in ("objects", "walls", "colour") if getattr(config, name) is None]
        kept = {name: getattr(stored, name) for name in left_out if config.objects in (None, stored.objects)}
        config = config.replace(**kept, evidence=stored.evidence if config.evidence == "ready" else config.evidence)
    has_own_widths = config.network.widths != NetworkSettings().widths
    if config.init is not None and not is_ready_model(config.init):
        stored = RunFolder(config.init).read_config(SegmentConfig)
        if config.evidence == "ready" and stored.evidence != "ready":
            if config.partial:
                raise ConfigError(f"{config.init} did not start from the ready model, so it cannot take --partial.")
            note(f"{config.init} did not start from the ready model, so this run has --evidence network.")
            config = config.replace(evidence="network")
        elif config.evidence == "network" and stored.evidence == "ready":
            raise ConfigError(f"{config.init} started from the ready model. Leave out --evidence network.")
        elif config.evidence == "ready" and not has_own_widths:
            config = config.replace(network=config.network.replace(widths=stored.network.widths))
        return config, None
    ready = read_ready(config.init) if config.evidence == "ready" else None
    if ready is not None and (not has_own_widths or config.network.widths == ready.widths):
        return config.replace(network=config.network.replace(widths=ready.widths)), ready
    if config.init is not None:
        raise ConfigError(f"{config.init} is a ready model. Leave out --evidence and --network.widths.")
    if ready is not None:
        note("The network starts from random weights, as network.widths are not the ready model's.")
    return config.replace(evidence="network" if ready else config.evidence), None
