"""Labels, outlines and maps that belong to images: pair them by ID, and read them at their image's shape."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from rulesight.errors import InputError
from rulesight.io.formats.choice import is_zarr
from rulesight.io.formats.stored import STACKED, AllSeries, Box, Header, box_shape, check_size, stacked, whole
from rulesight.io.images.image import errors_naming
from rulesight.io.images.labels import (
    MOST_CLASSES,
    check_lossless,
    ground_of,
    is_binary,
    is_written_labels,
    labels_of,
    split_mask,
    warn_of_classes,
    warn_of_split,
    without_ground,
)
from rulesight.io.images.layout import AxisLayout, check_pixels, lay_out
from rulesight.io.images.lazy import LazyImage
from rulesight.io.images.reading import SeriesReader, clipped, nth_series, remembered, series_in
from rulesight.io.listing.discovery import files_below, is_drawing
from rulesight.io.listing.pairing import pair_by_name

if TYPE_CHECKING:
    from rulesight.io.images.components import Components


@dataclass(frozen=True)
class Companion:
    """A file beside an image. It is first opened when it is read, so a bad one fails only its own image."""

    path: Path
    noun: str
    series_index: int  # the image's, which counts if the file has several
    n_time_points: int  # the image's
    shape: tuple[int, ...]  # the image's
    n_channels: int = 1  # the image's
    is_projected: bool = False
    frames: tuple["Companion", ...] = ()  # if each time point has a file of its own
    slices: tuple[Path, ...] = ()  # from `path` on, if each slice has

    @property
    def paths(self) -> list[Path]:
        return [path for each in self.frames or (self,) for path in each.slices or (each.path,)]

    def labels(self, t: int = 0, window: Box | None = None, *, split: bool = True) -> NDArray[np.integer]:
        """Read labels. With `split`, a binary mask gives its connected parts, numbered alike in every window."""
        own, at = (self.frames[t], 0) if self.frames else (self, t)
        if is_drawing(own.path):
            return own._filled(at, clipped(window, self.shape))
        part, at, box = own._locate(at, window, of_labels=True)
        labels = _read_labels(part, at, box)
        if (
            split
            and (labels.max() <= MOST_CLASSES or labels.all() or is_binary(labels))
            and not is_written_labels(own.path)
        ):
            ground = own._ground(part, at) if labels.all() else 0
            labels = without_ground(labels, ground)
            if not is_binary(labels):
                if box is None:
                    warn_of_classes(labels, own.path)
            elif not self._has_other_numbers(int(labels.max())):
                labels = (
                    split_mask(labels, own.path) if box is None else own._split_window(part, at, box, labels, ground)
                )
        return self._spread(labels, window)

    def values(self, t: int = 0, window: Box | None = None) -> NDArray[np.float32]:
        """Read a map, as the mean of its channels."""
        if self.frames:
            return self.frames[t].values(0, window)
        if is_drawing(self.path):
            raise InputError(f"{self.path} holds outlines, which cannot serve as a {self.noun}. Give an image.")
        part, t, box = self._locate(t, window, of_labels=False)
        return self._spread(part.read(t, box, merge_grey=False).pixels.mean(-1, np.float32), window)

    def check_shape(self) -> None:
        """Raise an InputError if the header shows another shape than the image's. Other faults wait for the reading."""
        for each in self.frames or (self,):
            each._check_header()

    def _check_header(self) -> None:
        try:
            all_series = [] if is_drawing(self.path) else self._series(of_labels=True)
            header = nth_series(all_series, self._index_in(all_series)).header
            check_pixels(header)
        except InputError:
            return
        with errors_naming(self.path):
            self._layout(header)

    def _filled(self, t: int, box: Box) -> NDArray[np.integer]:
        # Their libraries are slow to import, and most commands need none of them.
        from rulesight.io.drawings.placing import Target, fill, read_drawing

        with errors_naming(self.path):
            check_size(box_shape(box), "ZYX"[-len(box) :], itemsize=4)
        target = Target(self.shape, self.n_time_points, self.n_channels, self.is_projected, self.noun == "labels")
        read = partial(read_drawing, self.path, target)
        return fill(remembered((self.noun, "drawing"), (self.path, target), (self.path,), read), t, box)

    def _locate(self, t: int, window: Box | None, *, of_labels: bool) -> tuple[SeriesReader, int, Box | None]:
        with errors_naming(self.path):
            all_series = self._series(of_labels=of_labels)
            index = self._index_in(all_series)
            header = nth_series(all_series, index).header
            if of_labels:
                check_lossless(header)
            layout = self._layout(header)
        box = None if window is None else clipped(window, self.shape)[-len(layout.shape) :]
        return (
            SeriesReader(self.path, index, layout, self.noun, of_labels, self.slices),
            t if layout.length("T") > 1 else 0,
            box,
        )

    def _series(self, *, of_labels: bool) -> AllSeries:
        return series_in(self.path, self.noun, palette_indices=of_labels, slices=self.slices)

    def _index_in(self, all_series: AllSeries) -> int:
        if (stack := stacked(all_series)) and self._is_its_shape(stack.header):
            return STACKED
        return self.series_index if len(all_series) > 1 else 0

    def _layout(self, header: Header) -> AxisLayout:
        """Try the file's own axes, then the image's: many programs save any stack as slices, or as channels."""
        check_pixels(header)
        # Where an unnamed axis could be either, it is z: a single stack serves every time point.
        for axes in (None, "ZYX", "TYX", "TZYX"):
            with suppress(InputError):
                layout = lay_out(header, axes=axes)
                fits = layout.shape in (self.shape, self.shape[-2:]) and layout.length("T") in (1, self.n_time_points)
                is_stack_as_channels = axes is None and layout.n_channels > 1 and self._is_its_shape(header)
                if fits and not is_stack_as_channels:
                    return layout
        own = (self.n_time_points, *self.shape) if self.n_time_points > 1 else self.shape
        raise InputError(
            f"has shape {header.shape}, but its image has shape {own}. Export it at the size of the image."
        )

    def _is_its_shape(self, header: Header) -> bool:
        return header.shape in (self.shape, (self.n_time_points, *self.shape))

    @property
    def _files(self) -> tuple[Path, ...]:
        return tuple(file for path in self.paths for file in (path.rglob("*") if path.is_dir() else (path,)))

    def _ground(self, part: SeriesReader, t: int) -> int:
        if not self.noun.endswith("labels"):  # superpixels cover the background too
            return 0
        survey = partial(ground_of, _in_blocks(part, t), part.layout.shape, self.path)
        return remembered((self.noun, "ground"), (part, t), self._files, survey)

    def _has_other_numbers(self, only: int) -> bool:
        """Tell whether a time-lapse numbers its objects, so that a time point with only one of them is no mask."""

        def survey() -> bool:
            for t in range(self.n_time_points):
                own, at = (self.frames[t], 0) if self.frames else (self, t)
                with suppress(InputError):  # The time point fails when its turn comes.
                    part, at, _ = own._locate(at, None, of_labels=True)
                    for block, _ in _in_blocks(part, at):
                        if not block.all() and ((block != 0) & (block != only)).any():
                            return True
                    if not self.frames and part.layout.length("T") == 1:
                        break
            return False

        return self.n_time_points > 1 and remembered((self.noun, "numbers"), (self, only), self._files, survey)

    def _split_window(
        self, part: SeriesReader, t: int, box: Box, labels: NDArray[np.integer], ground: int
    ) -> NDArray[np.integer]:
        from rulesight.io.images.components import find_components  # SciPy is slow to import

        # A window with one value does not tell whether the mask is binary, nor what joins outside the window.
        def read(box: Box) -> NDArray[np.integer]:
            return without_ground(_read_labels(part, t, box), ground)

        def survey() -> "Components | None":
            components = find_components(read, part.layout.shape)
            warn_of_split(self.path, components.count if components else 0)
            return components

        components = remembered((self.noun, "components"), (part, t), self._files, survey)
        return components.labels(read, box) if components and components.count > 1 else labels

    def _spread(self, array: NDArray[Any], window: Box | None) -> NDArray[Any]:
        shape = box_shape(clipped(window, self.shape))
        return array if array.shape == shape else np.broadcast_to(array, shape).copy()


