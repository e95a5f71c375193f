"""Write report.html for a batch, with plots/ and report_files/."""

import hashlib
import itertools
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np

from rulesight.io.report.html import MOST_LINES, learning_curves, write_html
from rulesight.runs.writer import writing_to
from rulesight.tasks.provenance import provenance
from rulesight.tasks.segment.batch.finished import Finished
from rulesight.tasks.segment.batch.request import spot_columns
from rulesight.tasks.segment.batch.rows import HIGHEST_SATURATED_SHARE
from rulesight.tasks.segment.report.distributions import Distributions, SpotDistributions
from rulesight.tasks.segment.report.image_list import ImageIndex
from rulesight.tasks.segment.report.methods import methods_paragraph, settings_in_effect
from rulesight.tasks.segment.report.parts import FILES, Parts
from rulesight.tasks.segment.report.rows import Rows
from rulesight.tasks.segment.selection import is_class_column, spot_column_named
from rulesight.tasks.segment.settings import PredictOptions
from rulesight.tasks.segment.settings.selection import Comparison, Criterion, named_classes

MOST_EMBEDDED_BYTES = 14_000_000  # Mail adds a third.
_TEMPLATES = Path(__file__).with_name("templates")
_PLATES = "plates.html"


def write_report(path: Path, batch: Finished) -> None:
    config, tally, folder = batch.config, batch.tally, batch.folder
    facts, warnings = provenance(folder), tally.warnings()
    diameters = "{:.3g} to {:.3g} {}".format(*_stated_range(batch)) if config else ""
    if config is not None:
        facts["Diameters"] = diameters
        facts |= {} if folder else {"Model": "a ready one"}
    has_frames = any(field.entry.source.n_time_points > 1 for field in batch.fields)
    shown: dict[str, Any] = {"experiment": None, "tracks": None, "objects": {"histograms": {}}}
    if tally.n_images:
        with writing_to(path.parent):
            shown |= _interactive(batch, warnings)

    def public(lines: Sequence[str]) -> list[str]:
        return batch.public("\0".join(lines)).split("\0") if lines else []

    write_html(
        path,
        _TEMPLATES / "report.html",
        title="Segmentation report" if config else "Measurement report",
        failures=public(tally.failures),
        warnings=public(warnings),
        skipped=batch.skipped,
        curves=learning_curves(folder.read_curves() if folder else {}),
        provenance=facts,
        tally=tally,
        options=batch.options,
        has_frames=has_frames,
        numbers=_headline(batch, has_frames=has_frames),
        answers=[line for answer in batch.answers for line in answer.lines],
        sections=[(each.template, each.shown()) for each in batch.answers if each.template not in ("", _PLATES)],
        flag_meanings=_flag_meanings(batch),
        methods=methods_paragraph(batch, diameters, has_frames=has_frames),
        is_training=batch.is_training,
        settings=settings_in_effect(batch),
        style=(_TEMPLATES / "report.css").read_text("utf-8"),
        **shown,
    )


def _interactive(batch: Finished, warnings: Sequence[str]) -> dict[str, Any]:
    """Write all the parts, and give the templates those that go into the page."""
    options, results, tally = batch.options, batch.results, batch.tally
    parts = Parts(results.folder.absolute(), hashlib.sha256(results.images.read_bytes()).hexdigest()[:16])
    index, columns = ImageIndex(batch), next(Rows.split(results.objects, [0])).columns
    layers = {"labels": "Outlines"} | {kind: kind.title() for kind in ("cells", "nuclei") if getattr(options, kind)}
    spot_channels = [each + 1 for field in batch.fields[:1] for each in field.request.spots]
    low, high, unit = _stated_range(batch) if batch.config else (0, 0, "")
    stated = {"diameter_um" if unit == "µm" else "diameter_px": (low, high)} if unit else {}
    on_objects, on_spots = _thresholds(options, columns)
    with TemporaryFile(dir=results.folder) as one, TemporaryFile(dir=results.folder) as other:
        of_objects, of_spots = Distributions(columns, one), SpotDistributions(spot_channels, other)
        index.draw(parts, list(layers), of_objects, of_spots)
        objects = of_objects.write(parts, on_objects, stated)
        if objects["histograms"]:
            objects["histograms"] |= of_spots.histograms(parts, of_spots.for_each_channel(on_spots), {})
        del of_objects, of_spots  # They have the files mapped.
    layers |= {kind: kind.title() for kind, asked in (("rings", options.ring), ("spots", options.spots)) if asked}
    classes = [name for name in columns if is_class_column(name)]
    data: dict[str, Any] = {
        "batch": parts.batch,
        "folder": FILES,
        "columns": columns,
        "colour_by": (["track"] if "track" in columns else []) + classes + ["flags"],
        "spot_channels": spot_channels,
        "tested": _tested_columns(options.positive),
        "has_surroundings": bool(options.cells),
        "scatter": objects.get("scatter"),
    }
    shown: dict[str, Any] = {"objects": objects, "layers": layers, "data": data}
    scripts, opening = ["parts", "painting", "viewer", "images", "plots"], ["images", "plates"]
    opening += [objects["histograms"].get(objects.get("first"), ""), objects.get("scatter", "")]
    plots, movies = list(objects["histograms"].values()), []
    for facts in (answer.shown() for answer in batch.answers if answer.template == _PLATES):
        from rulesight.tasks.segment.report.plate_view import plate_view, write_plots  # It needs pandas.

        parts.write("plates", view := plate_view(facts))
        index.place_in_wells(facts["well_of"], view)
        data["plate_plots"] = of_plates = write_plots(parts, facts, view)
        shown["experiment"] = {"view": view, "best": facts["best"]}
        opening += next(iter(of_plates.values()), [])
        plots += itertools.chain(*of_plates.values())
        scripts.append("plates")
    if options.track:
        from rulesight.tasks.segment.report.track_view import track_view
        from rulesight.tasks.segment.tracks.lineage import DOUBTFUL

        if tracks := track_view(parts, index.images):
            shown["tracks"], layers["tracks"] = tracks, "Tracks"
            data |= {"track_plots": tracks["plots"], "pooled_track_plots": tracks["pooled"], "doubtful_link": DOUBTFUL}
            opening += [*next(iter(tracks["plots"].values()), []), *tracks["pooled"]]
            plots += itertools.chain(*tracks["plots"].values())
            movies = [f"tracks-{number}" for number, image in enumerate(index.images) if image.get("tracked")]
            scripts.append("tracks")
    index.tie_to(warnings[:MOST_LINES], tally.doubts.warning(tally.n_images) if tally.doubts else None)
    parts.write("images", index.images)
    sheets = index.sheets_by_worth()
    order = itertools.chain(opening, itertools.islice(sheets, 8), movies[:4], plots, sheets, movies)
    shown["script"] = "\n".join((_TEMPLATES / f"{name}.js").read_text("utf-8") for name in scripts)
    return shown | {"parts": parts.take(order, MOST_EMBEDDED_BYTES)}


