"""The images to work on, each with the files that the user gave beside it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from rulesight.errors import ConfigError, InputError, is_out_of_memory
from rulesight.io.images.image import Image, errors_naming
from rulesight.io.images.lazy import Failure, LazyImage, channel_index, check_channel, pick_channel
from rulesight.io.listing.catalogue import Catalogue, catalogue
from rulesight.io.listing.companions import Companion, companions
from rulesight.io.listing.pairing import labels_among
from rulesight.io.listing.patterns import UNMATCHED
from rulesight.io.photos.regions import class_region
from rulesight.parallel import Died
from rulesight.tasks.segment.images.exposure import Exposure
from rulesight.tasks.segment.settings import Questions, Reading
from rulesight.tiling import Window

T = TypeVar("T")

_NOUNS = {"boundaries": "boundary map", "region": "region mask", "parents": "parent labels", "given": "labels"}
_NOUNS["rejected"], _FEEDBACK = "labels", ("labels", "rejected")


@dataclass(frozen=True)
class LoadedImage:
    """An image or a window of one, and maps of its spatial shape."""

    image: Image
    boundaries: NDArray[Any] | None = None
    superpixels: NDArray[np.integer] | None = None
    labels: NDArray[np.integer] | None = None
    region: NDArray[np.bool_] | None = None
    channel: str | None = None
    origin: tuple[int, ...] | None = None  # this and the next two are given for a window
    whole_shape: tuple[int, ...] | None = None
    exposure: Exposure | None = None
    nuclei: str | None = None  # the channel of a nuclear stain, if `channel` shows whole cells

    def picked(self) -> Self:
        """Keep only the channels that are segmented."""
        image = pick_channel(self.image, self.channel)
        if self.nuclei is None:
            return replace(self, image=image, channel=None)
        pixels = np.concatenate([image.pixels, pick_channel(self.image, self.nuclei).pixels], -1)
        return replace(self, image=replace(image, pixels=pixels, channel_names=()), channel="1", nuclei="2")


@dataclass(frozen=True)
class ListedImage:
    """One image and its companion files. It holds no pixels, and can be sent to a worker."""

    source: LazyImage
    channel: str | None
    maps: dict[str, Companion]
    nuclei: str | None = None
    dots: NDArray[np.intp] | None = None  # of --truth: the time point and the pixel of each object

    @property
    def name(self) -> str:
        """What messages call the image."""
        path = self.source.paths[0]
        return str(path) if self.source.id.endswith(path.name.partition(".")[0]) else f"{path} ({self.source.id})"

    @property
    def paths(self) -> list[Path]:
        return self.source.all_paths + [path for companion in self.maps.values() for path in companion.paths]

    def labels(self, name: str, t: int, window: Window | None) -> NDArray[np.integer] | None:
        return self.maps[name].labels(t, window) if name in self.maps else None

    def read(
        self, t: int = 0, window: Window | None = None, exposure: Exposure | None = None, *, with_labels: bool = False
    ) -> LoadedImage:
        """Raise an InputError that names the file at fault."""
        maps = self.maps
        return LoadedImage(
            self.source.read(t, window),
            maps["boundaries"].values(t, window) if "boundaries" in maps else None,
            self.labels("superpixels", t, window),
            self.labels("labels", t, window) if with_labels else None,
            maps["region"].labels(t, window, split=False) > 0 if "region" in maps else None,
            self.channel,
            None if window is None else tuple(part.start for part in window),
            self.source.shape,
            exposure,
            self.nuclei,
        )


@dataclass(frozen=True)
class ImageList:
    items: list[ListedImage | Failure]
    skipped: list[tuple[Path, str]]  # with the reason
    warnings: list[str]

    @property
    def entries(self) -> list[ListedImage]:
        return [item for item in self.items if isinstance(item, ListedImage)]

    @property
    def failures(self) -> list[str]:
        return [item.message for item in self.items if isinstance(item, Failure)]


def check_stains(names: tuple[str, ...], count: int, channel: str | None, nuclei: str | None) -> None:
    """Raise an InputError, to be put after the image's name, unless any nuclear stain has a cell stain beside it."""
    if nuclei is None:
        return
    index = channel_index(names, count, nuclei, "--nuclei")
    if channel is None or channel_index(names, count, channel) == index:
        raise InputError("needs a cell stain beside that of --nuclei. Name it with --channel.")


def failure_of(source: LazyImage, message: str) -> Failure:
    return Failure(
        id=source.id, paths=source.paths, plate=source.plate, well=source.well, site=source.site, message=message
    )


