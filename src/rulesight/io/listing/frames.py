"""Join the frames of a time-lapse that was saved a file to a frame."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from rulesight.errors import InputError
from rulesight.io.images.lazy import Failure, LazyImage
from rulesight.io.listing.patterns import Site


def by_time_lapse(sites: Sequence[Site]) -> list[list[Site]]:
    """Group the frames of each time-lapse, in the order of time. Any other site is a group of its own."""
    groups: dict[str | int, list[Site]] = defaultdict(list)
    for index, site in enumerate(sites):
        groups[site.time_lapse or index].append(site)
    ordered = [sorted(group, key=lambda site: site.t) for group in groups.values()]
    # Wells are compared time point by time point, so all of a plate start with its earliest frame.
    starts: dict[str | None, int] = {}
    for first in (group[0] for group in ordered if group[0].time_lapse and group[0].well):
        starts[first.plate] = min(first.t, starts.get(first.plate, first.t))
    return [
        _with_gaps(each, starts[each[0].plate] if each[0].time_lapse and each[0].well else each[0].t)
        for each in ordered
    ]


def _with_gaps(sites: list[Site], start: int) -> list[Site]:
    """Keep the places of a few missing frames, so that the others keep their times."""
    numbers = [site.t for site in sites]
    step = min((later - earlier for earlier, later in pairwise(numbers)), default=numbers[0] - start)
    if not step or any((number - numbers[0]) % step for number in numbers):
        return sites
    first = start + (numbers[0] - start) % step
    n_missing = (numbers[-1] - first) // step + 1 - len(sites)
    if n_missing > len(sites) / 2:
        if first == numbers[0]:
            return sites
        late = f"{sites[0].files[0].path} is its well's first frame, but other wells start at frame {start}."
        return [replace(sites[0], fault=f"{late} Add the missing frames, or give --pattern a plate group.")]
    filled, by_number = list[Site](), dict(zip(numbers, sites, strict=True))
    for t in range(numbers[-1], first - 1, -step):
        later = by_number.get(t) or filled[-1]
        fault = f"{later.files[0].path} has no file for frame {t} before it. Add that file."
        filled.append(by_number.get(t) or replace(later, t=t, fault=fault))
    return filled[::-1]


def join_frames(sites: Sequence[Site], images: Sequence[list[LazyImage | Failure]]) -> Iterator[LazyImage | Failure]:
    """Take one group's sites with the series of each, and give one image for each series."""
    name = sites[0].time_lapse
    images = _with_stand_ins(images) if name else images
    for index, first in enumerate(images[0]):
        joined_id = name + first.id.removeprefix(sites[0].id) if name else first.id
        if name is None or len(sites) == 1:
            yield replace(first, id=joined_id)
            continue
        try:
            frames = [_checked(series, index, images[0]) for series in images]
            yield _joined(frames, joined_id, name, _step(sites, frames))
        except InputError as error:
            yield Failure(joined_id, first.paths, first.plate, first.well, first.site, str(error))


def _with_stand_ins(images: Sequence[list[LazyImage | Failure]]) -> Sequence[list[LazyImage | Failure]]:
    """Let a damaged or missing frame keep its place, and fail alone when it is read."""
    good = next((series[0] for series in images if len(series) == 1 and isinstance(series[0], LazyImage)), None)
    return [
        [replace(good, id=each.id, paths=each.paths, file_ids=(), slice_ids=(), fault=each.message)]
        if good is not None and isinstance(each := series[0], Failure)
        else series
        for series in images
    ]


def _checked(series: list[LazyImage | Failure], index: int, of_first: list[LazyImage | Failure]) -> LazyImage:
    frame, first = series[min(index, len(series) - 1)], of_first[index]
    if isinstance(frame, Failure):
        raise InputError(frame.message)
    assert isinstance(first, LazyImage)  # it was checked before the others
    if frame.n_time_points > 1:
        raise InputError(f"{frame.paths[0]} has {frame.n_time_points} time points. Drop the group t from --pattern.")
    for what, own, usual in (
        ("the number of series", len(series), len(of_first)),
        ("the shape", frame.shape, first.shape),
        ("the number of channels", frame.n_channels, first.n_channels),
        ("the channels", *(each.channel_names if len(each.paths) > 1 else () for each in (frame, first))),
    ):
        if own != usual:
            raise InputError(
                f"{frame.paths[0]} differs in {what} from the first frame, {first.paths[0].name}: {own}, not {usual}. "
                "Export all frames alike."
            )
    return frame


def _step(sites: Sequence[Site], frames: Sequence[LazyImage]) -> int:
    """Give the step of the numbers in the names, which must be the same throughout."""
    steps = [later.t - earlier.t for earlier, later in pairwise(sites)]
    step = min(steps)
    for site, own, (frame, following) in zip(sites, steps, pairwise(frames), strict=False):
        if own == 0:
            raise InputError(f"{frame.paths[0]} and {following.paths[0]} are both frame {site.t}. Remove one.")
        if own > step > 0:
            raise InputError(
                f"{frame.paths[0]} is followed by frame {site.t + own}, so frame {site.t + step} is missing. "
                "Add it, or number the frames in equal steps."
            )
    return step


def _joined(frames: Sequence[LazyImage], joined_id: str, name: str, step: int) -> LazyImage:
    first = frames[0]
    stored = [(axis, length) for axis, length in zip(first.axes, first.stored_shape, strict=True) if axis != "T"]
    return replace(
        first,
        id=joined_id,
        axes="T" + "".join(axis for axis, _ in stored),
        stored_shape=(len(frames), *(length for _, length in stored)),
        dtype=np.result_type(*{frame.dtype for frame in frames}).name,
        n_time_points=len(frames),
        warnings=tuple(dict.fromkeys(warning for frame in frames for warning in frame.warnings)),
        can_stream=all(frame.can_stream for frame in frames),
        file_ids=(name,),
        # If the numbers skip, the files may be a selection, and their interval that of the whole recording.
        interval=first.interval if step == 1 else None,
        frames=tuple(frames),
    )
