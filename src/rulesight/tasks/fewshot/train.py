"""Training: read the labelled images, fit the chosen model, and report on it."""

from functools import partial

import torch

from rulesight.errors import ConfigError
from rulesight.io.photos import digest_files
from rulesight.runs.folder import MODEL, REPORT, RunFolder
from rulesight.runs.weights import as_tensor
from rulesight.tasks.batch import Outcome, spread
from rulesight.tasks.fewshot.config import BACKBONES, FewshotConfig, Reading
from rulesight.tasks.fewshot.dinov2.model import PromptedDino
from rulesight.tasks.fewshot.dinov2.train import fit_prompts, usual_zoom
from rulesight.tasks.fewshot.predictor import FewshotPredictor, Model
from rulesight.tasks.fewshot.results import write_training_report
from rulesight.tasks.fewshot.seggpt.model import PromptedSegGpt
from rulesight.tasks.fewshot.seggpt.train import fit_seggpt
from rulesight.tasks.fewshot.supports import check_all_shown, list_labelled, make_plan, read_supports
from rulesight.training import Engine

_MOST_REPORTED = 2  # a prediction takes seconds


def train(given: FewshotConfig, engine: Engine) -> None:
    earlier = FewshotPredictor.load(RunFolder(given.init), "cpu") if given.init else None
    config = _settled(given, earlier)
    plan, outcome = make_plan(config, earlier.plan.learned if earlier else ()), Outcome()
    # What the earlier run was told only fills in for files that need it.
    listed = partial(list_labelled, options=given, run=config, warn=outcome.warnings.append)
    pairs, val_pairs = listed(config.data), listed(config.val) if config.val else []
    with engine.status("Reading images"):
        supports, channels = read_supports(pairs, config.channel, earlier.channels if earlier else None, plan, outcome)
        held_out, _ = read_supports(val_pairs, config.channel, channels, plan, outcome)
    check_all_shown(supports, plan, config.data, config.classes)
    for warning in outcome.warnings:
        engine.note(f"Warning: {warning}")
    if earlier:
        engine.note(f"Learning only: {', '.join(plan.learned[plan.n_old :])}")

    if config.model == "dinov2" and config.dinov2.zoom is None:
        config = config.replace(dinov2=config.dinov2.replace(zoom=usual_zoom(supports)))
        engine.note(f"Images are enlarged by {config.dinov2.zoom:g}. A lower --dinov2.zoom is faster, but coarser.")

    torch.manual_seed(engine.seed_for("model"))
    with engine.status("Loading the model"):
        model = earlier.model if earlier else _pretrained(config, channels.n_further, engine)
    files = [path for source, pair in pairs + val_pairs for path in (*source.paths, pair.mask)]
    engine.start(config, digest_files([config.classes, *files, config.init and config.init / MODEL]))
    model.to(engine.device)
    if isinstance(model, PromptedDino):
        fit_prompts(model, plan, supports, held_out, config.dinov2, engine)
    else:
        fit_seggpt(model, plan, supports, held_out, config.seggpt, engine)

    engine.save_model(model.weights() | {"plan": as_tensor(plan.to_plain()), "channels": as_tensor(vars(channels))})
    if engine.processes.is_main:
        reported = val_pairs or pairs
        shown = spread(reported, _MOST_REPORTED)
        with engine.bar("Mapping images for the report") as on_progress:
            predictor = FewshotPredictor(model, plan, channels, config, engine.folder)
            write_training_report(predictor, shown, config.out / REPORT, on_progress)


def _pretrained(config: FewshotConfig, n_further: int, engine: Engine) -> Model:
    if config.model == "dinov2":
        return PromptedDino.pretrained(config, n_further)
    if n_further:
        engine.note("Warning: SegGPT sees only the first three channels. Choose them with --channel.")
    return PromptedSegGpt.pretrained(config)


def _settled(config: FewshotConfig, earlier: FewshotPredictor | None) -> FewshotConfig:
    """Fill in the model. Old prompts hold only for the features that they were learned on."""
    if earlier is None:
        model = config.model or "dinov2"
        return config.replace(model=model, backbone=config.backbone or BACKBONES[model])
    old = earlier.config
    for name in "model", "backbone":
        if getattr(config, name) not in (None, getattr(old, name)):
            raise ConfigError(f"{config.init} has the {name} {getattr(old, name)}, which stays. Leave out --{name}.")
    if config.channel and [each.casefold() for each in config.channel] != [each.casefold() for each in old.channel]:
        channels = ", ".join(old.channel) or "all"
        raise ConfigError(f"{config.init} learned from other channels ({channels}), which stay. Leave out --channel.")
    prompts = config.dinov2.replace(zoom=old.dinov2.zoom, vectors=old.dinov2.vectors)
    reading = {name: getattr(config, name) or getattr(old, name) for name in Reading.model_fields}
    return config.replace(model=old.model, backbone=old.backbone, dinov2=prompts, **reading)
