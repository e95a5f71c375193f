"""`segment train`: learn a model, and then write its results on the training images into the run folder."""

import re
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rulesight.atomic import PARTIAL_PREFIX
from rulesight.errors import ConfigError, InputError, RunError
from rulesight.io.images.labels import is_written_labels
from rulesight.runs.folder import RunFolder
from rulesight.runs.results import PARTS
from rulesight.runs.writer import check_out, write_model_file
from rulesight.tasks.segment.batch.run import write_results
from rulesight.tasks.segment.frames import is_path
from rulesight.tasks.segment.images.listed import ImageList, list_inputs
from rulesight.tasks.segment.learn.examples import FEEDBACK, feedback_by_image, several, write_examples
from rulesight.tasks.segment.learn.stages import learn
from rulesight.tasks.segment.predictor import SegmentPredictor
from rulesight.tasks.segment.settings import Reading, SegmentConfig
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
        results = write_results(model.segmenter(engine.folder), _still_there(config), config.out)
        shutil.rmtree(config.out / PARTS, ignore_errors=True)
    for failure in results.failures:
        if not failure.startswith(tuple(engine.failures)):
            engine.fail(failure)
    for warning in results.warnings:
        if warning != warned:
            engine.note(f"Warning: {warning}")


def train_on_images(images: Any, settings: dict[str, Any]) -> SegmentPredictor:
    """Take arrays or paths. Without `out`, only the model is kept, for as long as its predictor lives."""
    with tempfile.TemporaryDirectory(prefix="rulesight-") as scratch:
        config = _with_files(images, settings, Path(scratch))
        check_out(config)
        with _without_scratch_paths(Path(scratch)), Engine(config) as engine:
            if settings.get("out") is None:
                engine.save_model(learn(config, engine)[0].stored())
            else:
                train(config, engine)
        if settings.get("out") is not None:
            return SegmentPredictor.load(engine.folder, config.device)
        home = tempfile.TemporaryDirectory(prefix="rulesight-")
        write_model_file(engine.folder, engine.folder.read_config(SegmentConfig), path := Path(home.name, "model"))
    predictor = SegmentPredictor.load(RunFolder(path), config.device)
    weakref.finalize(predictor, home.cleanup)
    return predictor


@contextmanager
def _without_scratch_paths(scratch: Path) -> Iterator[None]:
    """Call an array by its place in the list, and not by a file that the user never saw."""
    try:
        yield
    except InputError as error:
        raise InputError(
            re.sub(rf"{re.escape(str(scratch))}\S*?(\w+)(\.ome\.tif|\.tif|\.csv|(?=\s))", r"\1", str(error))
        ) from error


def _with_files(images: Any, settings: dict[str, Any], scratch: Path) -> SegmentConfig:
    if isinstance(init := settings.get("init"), SegmentPredictor) and init.folder:
        if "diameter" not in settings:
            names = "diameter", "shape", "objects", "walls", "rules", "nuclei"
            said = init.config.model_dump(mode="json", include=set(names), exclude_none=True)
            settings = SegmentConfig._yielding_to(said, settings) | settings
        init = init.folder.path
    settings = {"tensorboard": settings.get("out") is not None} | settings
    settings |= {"out": settings.get("out") or scratch / "run", "init": init}
    if "images" in settings:
        raise ConfigError("The images are the first argument of `train`. Give them only there.")
    given = [settings[name] for name in FEEDBACK if settings.get(name) is not None]
    others = {name: value for name, value in settings.items() if name not in FEEDBACK}
    if all(map(is_path, [*several(images), *given])):
        files = {name: settings[name] for name in FEEDBACK if settings.get(name) is not None}
        return SegmentConfig(images=tuple(several(images)), **others, **files)
    if settings.get("clicks") is not None:
        if len(given) > 1:
            raise ConfigError("Give clicks without other feedback. To add outlines, paint them into `clicks.labels`.")
        others["partial"] = True
    sizes = settings.get("pixel_size")
    reading = Reading(axes=settings.get("axes"), channel=settings.get("channel"), pixel_size=sizes)
    written = write_examples(several(images), feedback_by_image(images, settings), reading, scratch)
    if given and not written:
        raise InputError("The labels, points or clicks hold no object. Mark or correct some, or leave them out.")
    return SegmentConfig(images=(scratch / "images",), **others | written | {"axes": None, "pixel_size": None})


def _still_there(config: SegmentConfig) -> ImageList:
    """List the images again. Those that were moved during the training must not cost the report."""
    gone = [f"{path} is no longer there, so it has no results." for path in config.images if not path.exists()]
    try:
        inputs = list_inputs([path for path in config.images if path.exists()] or config.images, config)
    except InputError as error:
        return ImageList([], [], gone or [str(error)])
    return ImageList(inputs.items, inputs.skipped, gone + inputs.warnings)
