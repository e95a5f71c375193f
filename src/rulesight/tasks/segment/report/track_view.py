"""What the report shows of time-lapses, from their tables: tracks for the viewer, and plots of growth and motion."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from operator import itemgetter
from pathlib import Path
from typing import Any

from rulesight.io.report.plots import ACCENT, COLOURS, INK, WIDTH, Axis, Plot, link, number_text
from rulesight.tasks.batch import counted, spread_indices
from rulesight.tasks.segment.answer import as_written
from rulesight.tasks.segment.report.parts import Parts
from rulesight.tasks.segment.report.rows import read_table

_MOST_PLOTTED, _MOST_LISTED, _MOST_TRACKS, _MOST_POINTS = 96, 200, 400, 40

Sighting = tuple[int, int, float, float, float, float | None]  # frame, label, x, y, z, and the confidence of its link
Track = tuple[int, int, list[Sighting]]  # its number, and that of its mother or 0


def _number(row: Mapping[str, str], name: str) -> float | None:
    return value if row.get(name) and math.isfinite(value := float(row[name])) else None


def _tracks(rows: Iterable[dict[str, str]]) -> list[Track]:
    tracks = []
    for (track, mother), some in itertools.groupby(rows, itemgetter("track", "parent_track")):
        sightings = [
            (int(row["frame"]), int(row["label"]), x, y, z, _number(row, "link_confidence"))
            for row in some
            for x, y, z in [[round(_number(row, axis) or 0, 1) for axis in "xyz"]]
        ]
        tracks.append((int(track), max(int(float(mother or 0)), 0), sightings))
    return tracks


def _clock(row: Mapping[str, str]) -> tuple[str, float]:
    """Choose a unit that suits a time-lapse's length, and give the time of one frame in it."""
    if (interval := _number(row, "interval_s")) is None:
        return "frames", 1.0
    length = interval * int(row["n_frames"])
    unit, seconds = ("h", 3600) if length >= 7200 else ("min", 60) if length >= 120 else ("s", 1)
    return unit, interval / seconds


def _duration(row: Mapping[str, str], name: str) -> str:
    unit, frame_time = _clock(row)
    return f"{frames * frame_time:.4g} {unit}" if (frames := _number(row, name)) else ""


def _growth_plot(number: int, image: Mapping[str, Any], row: Mapping[str, str]) -> Plot:
    (unit, frame_time), counts = _clock(row), [(t, count) for t, count, *_ in image["frames"] if count]
    doubling, start = _number(row, "doubling_time_frames"), _number(row, "fitted_first")
    fitted = [(t, start * 2 ** (t / doubling)) for t, _ in (counts[0], counts[-1])] if doubling and start else []
    x = Axis.linear(f"Time, {unit}", [t * frame_time for t, _ in counts])
    y = Axis.log("Objects (log scale)", [count for _, count in counts + fitted])
    plot = Plot(f"Growth in {image['name']}", x, y)
    for t, count in (counts[at] for at in spread_indices(len(counts), 300)):
        tip = f"Frame {t}: {counted(count, 'object')}"
        plot.dot(*plot.at(t * frame_time, count), ACCENT, link("frame", [number, t], tip))
    if fitted:
        plot.line([plot.at(t * frame_time, count) for t, count in fitted], INK, 1.5)
        plot.key(INK, f"Fit, doubling in {_duration(row, 'doubling_time_frames')}")
    return plot


def _tracks_plot(number: int, image: Mapping[str, Any], tracks: Sequence[Track]) -> Plot:
    step, unit = (image["pixel"], "µm") if image["pixel"] else (1, "pixels")
    height, width = (step * length for length in image["shape"][-2:])
    # Both axes keep one scale, and y points down, as in the image.
    width, room = max(width, height / 1.3), WIDTH - 80
    height, y = max(height, width / 4), Axis.linear(f"y, {unit}", (0, max(height, width / 4)), margin=0)
    x, y = Axis.linear(f"x, {unit}", (0, width), margin=0), Axis(y.label, y.high, y.low, y.ticks)
    plot = Plot(f"Tracks in {image['name']}", x, y, room * height / width)
    ends, founders = {track: sightings[-1] for track, _, sightings in tracks}, dict[int, int]()
    for track, mother, _ in sorted(tracks, key=lambda each: each[2][0][0]):
        founders[track] = founders.get(mother, track)
    for track, mother, sightings in sorted(tracks, key=lambda each: -len(each[2]))[:_MOST_TRACKS]:
        path = [ends[mother], *sightings] if mother in ends else sightings
        some = [*path[:: math.ceil(len(path) / _MOST_POINTS)], path[-1]]
        points, colour = (
            [plot.at(step * each[2], step * each[3]) for each in some],
            COLOURS[founders[track] % len(COLOURS)],
        )
        plot.line(points, colour)
        frame, label, *place, _ = path[-1]
        plot.dot(*points[-1], colour, link("object", [number, frame, label, *map(int, place)], f"Track {track}"), 2.5)
    plot.key(None, "A family shares a colour. A dot ends a track.")
    if len(tracks) > _MOST_TRACKS:
        plot.key(None, f"These are the {_MOST_TRACKS} longest of {len(tracks):,} tracks.")
    return plot


