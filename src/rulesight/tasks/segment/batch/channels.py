"""One order of the channels for a whole batch, so that a column such as c1_mean holds one stain."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from rulesight.io.images.image import Image
from rulesight.io.images.lazy import ABSENT, LazyImage, absent_channels
from rulesight.tasks.segment.images.listed import ImageList, ListedImage


@dataclass(frozen=True)
class _Reordered(LazyImage):
    order: tuple[int, ...] = ()  # for each channel, its place in the file, or -1 if the file lacks it

    def read(self, t: int = 0, window: tuple[slice, ...] | None = None) -> Image:
        image = super().read(t, window)
        pixels = image.pixels.take(self.order, -1)
        pixels[..., absent_channels(self.channel_names)] = 0
        return replace(image, pixels=pixels, channel_names=self.channel_names)


def _names(source: LazyImage) -> tuple[str, ...]:
    """Give the names of the channels, if they tell them apart."""
    names = tuple(name.strip().casefold() for name in source.channel_names)
    return names if not source.rgb and len(set(names)) == source.n_channels > 1 else ()


def usual_order(listed: ImageList) -> list[str] | None:
    """Give the names that most images have. The alphabet breaks a tie, so that the order of the inputs does not."""
    counts = Counter(filter(None, (_names(entry.source) for entry in listed.entries)))
    return list(min(counts, key=lambda names: (-counts[names], names))) if counts else None


def _in_order(source: LazyImage, usual: Sequence[str]) -> LazyImage:
    """Put each channel that has a usual place there, and let the others fill the gaps. Further gaps stay absent."""
    names = _names(source)
    placed = {place: names.index(name) for place, name in enumerate(usual) if name in names}
    others = (index for index in range(len(names)) if index not in placed.values())
    count = max(len(names), max(placed, default=0) + 1)
    order = tuple(placed[place] if place in placed else next(others, -1) for place in range(count))
    if order == tuple(range(len(names))):
        return source
    shown = tuple(source.channel_names[at] if at >= 0 else ABSENT.format(place + 1) for place, at in enumerate(order))
    renamed = replace(source, channel_names=shown, n_channels=count)
    return _Reordered(**vars(renamed), order=order)


def with_channels_in(usual: Sequence[str], listed: ImageList) -> ImageList:
    items = [
        replace(item, source=_in_order(item.source, usual)) if isinstance(item, ListedImage) else item
        for item in listed.items
    ]
    ordered = replace(listed, items=items)
    if not (moved := [entry.source for entry in ordered.entries if isinstance(entry.source, _Reordered)]):
        return listed
    numbers = ", ".join(f"{number} is {name}" for number, name in enumerate(moved[0].channel_names, 1))
    note = (
        f"Some images store their channels in another order, or lack some ({len(moved):,}), such as "
        f"{moved[0].id}. They are put in the order of the others, in options and columns alike: {numbers}."
    )
    return replace(ordered, warnings=[*listed.warnings, note])
