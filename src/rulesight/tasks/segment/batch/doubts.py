"""What to tell the user about the images whose outlines are doubtful: the likely cause, and what to try."""

from dataclasses import dataclass, field

import numpy as np

from rulesight.tasks.batch import counted
from rulesight.tasks.segment.batch.summary import Summary
from rulesight.tasks.segment.images.sizing import contradicts
from rulesight.tasks.segment.settings import SegmentConfig

_NAMES = 3
_NEAR_AN_END = 0.12  # the share of the range, on a logarithmic scale, in which the median should not lie


@dataclass
class Doubts:
    """Collects the doubtful images of a batch."""

    config: SegmentConfig
    trusts: dict[str, float] = field(default_factory=dict)
    estimates: list[float] = field(default_factory=list)
    diameters: list[float] = field(default_factory=list)  # the median of each image
    has_channels: bool = False

    def add(self, summary: Summary, name: str) -> None:
        row = summary.row
        if "doubtful" in row["flags"]:
            self.trusts[name] = row["trust"]
            self.estimates += [] if summary.typical_diameter is None else [summary.typical_diameter]
            self.diameters += (
                [summary.scale * float(np.median(summary.whole_diameters))] if summary.whole_diameters else []
            )
            self.has_channels |= summary.n_channels > 1

    def _cause(self) -> str:
        low, high = self.config.diameter_px
        stated = f"the stated diameters of {low:.3g} to {high:.3g} pixels"
        if self.estimates and contradicts(typical := float(np.median(self.estimates)), (low, high)):
            found = f"the objects look about {typical:.0f} pixels across, against {stated}"
            return f"The likely cause is the size: {found}. Give another --diameter."
        if not self.diameters:
            return f"No whole object fits {stated}. Try another --diameter, or another value of --objects."
        median = np.median(self.diameters)
        margin = (high / low) ** _NEAR_AN_END
        if not low * margin < median < high / margin:
            way = "smaller" if median <= low * margin else "larger"
            return f"The likely cause is the size: most objects lie at an end of {stated}. Try a {way} --diameter."
        return (
            "The likely cause is a look that the model does not know, or a wrong description. "
            f"Check the --diameter, or try another value of --objects than {self.config.objects}."
        )

    def warning(self, n_images: int) -> str | None:
        if not self.trusts:
            return None
        worst = sorted(self.trusts, key=self.trusts.__getitem__)
        named = ", ".join(f"{name} (trust {self.trusts[name]:.2f})" for name in worst[:_NAMES])
        more = f" and {len(worst) - _NAMES:,} more" if len(worst) > _NAMES else ""
        channel = " See that --channel names the channel that shows the objects." * self.has_channels
        return (
            f"The outlines are doubtful in {len(worst):,} of {counted(n_images, 'image')}: {named}{more}. "
            f"{self._cause()}{channel} If that does not help, outline some 20 objects, and give them to "
            "`segment train` with --labels and --partial."
        )
