"""What to tell the user about the images whose outlines are doubtful: the likely cause, and what to try."""

from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import TYPE_CHECKING

from rulesight.errors import InputError
from rulesight.tasks.batch import counted
from rulesight.tasks.segment.batch.summary import Summary
from rulesight.tasks.segment.images.listed import ImageList

if TYPE_CHECKING:
    from rulesight.tasks.segment.model.segmenter import Segmenter

_NAMED, _TRIED = 3, 2  # images
_TEACH = "Teach the model with a dot on each object (`segment train --points`), or with clicks (`rulesight view`)."


@dataclass
class Doubts:
    """Collects the doubtful images of a batch."""

    trusts: dict[str, float] = field(default_factory=dict)
    ids: set[str] = field(default_factory=set)
    causes: Counter[str] = field(default_factory=Counter)
    advice: str | None = None
    has_channels: bool = False

    def add(self, summary: Summary, name: str) -> None:
        if "doubtful" in summary.row["flags"]:
            self.trusts[name] = summary.row["trust"]
            self.ids.add(summary.row["image"])
            self.causes[summary.doubt or "nothing in them looks like the objects that were described"] += 1
            self.has_channels |= summary.n_channels > 1 and "S" not in summary.row["axes"]

    def try_other_descriptions(self, segmenter: "Segmenter", listed: ImageList) -> None:
        """The description is blamed only if another does better. A trained model knows no other."""
        entries = [entry for entry in listed.entries if entry.source.id in self.ids]
        if not entries or segmenter.folder is not None:
            return
        from rulesight.tasks.segment.images.dataset import some_images  # `measure` needs no model.
        from rulesight.tasks.segment.model.describe import Trials
        from rulesight.tasks.segment.model.weights import read_ready

        entries.sort(key=lambda entry: entry.source.id)
        try:
            images = list(islice(some_images(replace(listed, items=[*entries]), segmenter.config), _TRIED))
        except InputError:  # They are out of reach, and count by their earlier results.
            return
        self.advice = Trials(images, read_ready(segmenter.model_path)).advice(segmenter.config)

    def warning(self, n_images: int) -> str | None:
        if not self.trusts:
            return None
        worst = sorted(self.trusts, key=self.trusts.__getitem__)
        named = ", ".join(f"{name} (trust {self.trusts[name]:.2f})" for name in worst[:_NAMED])
        more = f" and {len(worst) - _NAMED:,} more" if len(worst) > _NAMED else ""
        cause = self.advice or f"that {max(sorted(self.causes), key=self.causes.__getitem__)}"
        channel = " See that --channel names the channel that shows the objects." * self.has_channels
        remedy = "Try that." if self.advice else _TEACH
        return (
            f"The outlines are doubtful in {len(worst):,} of {counted(n_images, 'image')}: {named}{more}. "
            f"The likely cause is {cause}.{channel} {remedy}"
        )
