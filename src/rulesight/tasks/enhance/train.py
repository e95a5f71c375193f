"""Training: the segmenter on the bright images, the enhancer without pairs, and then the policy."""

from pathlib import Path

import numpy as np
import torch

from rulesight.errors import ConfigError, InputError
from rulesight.io.photos import Classes, Pair, digest_files, find_pairs, read_classes
from rulesight.metrics.niqe import BLOCK, NiqeModel, grey_levels, is_large_enough
from rulesight.nn.pretrained import load_pretrained
from rulesight.tasks.batch import Outcome, spread
from rulesight.tasks.enhance.config import EnhanceConfig
from rulesight.tasks.enhance.enhancers import AttentionUNet, Curves
from rulesight.tasks.enhance.learners.adversarial import fit_adversarially
from rulesight.tasks.enhance.learners.curves import fit_curves
from rulesight.tasks.enhance.learners.reinforce import ChooseACount, StopOrContinue
from rulesight.tasks.enhance.learners.segmenter import fit_segmenter
from rulesight.tasks.enhance.model import Model
from rulesight.tasks.enhance.predictor import EnhancePredictor
from rulesight.tasks.enhance.samples import Sample, Split, read_samples
from rulesight.tasks.enhance.scoring import write_validation
from rulesight.tasks.enhance.segmenters import TrainedSegmenter
from rulesight.tasks.enhance.trials import for_niqe, run_trials
from rulesight.training import Engine, Stage


def train(config: EnhanceConfig, engine: Engine) -> None:
    classes, niqe = read_classes(config.classes), config.niqe_model and NiqeModel.read(config.niqe_model)
    folders = {"dark": config.dark, "bright": config.bright} | ({"val": config.val} if config.val else {})
    pairs = {
        name: _listed(folder, name == "bright" and not config.segmenter, config, engine)
        for name, folder in folders.items()
    }
    with engine.status("Reading images"):
        samples = {name: _read(each, classes, config, engine) for name, each in pairs.items()}
    bright = Split.of(samples["bright"])
    dark = Split(samples["dark"], samples["val"]) if config.val else Split.of(samples["dark"])
    labelled = dark.train[0].mask is not None
    if not config.segmenter and bright.train[0].mask is None:
        raise InputError(f"No image in {config.bright} has a mask of its name. Add them, or give --segmenter.")
    if not config.segmenter:
        _check_classes_shown(samples["bright"], classes, config, engine)
    if labelled and dark.held_out[0].mask is None:
        raise InputError(f"{config.val} has no labels/, so it cannot choose the best policy. Add them, or drop --val.")
    if config.enhancer == "gan" and config.gan.guided and not labelled:
        raise ConfigError(f"--gan.guided needs labels for {config.dark}. Add them, or leave it out.")
    niqe = niqe or _fitted_niqe(samples["bright"])
    _check_niqe(niqe, [sample for each in samples.values() for sample in each], labelled, engine)

    torch.manual_seed(engine.seed_for("model"))
    with engine.status("Loading the model"):
        model = Model.pretrained(classes, config)
        engine.load_init(model.own_parts(), "own")
        needs_own_backbone = config.enhancer == "gan" and config.segmenter
        backbone = (
            load_pretrained(config.backbone, "--backbone", "resnet") if needs_own_backbone else model.segmenter.network
        )
    files = [path for each in pairs.values() for pair in each for path in (pair.image, pair.mask)]
    engine.start(config, digest_files([config.classes, config.niqe_model, *files]))
    model.to(engine.device).niqe = niqe

    if isinstance(model.segmenter, TrainedSegmenter):
        fit_segmenter(model.segmenter, bright, len(classes), config.head, engine)
    model.segmenter.requires_grad_(False)
    if isinstance(model.enhancer, Curves):
        fit_curves(model.enhancer, dark, config.curve, engine)
    elif isinstance(model.enhancer, AttentionUNet):
        fit_adversarially(model.enhancer, backbone, model.segmenter, dark, bright, config.gan, engine)
    _fit_policy(model, dark, bright, config, engine)

    engine.save_model(model.weights())
    if engine.processes.is_main:
        paths = {sample.path for sample in dark.held_out + bright.held_out}
        held_out = {name: [pair for pair in pairs[name] if pair.image in paths] for name in pairs}
        with engine.status("Writing the report"):
            write_validation(EnhancePredictor(model, config, engine.folder), held_out)


