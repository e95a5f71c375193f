"""Write report.html for a segmented batch."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from rulesight.io.report.charts import ACCENT, MUTED, learning_curves, new_chart
from rulesight.io.report.html import write_html
from rulesight.io.report.overlay import FLAGGED_COLOURS, PLAIN_COLOURS
from rulesight.tasks.report import provenance
from rulesight.tasks.segment.results.gallery import Gallery
from rulesight.tasks.segment.results.plates import plate_maps
from rulesight.tasks.segment.results.rows import HIGHEST_SATURATED_SHARE
from rulesight.tasks.segment.results.tally import Tally

if TYPE_CHECKING:
    from rulesight.tasks.segment.predictor import SegmentPredictor


def write_report(
    path: Path,
    predictor: "SegmentPredictor",
    tally: Tally,
    gallery: Gallery,
    skipped: list[tuple[Path, str]],
    dropped: Sequence[str],
) -> None:
    low, high = tally.diameter
    config, pixel = predictor.config, predictor.config.pixel_um
    write_html(
        path,
        Path(__file__).with_name("templates") / "report.html",
        title="Segmentation report",
        failures=tally.failures,
        warnings=tally.warnings(),
        skipped=skipped,
        curves=learning_curves(predictor.folder.read_curves() if predictor.folder else {}),
        provenance=provenance(predictor.folder)
        | {"Diameters": f"{low:.3g} to {high:.3g} pixels" + (f" of {pixel:.4g} µm" if pixel else "")}
        | ({} if predictor.folder else {"Model": f"a ready one, for {config.objects} objects of {config.shape} shape"}),
        tally=tally,
        random=gallery.random(),
        worst=gallery.worst(),
        plates=plate_maps(tally.wells),
        dropped=dropped,
        histogram=_diameter_histogram(tally),
        plain_colours=PLAIN_COLOURS,
        flagged_colours=FLAGGED_COLOURS,
        flag_meanings={
            "border": "Touches the edge of the image or region, so it may be cut off",
            "small": f"Diameter below {low:.3g} pixels",
            "large": f"Diameter above {high:.3g} pixels",
            "shape": "Far from the stated shape",
            "saturated": f"Over {HIGHEST_SATURATED_SHARE:.0%} of its pixels are at the camera's maximum",
        },
    )


def _diameter_histogram(tally: Tally) -> Figure:
    low, high = tally.diameter
    edges, whole, cut = tally.bin_edges, tally.whole_diameters, tally.cut_diameters
    figure, (panel,) = new_chart(7.2, 3.2)
    panel.axvspan(low, high, color="#e0f2e4", label=f"Stated range, {low:.3g} to {high:.3g}")
    panel.stairs(whole, edges, fill=True, color=ACCENT, label="Whole objects")
    panel.stairs(whole + cut, edges, baseline=whole, fill=True, color="#f2a33c", label="At the image's edge")
    overflow = " (the last bar includes all larger objects)" if whole[-1] + cut[-1] else ""
    panel.set_xlabel(f"Diameter in pixels{overflow}", color=MUTED)
    panel.set_ylabel("Objects", color=MUTED)
    panel.set_xlim(0, edges[-1])
    panel.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    figure.legend(loc="outside upper left", ncols=3, frameon=False, fontsize=9)
    return figure
