"""Finding objects, training and loading from Python."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

from rulesight.config import TrainConfig
from rulesight.errors import ConfigError, RunError
from rulesight.runs.folder import INFO, REPORT, RunFolder
from rulesight.runs.writer import across_formats, check_out
from rulesight.tasks import TASKS
from rulesight.threads import using_threads, wait_passively
from rulesight.training.progress import Display

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray
    from pandas import DataFrame

    from rulesight.tasks.segment.measure import Measurement
    from rulesight.tasks.segment.plates.from_python import Comparison
    from rulesight.tasks.segment.predictor import Segmentation, SegmentPredictor
    from rulesight.tasks.segment.rules import Rule


@dataclass(frozen=True)
class Run:
    """A finished training.

    Attributes:
        path: The run folder, which `load` takes.
        report: Its report.html.
        failures: One message for each input that was skipped.
    """

    path: Path
    report: Path
    failures: list[str]


@overload
def train(config: TrainConfig) -> Run: ...
@overload
def train(config: "ArrayLike | Path | Sequence[ArrayLike | Path]", **settings: Any) -> "SegmentPredictor": ...
def train(config: Any, **settings: Any) -> Any:
    """Train a model. Progress goes to standard error, or to the notebook.

    Args:
        config: The settings of any task, whose run folder is then written. Or the images for `segment`: an array or
            a path, or a list of them.
        settings: With images, any settings of `SegmentConfig`, of which only `diameter` is needed. `labels` may be
            arrays too, with None for an image that has none, and `init` may be a model.

    Returns:
        For a config, the `Run`. For images, the model, which has the methods `predict` and `save`.

    Raises:
        RulesightError: The settings, the inputs or the run folder cannot be used.

    Examples:
        `steps=1` makes this a quick trial. Leave it out in real use.

        >>> import rulesight, skimage
        >>> model = rulesight.train(coins := skimage.data.coins(), diameter=(35, 70), steps=1)
        >>> model.save("coins.model")
        >>> rulesight.load("coins.model").predict(coins).count
        24
    """
    if not isinstance(config, TrainConfig):
        wait_passively()
        with Display().status("Loading torch", announce=False):
            train_on_images = TASKS["segment"].resolve("train:train_on_images")
        return train_on_images(config, settings)
    if settings:
        raise ConfigError(f"Give {min(settings)} within the config, or give images in the config's place.")
    check_out(config)  # Before the imports below, which take seconds.
    wait_passively()
    name, _, pretraining = config.task.partition(" ")
    task = TASKS[name]
    with Display().status("Loading torch", announce=False):
        work = task.resolve(task.ready.pretrain if pretraining and task.ready else task.train)
        from rulesight.training import Engine
    with Engine(config) as engine:
        if current := across_formats(config, engine.note):
            work(current, engine)
    return Run(config.out, config.out / REPORT, engine.failures)


def load(path: str | Path, device: str = "auto") -> Any:
    """Load a run folder or a saved model onto `device`: auto, cpu, cuda or mps. No code in it is run.

    Returns:
        The predictor of the run's task. Its method `predict` takes arrays, as in the example of `train`.

    Raises:
        RulesightError: The folder is no finished run, is damaged, or needs a newer rulesight.
    """
    folder = RunFolder(path)
    task = folder.info.task
    if task.endswith(" pretrain"):
        raise RunError(f"{path} is a ready model, which needs a description. Give it to `find` as its model.")
    if task not in TASKS:
        raise RunError(f"{folder.path / INFO} names the task {task!r}, which this rulesight lacks. Upgrade rulesight.")
    wait_passively()
    return TASKS[task].load("predictor").load(folder, device)


def find(
    image: "ArrayLike | Path",
    diameter: tuple[float, float] | tuple[str, str] | None = None,
    *,
    shape: str | None = None,
    objects: str | None = None,
    walls: str | None = None,
    rules: "Sequence[Rule]" = (),
    axes: str | None = None,
    channel: int | str | None = None,
    nuclei: int | str | None = None,
    pixel_size: float | Sequence[float] | None = None,
    boundaries: "NDArray[Any] | None" = None,
    superpixels: "NDArray[Any] | None" = None,
    model: str | Path | None = None,
    threads: int | None = None,
    views: int | None = None,
    keep: str | Sequence[str] = (),
    drop: Sequence[str] = (),
) -> "Segmentation":
    """Outline the objects of one image, stack or time-lapse with the ready model. It says what it infers.

    Args:
        image: A file, or an array of NumPy, Dask or Zarr: (Y, X) or (Z, Y, X), of any number type. A last axis of
            length 3 holds colours. With `channel`, the one short axis holds channels. Named axes are followed.
        diameter: Of the smallest and the largest object, as of a circle or ball of equal size: in pixels along x,
            or as text with a unit, such as ("8um", "20um"). Left out, it is estimated.
        shape: "round", "rod", "convex" or "any". Left out, it is inferred; with `diameter` and `objects` it is round.
        objects: "bright", "dark", "tiled" (parted by walls, with no background) or "any". Left out, it is inferred.
        walls: "bright" or "dark", for tiled objects. Left out, it is inferred.
        rules: Rules from `rulesight.rules` that add to or replace the defaults.
        axes: A letter for each axis, for any other layout: T, Z, Y, X, C for channels, S for colours.
        channel: The channel to segment, counted from 1, or its name in a file.
        nuclei: The channel of a nuclear stain. The objects are then whole cells, which `channel` shows.
        pixel_size: Micrometres along both y and x, or (y, x) or (z, y, x).
        boundaries: Your own boundary map, of the image's spatial shape.
        superpixels: Your own superpixels, of the image's spatial shape.
        model: A run of `segment pretrain`, in place of the model that is shipped.
        threads: The cores to compute on. Left out, all of them, but at most 8.
        views: The turned and mirrored views to read the image in, from 1 to 8. More are slower and better.
        keep: Tests of the table's columns that objects must pass, such as "c1_mean>60".
        drop: Flags whose objects are removed, such as "border".

    Returns:
        The objects: `labels` of the image's spatial shape, their `count`, `confidence` and `table`, the image's
        `trust`, and a picture from `overlay()`.

    Raises:
        RulesightError: The image or the description cannot be used.

    Examples:
        >>> from skimage import data
        >>> find(data.coins(), diameter=(35, 70), objects="bright").count
        24
    """
    import numpy as np

    from rulesight.tasks.segment.find import find_in_image
    from rulesight.tasks.segment.settings.find import FindSettings

    sizes = None if pixel_size is None else np.ravel(pixel_size).tolist()
    described: dict[str, Any] = {
        "diameter": diameter,
        "shape": shape,
        "objects": objects,
        "walls": walls,
        "rules": rules,
        "views": views,
        "keep": keep,
        "drop": drop,
    }
    read: dict[str, Any] = {"axes": axes, "channel": channel, "nuclei": nuclei, "pixel_size": sizes, "model": model}
    with using_threads(threads):
        return find_in_image(image, FindSettings(**described, **read), Display().note, boundaries, superpixels)


def compare(
    results: Mapping[Any, Any], plate_map: "str | Path | DataFrame", *, controls: str | Sequence[str] = ()
) -> "Comparison":
    """Sum up wells, compare conditions and fit dose responses, as `--plate-map` does.

    Args:
        results: For each well, or each pair of plate and well, a result of `find`, `predict` or `measure`, or its
            table. A well with several images has a list of them.
        plate_map: A file, or a data frame laid out like one.
        controls: The negative condition, or the negative and the positive one.

    Returns:
        The data frames `wells`, `conditions`, `comparisons`, `curves` and `z_primes`.

    Raises:
        RulesightError: The plate map or the controls do not fit the wells.
    """
    from rulesight.tasks.segment.plates.from_python import compare_results

    return compare_results(results, plate_map, [controls] if isinstance(controls, str) else controls, Display().note)


def measure(
    image: "ArrayLike",
    labels: "ArrayLike",
    *,
    axes: str | None = None,
    pixel_size: float | Sequence[float] | None = None,
    background: bool = False,
    ring: float | str | None = None,
    cells: int | None = None,
    nuclei: int | None = None,
    spots: int | Sequence[int] | None = None,
    spot_diameter: float | str | Sequence[float | str] | None = None,
    profile: bool = False,
    flat_field: "ArrayLike | Path | None" = None,
    stains: str | None = None,
    stain_vectors: "str | ArrayLike | None" = None,
    glass: Sequence[float] | None = None,
    positive: str | Sequence[str] | Mapping[str, str] | None = None,
    keep: str | Sequence[str] = (),
    drop: Sequence[str] = (),
) -> "Measurement":
    """Measure the objects of one image or stack, as `segment measure` does. It needs no model.

    Args:
        image: (Y, X) or (Z, Y, X), with any channels on a first or last axis.
        labels: The image's spatial shape, with 0 for the background and any whole number for each object. A mask
            with one value is split into its connected parts.
        axes: A letter for each axis of the image, for any other layout: Z, Y, X, C for channels, S for colours.
        pixel_size: Micrometres along both y and x, or (y, x) or (z, y, x).
        background: Subtract the background, measured away from all objects.
        ring: The width of a band to measure round each object, in pixels or as text such as "2um".
        cells: The channel along which to grow a cell from each object, counted from 1.
        nuclei: If the objects are whole cells, the channel of their nuclei, counted from 1.
        spots: The channel in which to find spots, counted from 1, or two channels to compare.
        spot_diameter: The width of a spot at half its height, or the least and the greatest, in pixels or as text.
        profile: Add texture, granularity and hundreds of other features, under CellProfiler's names.
        flat_field: A picture of an even sample, or its file, by which to even out the light.
        stains: "he" or "hdab", to measure the optical densities in a colour image.
        stain_vectors: "auto" to estimate the colours of both stains, or their densities as two rows of R, G and B.
        glass: The colour of clear glass, for a slide that shows none.
        positive: A test that classes the objects, such as "dab_od>0.2", or several, which may have names.
        keep: Tests that objects or spots must pass, such as "c1_mean>60".
        drop: Flags whose objects are removed: "border" or "saturated".

    Returns:
        The data frame `table`, the kept `labels`, what was `removed`, and any `classes`, `spots`, `cells`, `nuclei`,
        `background` and `slide`.

    Raises:
        RulesightError: The image, the labels or a setting cannot be used.

    Examples:
        >>> measure([[1, 3, 0, 8]], [[7, 7, 0, 2]]).table[["label", "area_px", "c1_mean"]].values.tolist()
        [[2.0, 1.0, 8.0], [7.0, 2.0, 2.0]]
    """
    import numpy as np

    from rulesight.tasks.segment.measure import measure_array
    from rulesight.tasks.segment.settings import MeasureSettings

    sizes = None if pixel_size is None else np.ravel(pixel_size).tolist()
    asked: dict[str, Any] = {"background": background, "ring": ring, "cells": cells, "stains": stains}
    asked |= {"spots": spots, "spot_diameter": spot_diameter, "positive": positive, "axes": axes, "pixel_size": sizes}
    asked |= {"profile": profile, "stain_vectors": stain_vectors, "glass": glass, "nuclei": nuclei}
    asked |= {"keep": keep, "drop": drop}
    is_array = not (flat_field is None or isinstance(flat_field, str | Path))
    settings = MeasureSettings(**asked, flat_field=None if is_array else flat_field)
    return measure_array(np.asarray(image), np.asarray(labels), settings, np.asarray(flat_field) if is_array else None)