def _listed(folder: Path, need_labels: bool, config: EnhanceConfig, engine: Engine) -> list[Pair]:
    pairs = find_pairs(folder, need_labels=need_labels)
    if len(pairs) > config.images:
        engine.note(f"Using {config.images:,} of the {len(pairs):,} images in {folder}. --images sets this.")
    return spread(pairs, config.images)


def _read(pairs: list[Pair], classes: Classes, config: EnhanceConfig, engine: Engine) -> list[Sample]:
    samples = read_samples(pairs, classes, config.crop, engine.seed_for("crops"), outcome := Outcome())
    outcome.tell(engine)
    return samples


def _check_classes_shown(bright: list[Sample], classes: Classes, config: EnhanceConfig, engine: Engine) -> None:
    shown = {value for sample in bright if sample.mask is not None for value in np.unique(sample.mask).tolist()}
    absent = [name for index, name in enumerate(classes.names) if index not in shown]
    problem = f"No mask in {config.bright} shows {', '.join(map(repr, absent))}"
    if len(classes) - len(absent) < 2:
        raise InputError(f"{problem}. Number the classes from 0; the value 255 means unlabelled.")
    if absent:
        engine.note(f"Warning: {problem}, so the segmenter cannot learn that.")


def _fitted_niqe(bright: list[Sample]) -> NiqeModel | None:
    images = ((sample.image(torch.device("cpu")), sample.is_cropped) for sample in bright)
    return NiqeModel.fit(
        grey_levels((for_niqe(image) if is_cropped else image)[0].numpy()) for image, is_cropped in images
    )


def _check_niqe(niqe: NiqeModel | None, samples: list[Sample], labelled: bool, engine: Engine) -> None:
    small = [sample.path for sample in samples if not sample.is_cropped and not is_large_enough(sample.photo.shape)]
    others = f", as are {len(small) - 1:,} more" if len(small) > 1 else ""
    cause = (
        f"{small[0]} is too small for NIQE, which needs two blocks of {BLOCK} x {BLOCK} pixels{others}" if small else ""
    )
    if not labelled and (niqe is None or len(small) == len(samples)):
        cause = cause or "The bright images are too flat to fit NIQE"
        raise InputError(f"{cause}. Without labels NIQE is the only reward, so add labels or other images.")
    if small:
        engine.note(f"Warning: {cause}. NIQE has no say there.")
    if not labelled:
        engine.note("The dark images have no labels, so the policy learns from NIQE alone.")


def _fit_policy(model: Model, dark: Split, bright: Split, config: EnhanceConfig, engine: Engine) -> None:
    settings, kind = config.reinforce, ChooseACount if config.policy == "count" else StopOrContinue
    stage, labelled = Stage("policy", settings.steps, validate_every=100), dark.train[0].mask is not None
    if (result := engine.finished(stage)) is None:
        weight = kind.usual_niqe_weight if settings.niqe_weight is None else settings.niqe_weight
        weight = weight if labelled else weight or 1
        # With more of one kind, always making the same choice would be nearly the best policy.
        others = spread(bright.train, len(dark.train))
        trials, held_out = (
            run_trials(model, samples, engine, with_iou=labelled, with_niqe=weight > 0)
            for samples in (dark.train + others, dark.held_out + bright.held_out)
        )
        learner = kind(model.policy, settings, weight, held_out)
        result = engine.fit(stage, learner, lambda rng: trials.pick(rng.integers(len(trials.views), size=kind.batch)))
    model.policy.load_state_dict(result.weights)
