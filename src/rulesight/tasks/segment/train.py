"""Training: evidence from drawn scenes, embeddings, a warm start of the policy, then learning on the user's images."""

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
from rulesight.training import Engine


def train(given: SegmentConfig, engine: Engine) -> None:
    """Run every stage, then segment the training images into the run folder."""
    for path in given.out.glob("labels/**/*.tif"):
        if not path.name.startswith(PARTIAL_PREFIX) and not is_written_labels(path):
            raise RunError(f"{path} was edited or is another program's, and is kept. Move it, or give another --out.")
    with engine.status("Reading images"):
        dataset = read_dataset(given, engine.fail)
    config = dataset.config
    embedding_loss(dataset)  # A loss that needs labels is refused now, before anything is trained or written.
    if given.objects is None:
        engine.note(f"The objects look {config.objects}. If they do not, stop and give --objects.")
    if given.walls is None and config.walls is not None:
        engine.note(f"The walls look {config.walls}. If they do not, stop and give --objects tiled and --walls.")
    if wrong_range := range_warning(dataset.typical_diameters, config):
        engine.note(f"Warning: {wrong_range}")
    torch.manual_seed(engine.seed_for("model"))
    model = Model(config)
    engine.load_init(model)
    engine.start(config, dataset.fingerprint)
    model.to(engine.device)

    if config.evidence == "network":
        fit_evidence(model, dataset, engine)
    fit_embeddings(model, dataset, engine)
    warm_start(model, dataset, engine)
    if config.evidence == "network":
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
