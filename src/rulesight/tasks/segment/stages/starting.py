"""What a training starts from: the ready model, an earlier run, or random weights."""

from collections.abc import Callable

from rulesight.config import TrainConfig
from rulesight.errors import ConfigError
from rulesight.runs.folder import CONFIG, MODEL, RunFolder
from rulesight.tasks.segment.config import NetworkSettings, SegmentConfig
from rulesight.tasks.segment.model.ready.weights import ReadyWeights, is_ready_model, read_ready


def resumes_format_2(config: TrainConfig) -> bool:
    """Tell whether this resumes a ready model, or a run from one, whose stages were others than today's."""
    if not (config.resume and (config.out / CONFIG).exists()) or RunFolder(config.out).info.format_version != 2:
        return False
    return getattr(RunFolder(config.out).read_config(type(config)), "evidence", "ready") == "ready"


def stays_as_it_is(config: TrainConfig, note: Callable[[str], None]) -> bool:
    """Tell whether such a run is finished. Today's stages would then change the results that it gives."""
    if is_finished := resumes_format_2(config) and (config.out / MODEL).exists():
        note(f"{config.out} was finished by an earlier release, and stays as it is. To go on, give it to --init.")
    return is_finished


def choose_start(config: SegmentConfig, note: Callable[[str], None]) -> tuple[SegmentConfig, ReadyWeights | None]:
    """Settle `evidence` and the network's widths. Give the ready weights, unless the run does not start from them."""
    if config.resume and (config.out / CONFIG).exists():
        # What the run inferred when it began stands, whatever would be inferred today.
        stored = RunFolder(config.out).read_config(SegmentConfig)
        left_out = [name for name in ("objects", "walls", "colour") if getattr(config, name) is None]
        kept = {name: getattr(stored, name) for name in left_out if config.objects in (None, stored.objects)}
        config = config.replace(**kept, evidence=stored.evidence if config.evidence == "ready" else config.evidence)
        if resumes_format_2(config):
            note(f"{config.out} was begun by an earlier release, with other stages, so its training starts again.")
            config = config.replace(resume=False, overwrite=True)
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
