"""Totals over a batch, and the warnings that follow from them."""

from collections import Counter

import numpy as np

from rulesight.io.images.lazy import Failure
from rulesight.metrics.instances import Matches
from rulesight.tasks.segment.config import SegmentConfig
from rulesight.tasks.segment.inputs.survey import range_warning
from rulesight.tasks.segment.results.doubts import Doubts
from rulesight.tasks.segment.results.summary import N_BINS, Summary, bin_edges

TRUTH_THRESHOLDS = (0.5, 0.75)
FEWEST_OBJECTS_TO_JUDGE_RANGE = 5
NAMES_IN_A_WARNING = 3


class Tally:
    """Keeps counts and names, never pixels or objects. Each time point counts as an image."""

    def __init__(self, config: SegmentConfig) -> None:
        self.config, self.diameter = config, config.diameter_px
        self.n_images = self.n_objects = self.n_flagged = self.n_removed = 0
        self.rule_fit_sum = 0.0
        self.flags: Counter[str] = Counter()
        self.failures: list[str] = []
        self.notes: list[str] = []  # warnings about the batch as a whole
        self.matches: dict[float, Matches] = {}
        self.wells: list[tuple[str | None, str | None, int | None]] = []
        self.bin_edges = bin_edges(self.diameter)
        self.whole_diameters, self.cut_diameters = np.zeros((2, N_BINS), np.int64)
        self.doubts = Doubts(config)
        self._estimates: list[float] = []
        self._at_odds: list[str] = []
        self._channel_names: dict[str, str] = {}  # with the first image that has them
        self._images_by_warning: dict[str, list[str]] = {}

    def fail(self, failure: Failure) -> None:
        self.failures.append(failure.message)
        self.wells += [(failure.plate, failure.well, None)] * (failure.well is not None)

    def add(self, summary: Summary, name: str) -> None:
        row = summary.row
        self.n_images += 1
        self.n_objects += row["n_objects"]
        self.n_flagged += row["n_flagged"]
        self.n_removed += row["n_removed"]
        self.rule_fit_sum += row["n_objects"] * (row["rule_fit"] or 0)
        self.flags.update(summary.flags)
        self.doubts.add(summary, name)
        self.wells += [(row["plate"], row["well"], row["n_objects"])] * (row["well"] is not None)
        self.whole_diameters += summary.whole_diameters
        self.cut_diameters += summary.cut_diameters
        for threshold, counts in zip(TRUTH_THRESHOLDS, summary.matches, strict=False):
            self.matches[threshold] = self.matches.get(threshold, Matches()) + Matches(*counts)
        if summary.typical_diameter is not None:
            self._estimates.append(summary.typical_diameter)
        if row["channel_names"]:
            self._channel_names.setdefault(row["channel_names"].casefold(), f"{name} has {row['channel_names']}")
        if "prior" in row["flags"]:
            self._at_odds.append(name)
        for warning in summary.warnings:
            self._images_by_warning.setdefault(warning, []).append(name)

    def warnings(self) -> list[str]:
        """Return one line for each kind of warning, however many images share it."""
        (low, high), by_warning, lines = self.diameter, dict(self._images_by_warning), list(self.notes)
        if doubt := self.doubts.warning(self.n_images):
            lines.insert(0, doubt)
        if len(self._channel_names) > 1:
            one, other, *_ = self._channel_names.values()
            lines.append(f"The columns c1, c2... of objects.csv mix channels: {one}, but {other}.")
        n_whole, middles = int(self.whole_diameters.sum()), (self.bin_edges[:-1] + self.bin_edges[1:]) / 2
        n_outside = int(self.whole_diameters[(middles < low) | (middles > high)].sum())
        if wrong_range := range_warning(self._estimates, self.config):
            lines.append(wrong_range)
        elif n_whole >= FEWEST_OBJECTS_TO_JUDGE_RANGE and n_outside > n_whole / 2:
            lines.append(
                f"Most whole objects lie outside the stated diameters of {low:.3g} to {high:.3g} pixels. "
                "Check with --preview 4, and give the right --diameter."
            )
        elif self._at_odds:
            by_warning["Its objects look far larger or smaller than the stated diameters."] = self._at_odds
        for warning, names in by_warning.items():
            more = f" and {len(names) - NAMES_IN_A_WARNING:,} more" if len(names) > NAMES_IN_A_WARNING else ""
            lines.append(f"{', '.join(names[:NAMES_IN_A_WARNING])}{more}: {warning}")
        return lines
