"""Training: the segmenter on the bright images, the enhancer without pairs, the denoiser, and then the policy."""

from pathlib import Path
from statistics import fmean

import numpy as np
import torch

from rulesight.errors import ConfigError, InputError
from rulesight.io.photos import Classes, Pair, digest_files, find_pairs, read_classes
from rulesight.metrics.quality import BLOCK, NiqeModel, grey_levels, is_large_enough
from rulesight.runs.folder import RunFolder
from rulesight.tasks.batch import Outcome, spread
from rulesight.tasks.enhance.config import CurveSettings, EnhanceConfig
from rulesight.tasks.enhance.enhancers import Curves, GainMaps
from rulesight.tasks.enhance.learners.enhancing import fit_adversarially, fit_curves, fit_denoiser
from rulesight.tasks.enhance.learners.reinforce import ChooseACount, StopOrContinue
from rulesight.tasks.enhance.learners.segmenter import fit_segmenter
from rulesight.tasks.enhance.model import Model
from rulesight.tasks.enhance.predictor import EnhancePredictor
from rulesight.tasks.enhance.samples import Sample, Split, ignored_classes, read_samples
from rulesight.tasks.enhance.scoring import write_validation
from rulesight.tasks.enhance.segmenters import TrainedSegmenter
from rulesight.tasks.enhance.trials import for_niqe, run_trials
from rulesight.training import Engine, Stage


def train(config: EnhanceConfig, engine: Engine) -> None:
    if config.init and "enhancer" not in config.model_fields_set:
        config = config.replace(enhancer=RunFolder(config.init).read_config(EnhanceConfig).enhancer)
    classes, niqe = read_classes(config.classes), config.niqe_model and NiqeModel.read(config.niqe_model)
    ignored = ignored_classes(classes, config)
    folders = {"dark": config.dark, "bright": config.bright} | ({"val": config.val} if config.val else {})
    pairs = {
        name: _listed(folder, name == "bright" and not config.segmenter, config, engine)
        for name, folder in folders.items()
    }
    with engine.status("Reading images"):
        samples = {name: _read(each, classes, ignored, config, engine) for name, each in pairs.items()}
    bright = Split.of(samples["bright"])
    dark = Split(samples["dark"], samples["val"]) if config.val else Split.of(samples["dark"])
    labelled = dark.train[0].mask is not None
    if not config.segmenter and bright.train[0].mask is None:
        raise InputError(f"No image in {config.bright} has a mask of its name. Add them, or give --segmenter.")
    if not config.segmenter:
        _check_classes_shown(samples["bright"], classes, ignored, config, engine)
    if labelled and dark.held_out[0].mask is None:
        raise InputError(f"{config.val} has no labels/, so it cannot choose the best policy. Add them, or drop --val.")
    if config.enhancer == "gan" and config.gan.guided and not labelled:
        raise ConfigError(f"--gan.guided needs labels for {config.dark}. Add them, or leave it out.")
    niqe = niqe or _fitted_niqe(samples["bright"])
    if config.reinforce.niqe_weight:
        _check_niqe([sample for each in samples.values() for sample in each], engine)
    if config.enhancer == "exposure" and config.curve != CurveSettings():
        engine.note("Warning: the settings of --curve have no effect without --enhancer curve.")
    if not labelled:
        engine.note("The dark images have no labels, so the policy learns from darkened copies of the bright ones.")

    torch.manual_seed(engine.seed_for("model"))
    with engine.status("Loading the model"):
        model = Model.pretrained(classes, config)
        _start_from_init(model, config, engine)
    files = [path for each in pairs.values() for pair in each for path in (pair.image, pair.mask)]
    engine.start(config, digest_files([config.classes, config.niqe_model, *files]))
    model.to(engine.device).niqe = niqe
    model.level = fmean(float(sample.photo.rgb().mean()) for sample in samples["bright"])

    if isinstance(model.segmenter, TrainedSegmenter):
        fit_segmenter(model.segmenter, bright, len(classes), config.head, engine)
    model.segmenter.requires_grad_(False)
    if isinstance(model.enhancer, Curves):
        fit_curves(model.enhancer, dark, config.curve, engine)
    elif isinstance(model.enhancer, GainMaps):
        fit_adversarially(model.enhancer, model.logits, dark, bright, config.gan, engine)
    if model.denoiser:
        fit_denoiser(model.denoiser, bright, config.denoiser.steps, engine)
    _fit_policy(model, dark, bright, config, engine)

    engine.save_model(model.weights())
    if engine.processes.is_main:
        paths = {sample.path for sample in dark.held_out + bright.held_out}
        held_out = {name: [pair for pair in pairs[name] if pair.image in paths] for name in pairs}
        with engine.status("Writing the report"):
            write_validation(EnhancePredictor(model, config, engine.folder), held_out)


