"""Training: from the ready model, or from synthetic images, to a model that has learned from the user's own."""

import shutil

import torch

from rulesight.atomic import PARTIAL_PREFIX
from rulesight.errors import RunError
from rulesight.io.labels import is_written_labels
from rulesight.runs.results import PARTS
from rulesight.tasks.segment.config import SegmentConfig
from rulesight.tasks.segment.dataset import read_dataset
from rulesight.tasks.segment.inputs import list_inputs
from rulesight.tasks.segment.model import Model
from rulesight.tasks.segment.predictor import SegmentPredictor
from rulesight.tasks.segment.results.batch import write_results
from rulesight.tasks.segment.results.tally import range_warning
from rulesight.tasks.segment.stages.adaptation import adapt
from rulesight.tasks.segment.stages.embeddings import embedding_loss, fit_embeddings
from rulesight.tasks.segment.stages.evidence import fit_evidence
from rulesight.tasks.segment.stages.rewards import learn_from_rewards
from rulesight.tasks.segment.stages.warm_start import warm_start
from rulesight.tasks.segment.starting import choose_start
from rulesight.tasks.segment.survey import inferences
from rulesight.training import Engine


def train(given: SegmentConfig, engine: Engine) -> None:
    """Run every stage, then segment the training images into the run folder."""
    for path in given.out.glob("labels/**/*.tif"):
        if not path.name.startswith(PARTIAL_PREFIX) and not is_written_labels(path):
            raise RunError(f"{path} was edited or is another program's, and is kept. Move it, or give another --out.")
    given, ready = choose_start(given, engine.note)
    with engine.status("Reading images"):
        dataset = read_dataset(given, engine.fail)
    config = dataset.config
    embedding_loss(dataset)  # A loss that needs labels is refused now, before anything is trained or written.
    for line in inferences(given, config):
        engine.note(line)
    if wrong_range := range_warning(dataset.typical_diameters, config):
        engine.note(f"Warning: {wrong_range}")
    torch.manual_seed(engine.seed_for("model"))
    model = Model(config)
    if ready is None:
        engine.load_init(model)
    else:
        model.start_from(ready)
    engine.start(config, dataset.fingerprint)
    model.to(engine.device)

    fit_evidence(model, dataset, engine)
    fit_embeddings(model, dataset, engine)
    warm_start(model, dataset, engine)
    if config.evidence != "filters":
        adapt(model, dataset, engine)
    learn_from_rewards(model, dataset, engine)

    engine.save_model(model.state_dict())
    if not engine.processes.is_main:
        return
    with engine.status("Segmenting the training images"):
        # A pool of processes is no option here: it would run the script that called `train` again.
        results = write_results(SegmentPredictor(model, engine.folder), list_inputs(config.images, config), config.out)
        shutil.rmtree(config.out / PARTS, ignore_errors=True)
    for failure in results.failures:
        if failure not in engine.failures:
            engine.fail(failure)
    for warning in results.warnings:
        if warning != wrong_range:
            engine.note(f"Warning: {warning}")
