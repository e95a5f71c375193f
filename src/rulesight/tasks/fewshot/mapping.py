"""Mapping the images of a batch, in this process or in several."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rulesight.errors import InputError, RunError
from rulesight.io.images.lazy import LazyImage
from rulesight.io.photos import Mask
from rulesight.io.photos.planes import Source, read_plane
from rulesight.parallel import Died, ProcessPool
from rulesight.runs.folder import RunFolder
from rulesight.tasks.batch import within_memory
from rulesight.tasks.fewshot.config import PredictOptions
from rulesight.tasks.fewshot.predictor import FewshotPredictor
from rulesight.threads import keep_to_one_thread, usable_cores

_LONGEST_VIEW = 4096  # pixels
_WORTH_A_POOL = 4e6  # pixels; fewer are done before the processes have loaded the model


class Mapped(NamedTuple):
    mask: Mask
    view: NDArray[np.uint8]
    warnings: tuple[str, ...]


Result = Mapped | InputError | Died


@contextmanager
def mapping(
    predictor: FewshotPredictor, sources: Sequence[Source], options: PredictOptions
) -> Iterator[Iterator[Result]]:
    """Give a result for each image, in their order."""
    channels = options.channel or predictor.config.channel
    if (count := _count_workers(predictor, sources, options.workers)) == 1:
        yield map(partial(_map, predictor, channels), sources)
        return
    with ProcessPool(count, keep_to_one_thread) as pool:
        yield pool.map(partial(_map_on_worker, predictor.folder.path.absolute(), predictor.stamp, channels), sources)


def checked(result: Result, source: Source) -> Mapped:
    if isinstance(result, Died):
        raise InputError(f"{source.paths[0]} killed its worker, most likely for lack of memory. Try fewer --workers.")
    if isinstance(result, InputError):
        raise result
    return result


def _count_workers(predictor: FewshotPredictor, sources: Sequence[Source], asked: int | None) -> int:
    sizes = [math.prod(each.shape) for each in sources if isinstance(each, LazyImage)]
    # One process fills a GPU, and a copy of it could not use the GPU at all.
    if not sizes or next(predictor.model.parameters()).device.type != "cpu":
        return 1
    # With fewer images than cores, the threads of one process keep more of them busy.
    is_worth_it = sum(sizes) > _WORTH_A_POOL and len(sizes) >= usable_cores()
    return min(asked or (usable_cores() if is_worth_it else 1), len(sizes))


def _map(predictor: FewshotPredictor, channels: Sequence[str], source: Source) -> Mapped | InputError:
    """Return an error, since raising it would end the work on the other images."""
    try:
        with within_memory(source.paths[0]):
            photo = predictor.channels.photo(read_plane(source, channels))
            return Mapped(predictor.classify(photo), photo.thumbnail(_LONGEST_VIEW), photo.warnings)
    except InputError as error:
        return InputError(str(error))  # without the traceback, which holds the pixels


def _map_on_worker(run: Path, stamp: int | None, channels: Sequence[str], source: Source) -> Mapped | InputError:
    return _map(_loaded(run, stamp), channels, source)


@lru_cache(1)
def _loaded(run: Path, stamp: int | None) -> FewshotPredictor:
    predictor = FewshotPredictor.load(RunFolder(run), "cpu")
    if predictor.stamp != stamp:
        raise RunError(f"The model in {run} has changed since this prediction began. Start the prediction again.")
    return predictor