def _thresholds(options: PredictOptions, columns: Sequence[str]) -> tuple[list[Comparison], list[Comparison]]:
    """Give the thresholds on the columns of objects, and those on the columns of spots."""
    on_objects, on_spots = [], []
    for text in *options.positive, *options.keep:
        for test in (each for each in Criterion.parse(text).comparisons if each.operator[0] in "<>"):
            if name := spot_column_named(test.column, columns, spot_columns(options)):
                on_spots.append(test._replace(column=name))
            else:
                on_objects.append(test)
    return on_objects, on_spots


def _tested_columns(tests: Sequence[str]) -> dict[str, str]:
    """Give the column that decides each class."""
    return {f"positive_{each.name}".rstrip("_"): each.comparisons[0].column for each in named_classes(tests)}


def _headline(batch: Finished, *, has_frames: bool) -> dict[str, str]:
    """In a time-lapse a count is a sum over frames, and its name says so."""
    tally, options = batch.tally, batch.options
    noun, summed = ("frame", ", summed over frames") if has_frames else ("image", "")
    numbers = {f"Objects{summed}": f"{tally.n_objects:,}"}
    if has_frames:
        numbers["Images and time-lapses"] = f"{len({field.entry.source.id for field in batch.fields}):,}"
    numbers[f"{noun.title()}s {'segmented' if batch.config else 'measured'}"] = f"{tally.n_images:,}"
    if tally.n_objects:
        numbers[f"Objects per {noun}"] = f"{tally.n_objects / tally.n_images:,.1f}"
    if options.spots:
        numbers[f"Spots{summed}"] = f"{tally.n_spots:,}"
    if tally.doubts:
        numbers[f"Doubtful {noun}s"] = f"{len(tally.doubts.trusts):,}"
    if options.drop or options.keep:
        numbers[f"Removed objects{summed}"] = f"{tally.n_removed:,}"
    return numbers


def _stated_range(batch: Finished) -> tuple[float, float, str]:
    """Give the diameters in micrometres if they mean the same in every image, and else in pixels."""
    assert batch.config is not None
    (low, high), pixels = batch.config.diameter_px, np.array(batch.tally.pixels_um or [None], float)
    return (low * pixels[0], high * pixels[0], "µm") if np.allclose(pixels, pixels[0], 0.01) else (low, high, "pixels")


def _flag_meanings(batch: Finished) -> dict[str, str]:
    meanings = {"border": "Touches the edge of the image or region, so it may be cut off"}
    if batch.config is not None:
        low, high, unit = _stated_range(batch)
        meanings["small"] = f"Diameter below {low:.3g} {unit}"
        meanings["large"] = f"Diameter above {high:.3g} {unit}"
        meanings["shape"] = "Far from the stated shape"
    meanings["saturated"] = f"Over {HIGHEST_SATURATED_SHARE:.0%} of its pixels are at the camera's maximum"
    if batch.tally.flags["recovered"]:
        meanings["recovered"] = "Missed at first, and found by looking again where its track leads"
    return meanings
