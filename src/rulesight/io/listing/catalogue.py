"""List the images among files and folders from their headers alone."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from rulesight.errors import ConfigError, InputError
from rulesight.io.formats.choice import decoding, extra_reader, open_series
from rulesight.io.formats.stored import STACKED, Header, Series, stacked_header
from rulesight.io.images.image import errors_naming
from rulesight.io.images.layout import AxisLayout, fits, lay_out
from rulesight.io.images.lazy import Failure, LazyImage
from rulesight.io.images.reading import SeriesReader, nth_series, open_slices
from rulesight.io.listing.discovery import ImageFile, find_images
from rulesight.io.listing.patterns import Site, by_time_lapse, compile_pattern, group_sites, join_frames, matching

Headers = dict[Path, list[Header | str]]  # for each series of each file, its header or what is wrong with it


@dataclass(frozen=True)
class Catalogue:
    entries: list[LazyImage | Failure]
    skipped: list[tuple[Path, str]]  # with the reason


def catalogue(
    inputs: Sequence[Path],
    *,
    axes: str | None = None,
    pixel_size: Sequence[float] | None = None,
    interval: float | None = None,
    project: str | None = None,
    pattern: str | None = None,
    fallback_pattern: str | None = None,
    fallback_axes: str | None = None,
    fallback_pixel_size: Sequence[float] | None = None,
) -> Catalogue:
    """List the images in the order of `inputs`, and by name within a folder.

    Args:
        inputs: Files and folders.
        axes: One letter for each stored axis, in place of the files' own.
        pixel_size: Micrometres along (y, x) or (z, y, x), in place of the files' own.
        interval: The seconds between time points, in place of the files' own.
        project: "max" to turn each stack into its maximum along z.
        pattern: A regular expression with any of the groups plate, well, site, channel, t and z.
        fallback_pattern: The pattern, if none is given and this one matches any file.
        fallback_axes: The axes of the files that name none, if they fit.
        fallback_pixel_size: The pixel size, or only the z step, of the files that lack it.

    Raises:
        InputError: An input is missing, there is no image, the pattern matches none, or two would share an ID.
        ConfigError: The pattern or the projection is invalid.
    """
    if project not in (None, "max"):
        raise ConfigError(f"--project cannot be '{project}'. Give max, or leave it out to work in 3D.")
    regex = compile_pattern(pattern) if pattern is not None else None
    listing = find_images(inputs)
    if regex is None and fallback_pattern is not None:
        with suppress(InputError):
            matching(listing.files, fallback := compile_pattern(fallback_pattern), [])
            regex = fallback
    skipped = list(listing.skipped)
    files = matching(listing.files, regex, skipped) if regex else listing.files
    headers = _read_headers(files, skipped)
    files = [file for file in files if file.path in headers or file.path.is_dir()]
    settle = partial(
        lay_out,
        axes=axes,
        pixel_size=pixel_size,
        project=project,
        fallback_axes=fallback_axes,
        fallback_pixel_size=fallback_pixel_size,
    )

    def images_of(site: Site) -> Iterator[LazyImage | Failure]:
        for each in _fields(site):
            headers.update(_read_headers([file for file in each.files if file.path not in headers], [], folders=True))
            headers.update({file.path: [_stack_header(file, each.z_step)] for file in each.files if file.slices})
            yield from _entries(each, headers, settle, axes or fallback_axes)

    entries: list[LazyImage | Failure] = []
    for sites in by_time_lapse(group_sites(files, regex) if regex else [Site(file.id, (file,)) for file in files]):
        entries += join_frames(sites, [list(images_of(site)) for site in sites])
    _check_ids(entries)
    for index, entry in enumerate(entries):
        if isinstance(entry, LazyImage):
            entries[index] = replace(entry, interval=(interval or entry.interval) if entry.n_time_points > 1 else None)
    return Catalogue(entries, skipped)


def _read_headers(files: Sequence[ImageFile], skipped: list[tuple[Path, str]], *, folders: bool = False) -> Headers:
    """Each file of a multi-file OME-TIFF describes the whole set, so the first one stands for it."""
    headers: Headers = {}
    owners: dict[Path, Path] = {}
    for path in (file.path for file in files):
        if (path.is_dir() and not folders) or (owners and path.resolve() in owners):
            continue
        try:
            all_series = open_series(path)
        except InputError as error:
            all_series = [error]
        headers[path] = [series.header if isinstance(series, Series) else str(series) for series in all_series]
        if not path.is_dir():
            owners |= {
                file.resolve(): path for series in all_series if isinstance(series, Series) for file in series.files
            }
    for path in (file.path for file in files if owners):
        if (owner := owners.get(path.resolve(), path)) != path:
            headers.pop(path, None)
            skipped.append((path, f"read as a part of {owner.name}"))
    return headers


def _stack_header(file: ImageFile, z_step: int) -> Header | str:
    try:
        header = nth_series(open_slices(tuple(each.path for each in file.slices)), 0).header
    except InputError as error:
        return str(error)
    # If the numbers skip, the files may be a selection, and their z step that of the whole stack.
    return header if z_step == 1 else replace(header, pixel_size=header.pixel_size and header.pixel_size[-2:])


def _fields(site: Site) -> list[Site]:
    """Open an OME-Zarr plate into its fields. Any other site stays as it is."""
    file = site.files[0]
    if len(site.files) > 1 or not file.path.is_dir():
        return [site]
    try:
        with decoding():
            plate, fields = extra_reader(".zarr").plate_fields(file.path)
    except InputError:
        return [site]  # reading its header meets the same error, and reports it
    sites = []
    for path, well, number, acquisition in fields:
        field = ImageFile(f"{site.id}/{well}_s{number}" + f"_a{acquisition}" * bool(acquisition), path)
        place = site.plate or plate or site.id, well, str(number)
        sites.append(Site(field.id, (field,), *place, acquisition=acquisition))
    return sites or [site]


def _entries(
    site: Site, headers: Headers, settle: Callable[[Header], AxisLayout], axes: str | None
) -> Iterator[LazyImage | Failure]:
    paths = tuple(file.path.absolute() for file in site.files)
    stacks = {file.path: [stack] for file in site.files if (stack := _as_stack(headers[file.path], axes))}
    n_series = max(len(stacks.get(file.path, headers[file.path])) for file in site.files)
    for number in range(n_series):
        named = replace(site, id=f"{site.id}_s{number + 1}") if n_series > 1 else site
        try:
            if site.fault:
                raise InputError(site.fault)
            if site.missing:
                raise InputError(
                    f"{paths[0]} has no file beside it for channel {', '.join(site.missing)}, which other sites have. "
                    "Add it, or narrow --pattern."
                )
            parts = []
            for index, (file, path) in enumerate(zip(site.files, paths, strict=True)):
                with errors_naming(path):
                    found = stacks.get(file.path, headers[file.path])
                    header = found[min(number, len(found) - 1)]
                    if isinstance(header, str):
                        raise InputError(header)
                    if len(found) < n_series:
                        raise InputError("has fewer series than the site's other channel files. Export it again.")
                    series_index = STACKED if file.path in stacks else number
                    slices = tuple(each.path.absolute() for each in file.slices)
                    parts.append(
                        SeriesReader(path, series_index, settle(header), f"channel file {index}", slices=slices)
                    )
                    parts[-1].check_readable()
            yield _source(named, tuple(parts))
        except InputError as error:
            yield Failure(named.id, paths, site.plate, site.well, site.site, str(error), site.acquisition)


def _as_stack(found: list[Header | str], axes: str | None) -> Header | None:
    """Appended series are one stack if the axes have a letter for them."""
    if axes is None or isinstance(found[0], str) or not found[0].appended:
        return None
    stack = stacked_header(found[0], len(found))
    return stack if fits(stack, axes) else None


def _source(site: Site, parts: tuple[SeriesReader, ...]) -> LazyImage:
    first = parts[0].layout
    is_joined = len(parts) > 1
    warnings = [warning for part in parts for warning in part.layout.warnings]
    for part in parts if is_joined else ():
        layout = part.layout
        if layout.n_channels > 1 and not layout.rgb:
            raise InputError(f"{part.path} has {layout.n_channels} channels. Drop the channel group from --pattern.")
        if (layout.length("T"), layout.shape) != (first.length("T"), first.shape):
            raise InputError(
                f"{part.path} has shape {layout.header.shape}, but {parts[0].path.name} has shape "
                f"{first.header.shape}. Export all channels of a site at one size."
            )
        if layout.rgb:
            warnings.append("A channel file is stored as RGB; the highest of its three values counts.")
    n_channels = len(parts) if is_joined else first.n_channels
    return LazyImage(
        id=site.id,
        paths=tuple(part.path for part in parts),
        plate=site.plate,
        well=site.well,
        site=site.site,
        axes=first.header.axes,
        stored_shape=first.header.shape,
        dtype=np.result_type(*(part.layout.header.dtype for part in parts)).name,
        n_time_points=first.length("T"),
        shape=first.shape,
        pixel_size=first.pixel_size,
        pixel_source=first.pixel_source,
        channel_names=site.channels if len(site.channels) == n_channels else first.channel_names,
        n_channels=n_channels,
        warnings=tuple(dict.fromkeys(warnings)),
        can_stream=all(part.layout.header.can_stream for part in parts),
        rgb=first.rgb and not is_joined,
        file_ids=tuple(file.id for file in site.files),
        parts=parts,
        interval=first.header.interval,
        acquisition=site.acquisition,
        slice_ids=tuple(zip(*([each.id for each in file.slices] for file in site.files), strict=False)),
        data_bar=first.header.data_bar,
    )


def _check_ids(entries: list[LazyImage | Failure]) -> None:
    """Series and patterns make new IDs, which can clash like those of files."""
    by_id: dict[str, LazyImage | Failure] = {}
    for entry in entries:
        first = by_id.setdefault(entry.id.casefold(), entry)
        if first is not entry:
            raise InputError(f"{first.paths[0]} and {entry.paths[0]} would share the ID '{entry.id}'. Rename one.")
