"""Totals over a batch, and the warnings that follow from them."""

from collections import Counter

import numpy as np
from numpy.typing import NDArray

from rulesight.metrics.instances import Matches
from rulesight.tasks.segment.batch.doubts import Doubts
from rulesight.tasks.segment.batch.summary import Summary
from rulesight.tasks.segment.images.survey import range_warning
from rulesight.tasks.segment.selection import Totals
from rulesight.tasks.segment.settings import SegmentConfig
from rulesight.tasks.segment.sizes import Sample

FEWEST_OBJECTS_TO_JUDGE_RANGE = 5
NAMES_IN_A_WARNING = 3


class Tally:
    """Keeps counts, names and diameters, never pixels. Each time point counts as an image."""

    def __init__(self, config: SegmentConfig | None) -> None:
        """Take the description of the objects, unless they are the user's own."""
        self.config = config
        self.n_images = self.n_objects = self.n_flagged = self.n_removed = 0
        self.rule_fit_sum = 0.0
        self.flags: Counter[str] = Counter()
        self.failures: list[str] = []
        self.notes: list[str] = []  # warnings about the batch as a whole
        self.matches: dict[str, Matches] = {}
        self.samples: list[Sample] = []
        self.whole_diameters: list[NDArray[np.float64]] = []  # of each image, in the run's pixels
        self.cut_diameters: list[NDArray[np.float64]] = []
        self.pixels_um: list[float | None] = []  # the side of such a pixel in each image
        self.doubts = Doubts() if config else None
        self.n_spots = 0
        self.classes: Totals = {}
        self.removed: Counter[str] = Counter()  # objects, by the flag or test that removed them
        self.removed_spots: Counter[str] = Counter()
        self._estimates: list[float] = []
        self._at_odds: list[str] = []
        self._channel_names: dict[str, str] = {}  # with the first image that has them
        self._images_by_warning: dict[str, list[str]] = {}

    def add(self, summary: Summary, name: str) -> None:
        row = summary.row
        self.n_images += 1
        self.n_objects += row["n_objects"]
        self.n_flagged += row["n_flagged"]
        self.n_removed += row["n_removed"]
        self.rule_fit_sum += row["n_objects"] * (row["rule_fit"] or 0)
        self.flags.update(summary.flags)
        if self.doubts:
            self.doubts.add(summary, name)
        self.n_spots += row.get("n_spots", 0)
        self.classes |= {key: np.add(self.classes.get(key, 0), each).tolist() for key, each in summary.classes.items()}
        self.removed.update(summary.removed)
        self.removed_spots.update(summary.removed_spots)
        sizes = np.array(summary.whole_diameters), np.array(summary.edge_weights)
        self.samples.append(Sample(row["image"], row["t"], *sizes, row.get("pixel_x_um")))
        self.whole_diameters.append(np.multiply(summary.whole_diameters, summary.scale))
        self.cut_diameters.append(np.multiply(summary.cut_diameters, summary.scale))
        self.pixels_um.append(row.get("pixel_x_um") and row["pixel_x_um"] / summary.scale)
        for key, counts in summary.matches.items():
            self.matches[key] = self.matches.get(key, Matches()) + Matches(*counts)
        if summary.typical_diameter is not None:
            self._estimates.append(summary.typical_diameter)
        if row["channel_names"]:
            self._channel_names.setdefault(row["channel_names"].casefold(), f"{name} has {row['channel_names']}")
        if "prior" in row["flags"]:
            self._at_odds.append(name)
        for warning in summary.warnings:
            self._images_by_warning.setdefault(warning, []).append(name)

    def _range_warning(self, config: SegmentConfig) -> str | None:
        (low, high), whole = config.diameter_px, np.concatenate([[], *self.whole_diameters])
        if wrong_range := range_warning(self._estimates, config):
            return wrong_range
        if len(whole) < FEWEST_OBJECTS_TO_JUDGE_RANGE or np.mean((whole < low) | (whole > high)) <= 0.5:
            return None
        return (
            f"Most whole objects lie outside the stated diameters of {low:.3g} to {high:.3g} pixels. "
            "Check with --preview 4, and give the right --diameter."
        )

    def warnings(self) -> list[str]:
        """Return one line for each kind of warning, however many images share it."""
        by_warning, lines = dict(self._images_by_warning), list(self.notes)
        if self.doubts and (doubt := self.doubts.warning(self.n_images)):
            lines.insert(0, doubt)
        if len(self._channel_names) > 1:
            one, other, *_ = self._channel_names.values()
            lines.append(f"The columns c1, c2... of objects.csv mix channels: {one}, but {other}.")
        if self.config and (wrong_range := self._range_warning(self.config)):
            lines.append(wrong_range)
        elif self._at_odds:
            by_warning["Its objects look far larger or smaller than the stated diameters."] = self._at_odds
        for warning, names in by_warning.items():
            more = f" and {len(names) - NAMES_IN_A_WARNING:,} more" if len(names) > NAMES_IN_A_WARNING else ""
            lines.append(f"{', '.join(names[:NAMES_IN_A_WARNING])}{more}: {warning}")
        return lines
