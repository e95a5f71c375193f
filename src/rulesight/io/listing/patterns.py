"""Read plate, well, site, channel and time from paths, and group the channel files of each site and time."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from rulesight.errors import ConfigError, InputError
from rulesight.io.listing.discovery import ImageFile

GROUPS = ("plate", "well", "site", "channel", "t")
UNMATCHED = "not matched by --pattern"
SEPARATORS = "_-. "
PREFIXES = {
    "channel": re.compile(r"(?<![a-z])(w|c|ch|channel)$", re.IGNORECASE),
    "t": re.compile(r"(?<![a-z])(t|tp|time|timepoint|frame)[_ -]?$", re.IGNORECASE),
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
    """Join the matching files that differ only in their channel.

    Raises:
        InputError: A site has two files for one channel.
        ConfigError: The group t holds no single number.
    """
    matches = {file: match for file in files if (match := regex.search(_relative_path(file)))}
    found = {file: match.groupdict() for file, match in matches.items()}
    channels = sorted({groups["channel"] for groups in found.values() if groups.get("channel")}, key=_natural)
    ids = {file: _without(file.id, match, "channel") for file, match in matches.items()}
    timeless = {file: _without(file.id, match, "channel", "t") for file, match in matches.items()}
    is_several = len(channels) > 1 or len({groups.get("t") for groups in found.values()}) > 1
    # Some instruments put a random code or a time in each name. Then only the groups can join files.
    if is_several and len(set(timeless.values())) == len(ids) and {"well", "site"} & set(regex.groupindex):
        for file, groups in found.items():
            name = "_".join(filter(None, map(groups.get, GROUPS[:3]))).replace("/", "_")
            if name.strip("."):
                timeless[file] = "".join(timeless[file].rpartition("/")[:2]) + name
                ids[file] = timeless[file] + (f"_t{_number(groups['t'])}" if groups.get("t") else "")

    by_id: dict[str, dict[str | None, ImageFile]] = defaultdict(dict)
    for file, groups in found.items():
        first = by_id[ids[file]].setdefault(groups.get("channel") or None, file)
        if first != file:
            role = "frame" if groups.get("t") else "channel"
            raise InputError(
                f"{first.path} and {file.path} would be the same {role} of '{timeless[file]}'. "
                "Rename one, or give --pattern a site group that tells them apart."
            )
    # A channel is expected where half of a plate's sites have it, so that one stray file fails no other site.
    counts: dict[str | None, Counter[str]] = defaultdict(Counter)
    for groups in found.values():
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
    return [
        replace(each, time_lapse=timeless[each.files[0]], t=_number(t))
        if (t := found[each.files[0]].get("t"))
        else each
        for each in sites
    ]


def _number(t: str) -> int:
    if len(numbers := re.findall(r"\d+", t)) != 1:
        raise ConfigError(f"The group t of --pattern matches '{t}'. Let it match one number, as in '_t(?P<t>\\d+)'.")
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