def _start_from_init(model: Model, config: EnhanceConfig, engine: Engine) -> None:
    """Take over the networks of an earlier run, except those that its design lacks."""
    engine.load_init(model.segmenter.head, "own.head")
    for name, part in model.own_parts().items():
        engine.load_init(part, f"own.{name}", name)


def _listed(folder: Path, need_labels: bool, config: EnhanceConfig, engine: Engine) -> list[Pair]:
    pairs = find_pairs(folder, need_labels=need_labels)
    if len(pairs) > config.images:
        engine.note(f"Using {config.images:,} of the {len(pairs):,} images in {folder}. --images sets this.")
    return spread(pairs, config.images)


def _read(
    pairs: list[Pair], classes: Classes, ignored: list[int], config: EnhanceConfig, engine: Engine
) -> list[Sample]:
    samples = read_samples(pairs, classes, ignored, config.crop, engine.seed_for("crops"), outcome := Outcome())
    outcome.tell(engine)
    return samples


def _check_classes_shown(
    bright: list[Sample], classes: Classes, ignored: list[int], config: EnhanceConfig, engine: Engine
) -> None:
    shown = {value for sample in bright if sample.mask is not None for value in np.unique(sample.mask).tolist()}
    absent = [name for index, name in enumerate(classes.names) if index not in shown and index not in ignored]
    problem = f"No mask in {config.bright} shows {', '.join(map(repr, absent))}"
    if len(classes) - len(ignored) - len(absent) < 2:
        raise InputError(f"{problem}. Number the classes from 0; the value 255 means unlabelled.")
    if absent:
        engine.note(f"Warning: {problem}, so the segmenter cannot learn that.")


def _fitted_niqe(bright: list[Sample]) -> NiqeModel | None:
    images = ((sample.image(torch.device("cpu")), sample.is_cropped) for sample in bright)
    return NiqeModel.fit(
        grey_levels((for_niqe(image) if is_cropped else image)[0].numpy()) for image, is_cropped in images
    )


def _check_niqe(samples: list[Sample], engine: Engine) -> None:
    if small := [each.path for each in samples if not each.is_cropped and not is_large_enough(each.photo.shape)]:
        others = f", as are {len(small) - 1:,} more" if len(small) > 1 else ""
        engine.note(
            f"Warning: {small[0]} is too small for NIQE, which needs two blocks of {BLOCK} x {BLOCK} pixels{others}. "
            "NIQE has no say there."
        )


def _fit_policy(model: Model, dark: Split, bright: Split, config: EnhanceConfig, engine: Engine) -> None:
    settings, kind = config.reinforce, ChooseACount if config.policy == "count" else StopOrContinue
    stage = Stage("policy", settings.steps, validate_every=100)
    if (result := engine.finished(stage)) is None:
        weight, rng = settings.niqe_weight or 0, np.random.default_rng(engine.seed_for("exposures"))
        trials, held_out = (
            run_trials(model, darks, brights, rng, engine, with_niqe=weight > 0)
            for darks, brights in ((dark.train, bright.train), (dark.held_out, bright.held_out))
        )
        learner = kind(model.policy, settings, weight, held_out)
        result = engine.fit(stage, learner, lambda rng: trials.pick(rng.integers(len(trials.views), size=kind.batch)))
    model.policy.load_state_dict(result.weights)