def companions(
    sources: Sequence[LazyImage], folder_or_file: Path, noun: str, *, partly: bool = False, shared: bool = False
) -> dict[str, Companion]:
    """Pair each image with the file of its ID in a folder, in any format.

    A single file serves a single image. Of several, it serves that of its name, or with `shared` all of them.

    A series also pairs with a file named like the one that holds it, and a site with one named like a channel file.
    A time-lapse that was saved a file to a frame also pairs with files named like its frames, and a stack likewise.

    Raises:
        InputError: The path is missing, or an image has several files or none. With `partly`, all have none.
    """
    if not folder_or_file.exists():
        raise InputError(f"{folder_or_file} does not exist. Put the {noun} there, named like the images.")
    is_folder = folder_or_file.is_dir() and not is_zarr(folder_or_file)
    folder = folder_or_file if is_folder else folder_or_file.parent
    if is_folder or (len(sources) > 1 and not shared):
        paths = pair_by_name(sources, files_below(folder) if is_folder else [folder_or_file], folder, noun)
    else:
        paths = {source.id: folder_or_file for source in sources}
        if noun.endswith("labels") and any(
            each.paths[0].exists() and folder_or_file.samefile(each.paths[0]) for each in sources
        ):
            raise InputError(f"{folder_or_file} is the image itself, and cannot be its own {noun}. Give their file.")
    found = {source.id: _companion(source, paths[source.id], noun) for source in sources if source.id in paths}
    if is_folder:
        found |= _by_slice([source for source in sources if source.id not in found], folder, noun)
        found |= _by_frame([source for source in sources if source.frames and source.id not in found], folder, noun)
    missing = [source for source in sources if source.id not in found]
    if missing and not (partly and found):
        others = f" (nor have {len(missing) - 1} more)" if len(missing) > 1 else ""
        first = missing[0]
        kinds = ".png or .tif" + ", or outlines as .zip or .geojson" * noun.endswith(("labels", "mask"))
        advice = f"Add {folder / first.id}{kinds}" + f", and give {folder}" * (not is_folder)
        raise InputError(f"{first.paths[0]} has no {noun}{others}. {advice}.")
    return found


