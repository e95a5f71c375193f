"""Read plate, well, site, channel, time and slice from paths, and group the files of each site and time."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

from rulesight.errors import ConfigError, InputError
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
