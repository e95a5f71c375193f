"""Resuming a run that an earlier release began with other stages than today's."""

from collections.abc import Callable

from rulesight.config import TrainConfig
from rulesight.runs.folder import CONFIG, MODEL, RunFolder


def across_redesigns(config: TrainConfig, note: Callable[[str], None]) -> TrainConfig | None:
    """Give the settings to train with, or None if the run is finished: today's stages would change its results."""
    if not (config.resume and (config.out / CONFIG).exists()):
        return config
    folder = RunFolder(config.out)
    if folder.info.format_version >= folder.read_config(type(config))._stages_date_from():
        return config
    if (config.out / MODEL).exists():
        note(f"{config.out} was finished by an earlier release, and stays as it is. To go on, give it to --init.")
        return None
    note(f"{config.out} was begun by an earlier release, with other stages, so its training starts again.")
    return config.replace(resume=False, overwrite=True)
