"""Totals over a batch, and the warnings that follow from them."""

from collections import Counter

import numpy as np

from rulesight.tasks.segment.results.field import HIGHEST_SATURATED_SHARE, Field

N_BINS = 60
FEWEST_OBJECTS_TO_JUDGE_RANGE = 5
NAMES_IN_A_WARNING = 3


class Tally:
    """Keeps counts and names, never pixels or objects."""

    def __init__(self, diameter: tuple[float, float]) -> None:
        self.diameter = diameter
        self.n_images = self.n_blank = self.n_objects = self.n_flagged = 0
        self.rule_fit_sum = 0.0
        self.flags: Counter[str] = Counter()
        self.failures: list[str] = []
        # The last bin also takes everything larger.
        self.bin_edges = np.linspace(0, 1.5 * diameter[1], N_BINS + 1)
        self.whole_diameters, self.cut_diameters = np.zeros((2, N_BINS), np.int64)
        self._n_whole_out_of_range = 0
        self._images_by_warning: dict[str, list[str]] = {}

    def add(self, field: Field) -> None:
        self.n_images += 1
        self.n_blank += bool(field.segmentation.blank)
        self.n_objects += field.n_objects
        self.n_flagged += int(field.flagged.sum())
        self.rule_fit_sum += float(field.segmentation.rule_fit.sum())
        self.flags.update({name: int(carried.sum()) for name, carried in field.flags.items()})

        cut = field.objects.on_border
        bins = np.digitize(field.objects.diameter, self.bin_edges[1:-1])
        self.whole_diameters += np.bincount(bins[~cut], minlength=N_BINS)
        self.cut_diameters += np.bincount(bins[cut], minlength=N_BINS)
        self._n_whole_out_of_range += int(((field.flags["small"] | field.flags["large"]) & ~cut).sum())

        warnings = list(field.image.warnings)
        if field.segmentation.blank:
            warnings.append("It looks blank, so it has no objects.")
        elif field.n_objects == 0:
            warnings.append("No object was found in it.")
        if field.saturated:
            warnings.append(f"Over {HIGHEST_SATURATED_SHARE:.0%} of its pixels are at the camera's maximum.")
        for warning in warnings:
            self._images_by_warning.setdefault(warning, []).append(field.file.id)

    def warnings(self) -> list[str]:
        """Return one line for each kind of warning, however many images share it."""
        lines = []
        n_whole = int(self.whole_diameters.sum())
        if n_whole >= FEWEST_OBJECTS_TO_JUDGE_RANGE and self._n_whole_out_of_range > n_whole / 2:
            lines.append(
                f"{self._n_whole_out_of_range:,} of {n_whole:,} whole objects lie outside the stated diameters of "
                f"{self.diameter[0]:g} to {self.diameter[1]:g} pixels. Measure a few, and train with that --diameter."
            )
        for warning, ids in self._images_by_warning.items():
            more = f" and {len(ids) - NAMES_IN_A_WARNING:,} more" if len(ids) > NAMES_IN_A_WARNING else ""
            lines.append(f"{', '.join(ids[:NAMES_IN_A_WARNING])}{more}: {warning}")
        return lines
