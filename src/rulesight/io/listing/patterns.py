"""Read plate, well, site and channel from paths, and group the channel files of each site."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rulesight.errors import ConfigError, InputError
from rulesight.io.listing.discovery import ImageFile

GROUPS = ("plate", "well", "site", "channel")
UNMATCHED = "not matched by --pattern"
SEPARATORS = "_-. "
CHANNEL_PREFIX = re.compile(r"(?<![a-z])(w|c|ch|channel)$", re.IGNORECASE)


@dataclass(frozen=True)
class Site:
    """The files of one image."""

    id: str
    files: tuple[ImageFile, ...]
    plate: str | None = None
    well: str | None = None
    site: str | None = None
    channels: tuple[str, ...] = ()  # one for each file, or none
    missing: tuple[str, ...] = ()  # the channels that other sites have and this one lacks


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
    """
    matches = {file: match for file in files if (match := regex.search(_relative_path(file)))}
    found = {file: match.groupdict() for file, match in matches.items()}
    channels = sorted({groups["channel"] for groups in found.values() if groups.get("channel")}, key=_natural)
    ids = {file: _without_channel(file.id, match) for file, match in matches.items()}
    # Some instruments put a random code or a time in each name. Then only the groups can join files.
    if len(channels) > 1 and len(set(ids.values())) == len(ids) and {"well", "site"} & set(regex.groupindex):
        for file, groups in found.items():
            name = "_".join(filter(None, map(groups.get, GROUPS[:3]))).replace("/", "_")
            ids[file] = "".join(ids[file].rpartition("/")[:2]) + name if name.strip(".") else ids[file]

    by_id: dict[str, dict[str | None, ImageFile]] = defaultdict(dict)
    for file, groups in found.items():
        first = by_id[ids[file]].setdefault(groups.get("channel") or None, file)
        if first != file:
            raise InputError(
                f"{first.path} and {file.path} would be the same channel of '{ids[file]}'. "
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
    return sites


def _relative_path(file: ImageFile) -> str:
    folder, slash, _ = file.id.rpartition("/")
    return folder + slash + file.path.name


def _without_channel(file_id: str, match: re.Match[str]) -> str:
    """Turn `A01_w2_s1` into `A01_s1`, and `DAPI/A01` into `A01`."""
    if not (channel := match.groupdict().get("channel")):
        return file_id
    head, tail = file_id[: match.start("channel")], file_id[match.end("channel") :]
    if channel[0].isdigit():
        head = CHANNEL_PREFIX.sub("", head)
    if not head or head.endswith("/"):
        tail = tail.lstrip(SEPARATORS)
    elif not tail or tail[0] in SEPARATORS + "/":
        head = head.rstrip(SEPARATORS)
    return "/".join(part for part in (head + tail).split("/") if part.strip(".")) or "image"


def _natural(text: str) -> list[str | int]:
    """Put w2 before w10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", text))]