def _displacement_plot(rows: Sequence[dict[str, str]]) -> Plot | None:
    """Plot the mean squared displacement of the conditions, or else of the first time-lapses."""
    level = "condition" if any(row["level"] == "condition" for row in rows) else "image"
    rows = [row for row in rows if row["level"] == level]
    lag, across = ("lag_s", "Lag, s") if all(row["lag_s"] for row in rows) else ("lag_frames", "Lag, frames")
    squared, up = ("msd_um2", "µm²") if all(row["msd_um2"] for row in rows) else ("msd_px2", "pixels²")
    curves = defaultdict(list)
    for row in rows:
        if row[lag] and row[squared]:
            is_pooled_round = level == "condition" and row.get("acquisition")
            name = f"{row[level]}, acquisition {row['acquisition']}" if is_pooled_round else row[level]
            curves[name].append((float(row[lag]), float(row[squared])))
    if not (shown := dict(itertools.islice(curves.items(), len(COLOURS)))):
        return None
    lags, values = zip((0, 0), *itertools.chain(*shown.values()), strict=True)
    plot = Plot("Mean squared displacement", Axis.linear(across, lags), Axis.linear(f"MSD, {up}", values))
    for (name, points), colour in zip(shown.items(), COLOURS, strict=False):
        plot.line([plot.at(*each) for each in points], colour, 2)
        plot.key(colour, name)
    if len(shown) < len(curves):
        plot.key(None, f"These are the first {len(shown)} of {len(curves):,}; msd.csv has all.")
    return plot


def _motility(rows: Sequence[dict[str, str]]) -> tuple[dict[str, str], list[list[str]]]:
    """Give the speed in each time-lapse, and a table of the conditions."""

    def figure(row: Mapping[str, str], units: Mapping[str, str]) -> str:
        known = [(value, unit) for name, unit in units.items() if (value := _number(row, name)) is not None]
        return f"{number_text(known[0][0], 3)} {known[0][1]}".strip() if known else ""

    speed = {"speed_um_per_min": "µm/min", "speed_px_per_frame": "px/frame"}
    figures = speed, {"straightness": ""}, {"cycle_h": "h", "cycle_frames": "frames"}
    conditions = [
        [row["condition"], *(f"{_number(row, name) or 0:,.0f}" for name in ("n_wells", "n_tracks"))]
        + [figure(row, each) for each in figures]
        for row in rows
        if row["level"] == "condition"
    ]
    return {row["image"]: figure(row, speed) for row in rows if row["level"] == "image"}, conditions[:_MOST_LISTED]


def track_view(parts: Parts, images: Sequence[dict[str, Any]]) -> dict[str, Any] | None:
    """Write a part with the tracks of each time-lapse, and mark the images that have one."""
    if not (growth := {row["image"]: row for row in read_table(parts.out / "growth.csv")}):
        return None
    numbers, plots = {as_written(image["name"]): number for number, image in enumerate(images)}, dict[int, list[str]]()
    for name, rows in itertools.groupby(read_table(parts.out / "tracks.csv"), itemgetter("image")):
        image, tracks = images[number := numbers[name]], _tracks(rows)
        parts.write(f"tracks-{number}", tracks)
        image["tracked"] = True
        if len(plots) < _MOST_PLOTTED:
            stem = f"{len(plots) + 1}_{Path(image['name']).name}"
            plots[number] = [
                parts.plot(f"growth_{stem}", _growth_plot(number, image, growth[name])),
                parts.plot(f"tracks_{stem}", _tracks_plot(number, image, tracks)),
            ]
    speeds, conditions = _motility(list(read_table(parts.out / "motility.csv")))
    listed = [
        row
        | {
            name: f"{int(value):,}"
            for name in row
            if name.startswith("n_") and (value := _number(row, name)) is not None
        }
        | {
            "number": numbers[name],
            "name": images[numbers[name]]["name"],
            "doubling": _duration(row, "doubling_time_frames"),
            "speed": speeds.get(name, ""),
            "cycle": _duration(row, "median_cycle_frames"),
            "r2": "" if (r2 := _number(row, "r2")) is None else number_text(r2, 3),
        }
        for name, row in itertools.islice(growth.items(), _MOST_LISTED)
    ]
    displacement = _displacement_plot(list(read_table(parts.out / "msd.csv")))
    pooled = [parts.plot("displacement", displacement)] if displacement else []
    n_more = len(growth) - len(listed)
    return {"rows": listed, "n_more": n_more, "conditions": conditions, "plots": plots, "pooled": pooled}