def list_inputs(
    paths: Sequence[Path],
    options: Reading,
    run: Reading | None = None,
    *,
    some_labels: bool = False,
    **folders: Path | None,
) -> ImageList:
    """Read the headers, and pair each image with its companions. A missing one is named now, before any work.

    Args:
        run: The settings of a run, which fill in what `options` and the files leave open.
        some_labels: One label file is enough.
        folders: Where to find the true `labels`, the `given` ones that are to be measured, and `parents`.
    """
    if run is not None and options.nuclei and not run.nuclei:
        raise ConfigError("The run was trained without --nuclei. Leave that out, or train with it.")
    run = run or Reading()
    for name in "boundaries", "superpixels":
        if getattr(run, name) is not None and getattr(options, name) is None:
            raise ConfigError(f"The run was trained with your own {name}. Give them here too, with --{name}.")
    if options.region_class and options.region is None:
        raise ConfigError("--region-class names a class of the maps in --region. Give --region too.")
    found = catalogue(
        paths,
        axes=options.axes,
        pixel_size=options.pixel_size,
        interval=options.interval if isinstance(options, Questions) else None,
        project=options.project or run.project,
        pattern=options.pattern,
        fallback_pattern=run.pattern,
        fallback_axes=run.axes,
        fallback_pixel_size=run.pixel_size,
    )
    folders |= {"boundaries": options.boundaries, "superpixels": options.superpixels, "region": options.region}
    if given := [folder for folder in folders.values() if folder is not None]:
        labels = labels_among(found.entries, given)
        skipped = [(each.paths[0], "the labels of another image") for each in found.entries if each.id in labels]
        found = Catalogue([each for each in found.entries if each.id not in labels], found.skipped + skipped)
    sources = [each for each in found.entries if isinstance(each, LazyImage)]
    paired = {
        name: companions(
            sources, folder, _NOUNS.get(name, name), partly=some_labels and name in _FEEDBACK, shared=name == "region"
        )
        for name, folder in folders.items()
        if folder is not None and sources
    }
    channel, nuclei = options.channel or run.channel, options.nuclei or run.nuclei

    def checked(source: LazyImage) -> ListedImage | Failure:
        own = {name: maps[source.id] for name, maps in paired.items() if source.id in maps}
        if options.region_class:
            try:
                own["region"] = class_region(own["region"], source, options.region_class)
            except InputError as error:
                return failure_of(source, str(error))
        entry = ListedImage(source, channel, own, nuclei)
        try:
            with errors_naming(entry.name):
                check_channel(source, channel)
                check_stains(source.channel_names, source.n_channels, channel, None if "given" in own else nuclei)
        except InputError as error:
            unjoined = run.pattern and not options.pattern and len(source.paths) == 1
            return failure_of(source, f"{error} The run joins files by '{run.pattern}'." if unjoined else str(error))
        return entry

    warnings = []
    if masks := labels_among(found.entries, None):
        warnings.append(
            f"Some files are named like the labels of others ({len(masks):,}), such as {min(masks)}, and are taken for "
            "images. Move them away, or name their folder with --truth."
        )
    if unmatched := [path for path, reason in found.skipped if reason == UNMATCHED]:
        pattern = options.pattern or run.pattern
        warnings.append(
            f"Images that '{pattern}' does not match are left out ({len(unmatched):,}), such as {unmatched[0]}."
        )
    if run.region is not None and options.region is None:
        warnings.append("The run was trained with --region, but whole images are searched unless you give it here too.")
    if run.pixel_size and not options.pixel_size:
        for each in sources:
            if each.pixel_size and not np.isclose(each.pixel_size[-1], run.pixel_size[-1], rtol=0.01):
                warnings.append(
                    f"{each.paths[0]} states pixels of {each.pixel_size[-1]:g} um, and the run was given "
                    f"{run.pixel_size[-1]:g} um. If the file is wrong, give --pixel-size here too."
                )
                break
    items = [checked(each) if isinstance(each, LazyImage) else each for each in found.entries]
    return ImageList(items, found.skipped, warnings)


@contextmanager
def naming(entry: ListedImage) -> Iterator[None]:
    """Put the file's name before the errors of work on its pixels."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{entry.name} {error}") from error
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        raise InputError(f"{entry.name} does not fit in memory. Give predict a smaller --tile.") from error


def survived(result: T | Died, entry: ListedImage) -> T:
    if isinstance(result, Died):
        raise InputError(f"{entry.name} killed its worker, most likely for lack of memory. Try a smaller --tile.")
    return result
