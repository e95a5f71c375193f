"""Write report.html for a batch."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from rulesight.io.report.charts import ACCENT, MUTED, learning_curves, new_chart
from rulesight.io.report.html import write_html
from rulesight.io.report.overlay import FLAGGED_COLOURS, PLAIN_COLOURS
from rulesight.tasks.report import provenance
from rulesight.tasks.segment.batch.finished import Finished
from rulesight.tasks.segment.batch.rows import HIGHEST_SATURATED_SHARE
from rulesight.tasks.segment.batch.tally import Tally
from rulesight.tasks.segment.report.gallery import Gallery
from rulesight.tasks.segment.settings import SegmentConfig

_BINS = 60


def write_report(path: Path, batch: Finished) -> None:
    config, folder, facts, tally = batch.config, batch.folder, provenance(batch.folder), batch.tally
    gallery = Gallery(batch.source)
    for field in batch.fields:
        gallery.add(field)
    flag_meanings = {"border": "Touches the edge of the image or region, so it may be cut off"}
    if config is not None:
        low, high, unit = _stated_range(config, tally)
        facts["Diameters"] = f"{low:.3g} to {high:.3g} {unit}"
        facts |= {} if folder else {"Model": f"a ready one, for {config.objects} objects of {config.shape} shape"}
        flag_meanings["small"] = f"Diameter below {low:.3g} {unit}"
        flag_meanings["large"] = f"Diameter above {high:.3g} {unit}"
        flag_meanings["shape"] = "Far from the stated shape"
    flag_meanings["saturated"] = f"Over {HIGHEST_SATURATED_SHARE:.0%} of its pixels are at the camera's maximum"
    write_html(
        path,
        Path(__file__).with_name("templates") / "report.html",
        title="Segmentation report" if config else "Measurement report",
        failures=tally.failures,
        warnings=tally.warnings(),
        skipped=batch.skipped,
        curves=learning_curves(folder.read_curves() if folder else {}),
        provenance=facts,
        tally=tally,
        options=batch.options,
        answers=[(answer.template, answer.shown()) for answer in batch.answers if answer.template],
        random=gallery.random(),
        worst=gallery.worst(),
        histogram=_diameter_histogram(tally),
        plain_colours=PLAIN_COLOURS,
        flagged_colours=FLAGGED_COLOURS,
        flag_meanings=flag_meanings,
    )


def _stated_range(config: SegmentConfig, tally: Tally) -> tuple[float, float, str]:
    """Give the diameters in micrometres if they mean the same in every image, and else in pixels."""
    (low, high), pixels = config.diameter_px, np.array(tally.pixels_um or [None], float)
    return (low * pixels[0], high * pixels[0], "µm") if np.allclose(pixels, pixels[0], 0.01) else (low, high, "pixels")


def _diameter_histogram(tally: Tally) -> Figure:
    in_um = bool(tally.pixels_um) and all(tally.pixels_um)
    factors, unit = [each if in_um else 1 for each in tally.pixels_um], "µm" if in_um else "pixels"
    diameters = [
        np.concatenate([[], *map(np.multiply, each, np.array(factors))])
        for each in (tally.whole_diameters, tally.cut_diameters)
    ]
    figure, (panel,) = new_chart(7.2, 3.2)
    if tally.config and (stated := _stated_range(tally.config, tally))[2] == unit:
        low, high, _ = stated
        panel.axvspan(low, high, color="#e0f2e4", label=f"Stated range, {low:.3g} to {high:.3g}")
    else:
        high = float(np.quantile(np.concatenate(diameters), 0.98)) if tally.n_objects else 1
    edges = np.linspace(0, 1.5 * high, _BINS + 1)
    whole, cut = (np.histogram(np.minimum(each, edges[-1]), edges)[0] for each in diameters)
    panel.stairs(whole, edges, fill=True, color=ACCENT, label="Whole objects")
    panel.stairs(whole + cut, edges, baseline=whole, fill=True, color="#f2a33c", label="At the image's edge")
    overflow = " (the last bar includes all larger objects)" if whole[-1] + cut[-1] else ""
    panel.set_xlabel(f"Diameter in {unit}{overflow}", color=MUTED)
    panel.set_ylabel("Objects", color=MUTED)
    panel.set_xlim(0, edges[-1])
    panel.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    figure.legend(loc="outside upper left", ncols=3, frameon=False, fontsize=9)
    return figure
