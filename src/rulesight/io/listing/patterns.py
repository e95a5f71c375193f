"""Read plate, well, site, channel, time and slice from paths, and join the files of each site and time-lapse."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from rulesight.errors import ConfigError, InputError
from rulesight.io.images.lazy import Failure, LazyImage
from rulesight.io.listing.discovery import ImageFile

GROUPS = ("plate", "well", "site", "channel", "t", "z")
UNMATCHED = "not matched by --pattern"
SEPARATORS = "_-. "
PREFIXES = {
    "channel": re.compile(r"(?<![a-z])(w|c|ch|channel)$", re.IGNORECASE),
    "t": re.compile(r"(?<![a-z])(t|tp|time|timepoint|frame)[_ -]?$", re.IGNORECASE),
    "z": re.compile(r"(?<![a-z])(z|p|zstep|slice|plane)[_ -]?$", re.IGNORECASE),
}


@dataclass(frozen=True)
class Site:
    """The files of one image, or of one frame of a time-lapse."""

    id: str
    files: tuple[ImageFile, ...]
    plate: str | None = None
    well: str | None = None
    site: str | None = None
    channels: tuple[str, ...] = ()  # one for each file, or none
    missing: tuple[str, ...] = ()  # the channels that other sites have and this one lacks
    time_lapse: str | None = None  # the ID of that to which it belongs as a frame
    t: int = 0  # the number in its name
    acquisition: str | None = None
    z_step: int = 1  # between the numbers of its slices
    fault: str | None = None  # why it cannot be read, as when a slice or the frame itself is missing


def compile_pattern(pattern: str) -> re.Pattern[str]:
    try:
        regex = re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise ConfigError(f"--pattern is no regular expression ({error}). An example: '_(?P<channel>w\\d)'.") from error
    if unknown := [name for name in regex.groupindex if name not in GROUPS]:
        raise ConfigError(f"--pattern has the group '{unknown[0]}'. Use only {', '.join(GROUPS)}.")
    return regex


def matching(files: Sequence[ImageFile], regex: re.Pattern[str], skipped: list[tuple[Path, str]]) -> list[ImageFile]:
    """Keep the files that match, and list the others as skipped."""
    kept = []
    for file in files:
        if regex.search(_relative_path(file)):
            kept.append(file)
        else:
            skipped.append((file.path, UNMATCHED))
    if not kept:
        raise InputError(f"--pattern matches no file. It is searched in paths such as '{_relative_path(files[0])}'.")
    return kept


def group_sites(files: Sequence[ImageFile], regex: re.Pattern[str]) -> list[Site]:
    """Join the matching files that differ only in their channel and slice.

    Raises:
        InputError: A site has two files for one channel.
        ConfigError: The group t or z holds no single number.
    """
    matches = {file: match for file in files if (match := regex.search(_relative_path(file)))}
    found = {file: match.groupdict() for file, match in matches.items()}
    channels = sorted({groups["channel"] for groups in found.values() if groups.get("channel")}, key=_natural)
    ids = {file: _without(file.id, match, "channel", "z") for file, match in matches.items()}
    timeless = {file: _without(file.id, match, "channel", "t", "z") for file, match in matches.items()}
    is_several = any(len({groups.get(name) for groups in found.values()} - {None}) > 1 for name in GROUPS[3:])
    # Some instruments put a random code or a time in each name. Then only the groups can join files.
    if is_several and len(set(timeless.values())) == len(ids) and {"well", "site"} & set(regex.groupindex):
        for file, groups in found.items():
            name = "_".join(filter(None, map(groups.get, GROUPS[:3]))).replace("/", "_")
            if name.strip("."):
                timeless[file] = "".join(timeless[file].rpartition("/")[:2]) + name
                ids[file] = timeless[file] + (f"_t{_number(groups, 't')}" if groups.get("t") else "")

    stacks: dict[tuple[str, str | None], dict[int, ImageFile]] = defaultdict(dict)
    for file, groups in found.items():
        first = stacks[ids[file], groups.get("channel") or None].setdefault(_number(groups, "z"), file)
        if first != file:
            role = "slice" if groups.get("z") else "frame" if groups.get("t") else "channel"
            raise InputError(
                f"{first.path} and {file.path} would be the same {role} of '{timeless[file]}'. "
                "Rename one, or give --pattern a site group that tells them apart."
            )
    by_id: dict[str, dict[str | None, ImageFile]] = defaultdict(dict)
    faults: dict[str, str | None] = {}
    z_steps = {}
    for (site_id, channel), slices in stacks.items():
        member = first = slices[min(slices)]
        if len(slices) > 1:
            member = ImageFile(
                _without(first.id, matches[first], "z"), first.path, tuple(map(slices.__getitem__, sorted(slices)))
            )
            found[member], timeless[member] = found[first], timeless[first]
            z_steps[site_id] = sorted(slices)[1] - min(slices)
            faults[site_id] = faults.get(site_id) or _missing_slice(slices)
        by_id[site_id][channel] = member
    # A channel is expected where half of a plate's sites have it, so that one stray file fails no other site.
    counts: dict[str | None, Counter[str]] = defaultdict(Counter)
    for groups in (found[file] for members in by_id.values() for file in members.values()):
        if groups.get("channel"):
            counts[groups.get("plate")][groups["channel"]] += 1
    sites = []
    for site_id, members in by_id.items():
        if None in members:
            plate, well, site = map(found[members[None]].get, GROUPS[:3])
            sites.append(Site(site_id, (members[None],), plate, well, site))
        if present := tuple(channel for channel in channels if channel in members):
            joined = tuple(members[channel] for channel in present)
            plate, well, site = map(found[joined[0]].get, GROUPS[:3])
            usual = max(counts[plate].values()) / 2
            missing = tuple(each for each in channels if each not in members and counts[plate][each] >= usual)
            sites.append(Site(site_id, joined, plate, well, site, present, missing))
    sites = [replace(each, z_step=z_steps.get(each.id, 1), fault=faults.get(each.id)) for each in sites]
    return [
        replace(each, time_lapse=timeless[each.files[0]], t=_number(groups, "t"))
        if (groups := found[each.files[0]]).get("t")
        else each
        for each in sites
    ]


def _missing_slice(slices: dict[int, ImageFile]) -> str | None:
    pairs = list(pairwise(sorted(slices)))
    step = min(upper - lower for lower, upper in pairs)
    for lower, upper in pairs:
        if upper - lower > step:
            return (
                f"{slices[lower].path} is followed by slice {upper}, so slice {lower + step} is missing. "
                "Add it, or number the slices in equal steps."
            )
    return None


def _number(groups: dict[str, str | None], name: str) -> int:
    if len(numbers := re.findall(r"\d+", text := groups.get(name) or "0")) != 1:
        raise ConfigError(
            f"The group {name} of --pattern matches '{text}'. Let it match one number, as in '_{name}(?P<{name}>\\d+)'."
        )
    return int(numbers[0])


def _relative_path(file: ImageFile) -> str:
    folder, slash, _ = file.id.rpartition("/")
    return folder + slash + file.path.name


def _without(file_id: str, match: re.Match[str], *groups: str) -> str:
    """Turn `A01_w2_s1` into `A01_s1`, and `DAPI/A01` into `A01`."""
    if not (present := [group for group in groups if match.groupdict().get(group)]):
        return file_id
    for group in sorted(present, key=match.start, reverse=True):  # from the right, so that the places stay true
        head, tail = file_id[: match.start(group)], file_id[match.end(group) :]
        if match[group][0].isdigit():
            head = PREFIXES[group].sub("", head)
        if not head or head.endswith("/"):
            tail = tail.lstrip(SEPARATORS)
        elif not tail or tail[0] in SEPARATORS + "/":
            head = head.rstrip(SEPARATORS)
        file_id = head + tail
    return "/".join(part for part in file_id.split("/") if part.strip(".")) or "image"


def _natural(text: str) -> list[str | int]:
    """Put w2 before w10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", text))]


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
