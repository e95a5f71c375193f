"""What `find` and `predict` return: the objects of an image or a time-lapse, with their table and picture."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rulesight.errors import InputError
from rulesight.io.images.image import Image, errors_naming
from rulesight.io.images.lazy import pick_channel
from rulesight.io.report.overlay import draw_outlines, to_display
from rulesight.tasks.batch import counted
from rulesight.tasks.segment.arrays.labels import changed_objects, renumbered
from rulesight.tasks.segment.batch.pieces import Piece
from rulesight.tasks.segment.batch.request import object_columns
from rulesight.tasks.segment.batch.rows import Measured, check_selection, select
from rulesight.tasks.segment.frames import Frames
from rulesight.tasks.segment.images.listed import LoadedImage, check_stains
from rulesight.tasks.segment.images.working import spacing_of
from rulesight.tasks.segment.measuring.measure import Request
from rulesight.tasks.segment.measuring.shapes import Columns, centres_of, nearest_columns
from rulesight.tasks.segment.model.segmenter import Outlines, Segmenter
from rulesight.tasks.segment.model.trust import LOWEST_TRUST
from rulesight.tasks.segment.settings import Measuring, PredictOptions, Reading, SegmentConfig, Selection
from rulesight.threads import using_threads
from rulesight.tiling import Tile
from rulesight.training.progress import Display

if TYPE_CHECKING:
    from pandas import DataFrame

    from rulesight.tasks.segment.teaching.clicks import Clicks

_SCORES = "rule_fit", "shape_fit", "confidence"
_OF_NEIGHBOURS = "n_neighbours", "nearest_px", "nearest_um"
_SHOWN_SIDE = 1200


class _Origin(NamedTuple):
    frames: Frames
    channel: str | None
    config: SegmentConfig
    counts: list[int]  # of each time point
    neighbourhood: Columns | None = None  # as it was before any object was removed


@dataclass(frozen=True)
class Segmentation(Outlines):
    """The objects of one image, stack or time-lapse. In a notebook it shows itself as a picture.

    Attributes:
        labels: The image's spatial shape, with 0 for the background and 1..N for the objects. A time-lapse has time
            as a further, first axis, and each of its time points counts from 1.
        rule_fit: (N,), from 0 to 1: how well each object fits all rules. This is not accuracy.
        shape_fit: (N,), the same for the rules on shape alone.
        blank: Whether the image held nothing but noise.
        confidence: (N,), from 0 to 1: how well the model expects each outline to match a true object.
        trust: From 0 to 1: the F1 that the model expects for the whole image. It is NaN for a blank one.
        doubt: The likely cause of a low trust, or an empty text.
        nuclei: With a nuclear stain, the nuclei under the numbers of their cells, in the shape of `labels`.
        removed: The number of objects that each flag of `drop` and each test of `keep` removed.
    """

    removed: dict[str, int] = field(default_factory=dict)
    _origin: _Origin | None = field(default=None, repr=False, compare=False)

    @property
    def count(self) -> int:
        """The number of objects, over all time points."""
        return super().count

    @property
    def n_times(self) -> int:
        """The number of time points, which is 1 for a still image."""
        return len(self._by_time)

    @cached_property
    def table(self) -> "DataFrame":
        """A row for each object, with the columns of objects.csv."""
        from pandas import concat

        return concat(map(self._rows, range(self.n_times)), ignore_index=True)

    def overlay(self, t: int = 0, z: int | None = None) -> NDArray[np.uint8]:
        """Draw the outlines on time point `t` as RGB (Y, X, 3). Of a stack, draw slice `z`, or else the fullest."""
        frames, channel, *_ = self._source
        if t not in range(len(frames)):
            raise InputError(f"There is no time point {t}. They count from 0 to {len(frames) - 1}.")
        labels, image = self._by_time[t], frames.read(t)
        if labels.ndim == 3 and z is not None and z not in range(len(labels)):
            raise InputError(f"There is no slice {z}. They count from 0 to {len(labels) - 1}.")
        pixels = pick_channel(image, channel).pixels
        if labels.ndim == 3:
            z = int(np.count_nonzero(labels, (1, 2)).argmax()) if z is None else z
            labels, pixels = labels[z], pixels[z]
        return draw_outlines(to_display(pixels), labels)

    def corrections(self, edited: ArrayLike) -> NDArray[np.integer]:
        """Keep only those objects of an edited copy of `labels` that are new or changed, as partial labels."""
        edited = np.asarray(edited)
        if edited.shape != self.labels.shape:
            raise InputError(f"The edited labels have shape {edited.shape}, but the result has {self.labels.shape}.")
        pairs = zip(self._by_time, edited.reshape(self._by_time.shape), strict=True)
        return np.reshape([changed_objects(old, new) for old, new in pairs], edited.shape)

    def clicks(self, model: Segmenter | None = None, t: int = 0) -> "Clicks":
        """Begin to correct the objects of time point `t` by clicks. Give the `model` that found them, if one did."""
        from rulesight.tasks.segment.teaching.clicks import Clicks

        frames, channel, config, *_ = self._source
        if t not in range(len(frames)):
            raise InputError(f"There is no time point {t}. They count from 0 to {len(frames) - 1}.")
        segmenter = model if model is not None and model.networks.rater else Segmenter.ready(config)
        with using_threads(None):
            loaded = LoadedImage(frames.read(t), channel=channel, nuclei=config.nuclei)
            return Clicks(segmenter, loaded, self._by_time[t], t)

    def _repr_html_(self) -> str:
        from rulesight.io.report.html import picture_uri

        facts = [counted(self.count, "object")]
        if (n_time_points := len(self._by_time)) > 1:
            facts[0] += f" in {n_time_points:,} time points, of which the first is shown"
        if math.isfinite(self.trust):
            facts.append(f"trust {self.trust:.2f}" + ", which is doubtful" * (self.trust < LOWEST_TRUST))
        picture = picture_uri(self.overlay(), longest=_SHOWN_SIDE)
        return f'<p>{"; ".join(facts)}</p><img src="{picture}" alt="The outlines" style="max-width: 100%">'

    @property
    def _source(self) -> _Origin:
        if self._origin is None:
            raise InputError("This result has no image. Take one that `find` or `predict` gave.")
        return self._origin

    @property
    def _by_time(self) -> NDArray[np.int32]:
        return self.labels if len(self._source.counts) > 1 else self.labels[None]

    def _rows(self, t: int) -> "DataFrame":
        from pandas import DataFrame

        found = self._measured(t)
        rows = DataFrame(found.columns).assign(image=self._source.frames.id, t=t, flags=found.flag_lists())
        return rows.reindex(columns=object_columns(Measuring(), found.facts.n_channels, nuclei=self.nuclei is not None))

    def _measured(self, t: int) -> Measured:
        frames, _, config, counts, neighbourhood = self._source
        image, labels, own = frames.read(t), self._by_time[t], slice(sum(counts[:t]), sum(counts[: t + 1]))
        is_there = np.bincount(labels.ravel(), minlength=counts[t] + 1)[1:] > 0  # The caller may have erased some.
        if len(is_there) > counts[t]:
            raise InputError("The labels have gained objects since they were found. Give them to `rulesight.measure`.")
        known = {name: getattr(self, name)[own][is_there] for name in _SCORES} | {"label": np.flatnonzero(is_there) + 1}
        labels, scale = renumbered(labels, is_there), spacing_of(image, config)[-1]
        tile = Tile.whole(labels.shape)
        sizes = config.diameter_px[0] / scale, config.diameter_px[1] / scale
        nuclei = None if self.nuclei is None else self.nuclei.reshape(self._by_time.shape)[t]
        piece = Piece(tile.window, labels, labels, known, nuclei=nuclei, specimen=self.specimen)
        found = Measured.of(piece, LoadedImage(image), tile, Request(), sizes)
        columns = found.columns | nearest_columns(centres_of(found.columns), image.pixel_size)
        columns |= {name: values[own][is_there] for name, values in (neighbourhood or {}).items()}
        return replace(found, columns=columns | {"t": np.full(len(found), t)})

    def _selected(self, asked: Selection) -> "Segmentation":
        """Remove objects as a batch does: the others are numbered again, and the removed still count as neighbours."""
        if not (asked.keep or asked.drop):
            return self
        origin, kept, is_kept, removed = self._source, [], [], Counter[str]()
        options = PredictOptions(keep=asked.keep, nuclei=None if self.nuclei is None else origin.config.nuclei)
        for found in map(self._measured, range(len(origin.counts))):
            check_selection(options, found.facts.n_channels)
            with errors_naming(origin.frames.subject):
                selected = select(found, asked)
            kept.append(selected.kept)
            is_kept.append(selected.is_kept)
            removed.update(selected.removed)
        rows, names = np.concatenate(is_kept), [name for name in _OF_NEIGHBOURS if name in kept[0].columns]
        neighbourhood = {name: np.concatenate([each.columns[name] for each in kept]) for name in names}
        nuclei = [each.nuclei for each in kept if each.nuclei is not None]
        return replace(
            self,
            labels=np.reshape([each.piece.labels for each in kept], self.labels.shape),
            nuclei=np.reshape(nuclei, self.labels.shape) if nuclei else None,
            rule_fit=self.rule_fit[rows],
            shape_fit=self.shape_fit[rows],
            confidence=self.confidence[rows],
            removed=dict(removed),
            _origin=origin._replace(counts=list(map(len, kept)), neighbourhood=neighbourhood),
        )


def segment_frames(
    segmenter: Segmenter,
    frames: Frames,
    first: Image,
    stains: Reading,
    boundaries: Any,
    superpixels: Any,
    asked: Selection,
) -> Segmentation:
    """Take the `first` time point as it was read, and any own maps with the shape that the labels will have."""
    maps = {"boundaries": boundaries, "superpixels": superpixels}
    for name, values in maps.items():
        if values is None and getattr(segmenter.config, name) is not None:
            raise InputError(f"The run was trained with your own {name}. Give them here too.")

    def outline(t: int) -> Outlines:
        image, own = frames.read(t) if t else first, {}
        shape = (len(frames),) * (len(frames) > 1) + image.pixels.shape[:-1]
        for name, values in maps.items():
            if values is not None and np.shape(values) != shape:
                raise InputError(f"The {name} have shape {np.shape(values)}, but the image has shape {shape}.")
            own[name] = None if values is None else np.asarray(values[t] if len(frames) > 1 else values)
        with errors_naming(frames.subject), using_threads(None):
            check_stains(image.channel_names, image.pixels.shape[-1], stains.channel, stains.nuclei)
            loaded = LoadedImage(image, own["boundaries"], own["superpixels"], channel=stains.channel)
            return segmenter.segment(replace(loaded, nuclei=stains.nuclei))

    parts: list[Outlines] = []
    if len(frames) == 1:
        parts.append(outline(0))
    else:
        with Display().bar("Time points") as on_progress:
            for t in range(len(frames)):
                on_progress(t, len(frames))
                parts.append(outline(t))
    origin = _Origin(frames, stains.channel, segmenter.config, [each.count for each in parts])
    return Segmentation(**vars(parts[0] if len(parts) == 1 else _joined(parts)), _origin=origin)._selected(asked)


def _joined(parts: Sequence[Outlines]) -> Outlines:
    rule_fit, shape_fit, confidence = (np.concatenate([getattr(each, name) for each in parts]) for name in _SCORES)
    trusts = [each.trust for each in parts if not each.blank]
    labels, trust = np.stack([each.labels for each in parts]), float(np.mean(trusts)) if trusts else math.nan
    nuclei = [each.nuclei for each in parts if each.nuclei is not None]
    doubt = min(parts, key=lambda each: math.inf if each.blank else each.trust).doubt
    return Outlines(
        labels, rule_fit, shape_fit, not trusts, confidence, trust, doubt, np.stack(nuclei) if nuclei else None
    )