def _by_slice(sources: Sequence[LazyImage], folder: Path, noun: str) -> dict[str, Companion]:
    stacks = [source for source in sources if source.slice_ids and not source.frames and len(source.shape) == 3]
    slices = [replace(source, id=ids[0], file_ids=ids) for source in stacks for ids in source.slice_ids]
    paths, found = pair_by_name(slices, files_below(folder), folder, noun) if slices else {}, {}
    for source in stacks:
        lacking = [name for name, *_ in source.slice_ids if name not in paths]
        if not lacking:
            each = tuple(paths[name].absolute() for name, *_ in source.slice_ids)
            found[source.id] = replace(_companion(source, each[0], noun), slices=each)
        elif len(lacking) < len(source.slice_ids):
            raise InputError(f"A slice of '{source.id}' has no {noun}. Add {folder / lacking[0]}.png or .tif.")
    return found


def _by_frame(sources: Sequence[LazyImage], folder: Path, noun: str) -> dict[str, Companion]:
    frames = [frame for source in sources for frame in source.frames if not frame.fault]
    paths, found = pair_by_name(frames, files_below(folder), folder, noun) if frames else {}, {}
    paired = {frame.id: _companion(frame, paths[frame.id], noun) for frame in frames if frame.id in paths}
    paired |= _by_slice([frame for frame in frames if frame.id not in paths], folder, noun)
    for source in sources:
        sound = [frame for frame in source.frames if not frame.fault]
        lacking = [frame for frame in sound if frame.id not in paired]
        if not lacking:
            # A frame that cannot be read needs no file, and borrows one that is never used.
            each = tuple(paired[sound[0].id if frame.fault else frame.id] for frame in source.frames)
            found[source.id] = replace(each[0], n_time_points=len(each), frames=each)
        elif len(lacking) < len(sound):
            raise InputError(
                f"{lacking[0].paths[0]} has no {noun}, unlike other frames of '{source.id}'. "
                f"Add {folder / lacking[0].id}.png or .tif."
            )
    return found


def _companion(source: LazyImage, path: Path, noun: str) -> Companion:
    part = source.parts[0]
    is_projected = len(source.shape) == 2 and part.layout.length("Z") > 1
    return Companion(
        path.absolute(), noun, part.series_index, source.n_time_points, source.shape, source.n_channels, is_projected
    )


def _read_labels(part: SeriesReader, t: int, box: Box | None) -> NDArray[np.integer]:
    image = part.read(t, box, merge_grey=False)
    with errors_naming(part.path):
        return labels_of(image)


def _in_blocks(part: SeriesReader, t: int) -> Iterator[tuple[NDArray[np.integer], Box]]:
    from rulesight.io.images.components import blocks_of  # SciPy is slow to import

    for box in blocks_of(part.layout.shape, whole(part.layout.shape)).values():
        yield _read_labels(part, t, box), box
