"""`segment train`: learn a model, and then write its results on the training images into the run folder."""

import shutil

from rulesight.atomic import PARTIAL_PREFIX
from rulesight.errors import InputError, RunError
from rulesight.io.images.labels import is_written_labels
from rulesight.runs.results import PARTS
from rulesight.tasks.segment.config import SegmentConfig
from rulesight.tasks.segment.inputs.entries import ImageList, list_inputs
from rulesight.tasks.segment.predictor import SegmentPredictor
from rulesight.tasks.segment.results.batch import write_results
from rulesight.tasks.segment.stages.sequence import learn
from rulesight.training import Engine


def train(given: SegmentConfig, engine: Engine) -> None:
    for path in given.out.glob("labels/**/*.tif"):
        if not path.name.startswith(PARTIAL_PREFIX) and not is_written_labels(path):
            raise RunError(f"{path} was edited or is another program's, and is kept. Move it, or give another --out.")
    model, warned = learn(given, engine)
    config = model.config
    engine.save_model(model.stored())
    if not engine.processes.is_main:
        return
    with engine.status("Segmenting the training images"):
        # A pool of processes is no option here: it would run the script that called `train` again.
        results = write_results(SegmentPredictor(model, engine.folder), _still_there(config), config.out)
        shutil.rmtree(config.out / PARTS, ignore_errors=True)
    for failure in results.failures:
        if not failure.startswith(tuple(engine.failures)):
            engine.fail(failure)
    for warning in results.warnings:
        if warning != warned:
            engine.note(f"Warning: {warning}")


def _still_there(config: SegmentConfig) -> ImageList:
    """List the images again. Those that were moved during the training must not cost the report."""
    gone = [f"{path} is no longer there, so it has no results." for path in config.images if not path.exists()]
    try:
        inputs = list_inputs([path for path in config.images if path.exists()] or config.images, config)
    except InputError as error:
        return ImageList([], [], gone or [str(error)])
    return ImageList(inputs.items, inputs.skipped, gone + inputs.warnings)
