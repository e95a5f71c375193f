"""Tracks and growth. The tracker loads only if it is asked for."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING, Any

from rulesight.errors import InputError
from rulesight.io.exchange.tables import write_table
from rulesight.io.images.image import errors_naming
from rulesight.io.images.lazy import LazyImage
from rulesight.tasks.batch import counted, spread_indices
from rulesight.tasks.segment.answer import Answer
from rulesight.tasks.segment.settings import Questions
from rulesight.tasks.segment.settings.lengths import number_of

if TYPE_CHECKING:
    from rulesight.tasks.segment.tracks.lineage import Lineage

TRACKS, GROWTH = "tracks.csv", "growth.csv"
TRACK_TABLES: dict[str, str] = {  # with their headers' starts
    TRACKS: "image,track,parent_track,frame,label,x,y",
    GROWTH: "image,plate,well,site,n_frames,interval_s,n_first,n_last,doubling_time_h,doubling_time_frames,r2",
}
_LATER_COLUMNS = ["z", "time_s", "x_um", "y_um", "z_um"]
_MOST_CHARTS, _MOST_ROWS = 4, 100


class TimeLapse:
    def __init__(self, asked: Questions, sources: Sequence[LazyImage]) -> None:
        """Raise now if tracks are asked for and cannot be made."""
        self._sources = [source for source in sources if asked.track and source.n_time_points > 1]
        self._n_stills, self._is_estimated = len(sources) - len(self._sources), asked.track_distance is None
        if asked.track and sources and not self._sources:
            raise InputError(
                f"--track needs a time-lapse, but {sources[0].paths[0]} (axes {sources[0].axes}) has one time point"
                + ", as have the others" * (len(sources) > 1)
                + ". Name a stack's axes, as in --axes TYX, or join a file for each frame with a group t, as in "
                "--pattern '_t(?P<t>\\d+)'."
            )
        self._reaches = {source.id: _in_pixels(asked.track_distance, source) for source in self._sources}

    def answer(self, objects: Path, images: Path) -> Answer | None:
        """Write the tables beside `objects`."""
        if not self._sources:
            return None
        from rulesight.tasks.segment.tracks.lineage import Lineage, read_objects

        found = [
            Lineage.of(source, table, self._reaches[source.id], failed)
            for source, table, failed in read_objects(objects, images, self._sources)
        ]
        first, columns = 1, TRACK_TABLES[TRACKS].split(",")
        with write_table(objects.with_name(TRACKS), columns, digits=10, rank=(columns + _LATER_COLUMNS).index) as table:
            for each in found:
                # Numbers run on through the table, so that no reader can join the tracks of two images.
                table.add(each.track_columns(first), len(each.tracks))
                first += len(each.parents)
        with write_table(objects.with_name(GROWTH), TRACK_TABLES[GROWTH].split(",")) as table:
            for each in found:
                table.add(each.summary)
        lines = [self._tracks_line(found), _growth_line(found)] if found else []
        return Answer(lines, "tracks.html", partial(_shown, found, lines), self._warnings(found))

    def _tracks_line(self, found: Sequence["Lineage"]) -> str:
        tracks, divisions = (sum(each.summary[name] for each in found) for name in ("n_tracks", "n_divisions"))
        line = f"Linked {counted(tracks, 'track')} with {counted(divisions, 'division')}"
        line += f" in {counted(len(found), 'time-lapse')}"
        if not (reaches := [each.motion.reach for each in found if each.motion]):
            return f"{line}."
        origin = " (estimated; --track-distance sets it)" * self._is_estimated
        return f"{line}, at a linking distance of {_span(reaches)} pixels{origin}."

    def _warnings(self, found: Sequence["Lineage"]) -> list[str]:
        warnings = [f"Images with one time point have no tracks ({self._n_stills:,})."] * (self._n_stills > 0)
        if names := [each.source.id for each in found if each.motion and each.motion.is_ambiguous]:
            warnings.append(
                f"In {counted(len(names), 'time-lapse')}, such as {names[0]}, objects move about as far in a frame as "
                "they are apart, so many links will be wrong. Record frames more often. The counts are not affected."
            )
        return warnings


def _in_pixels(distance: float | str | None, source: LazyImage) -> float | None:
    if not isinstance(distance, str):
        return distance
    with errors_naming(source.paths[0]):
        if source.pixel_size is None:
            raise InputError("has no pixel size, which --track-distance in micrometres needs. Give --pixel-size.")
    return number_of(distance) / source.pixel_size[-1]


def _span(values: Sequence[float]) -> str:
    return " to ".join(dict.fromkeys(f"{value:.4g}" for value in (min(values), max(values))))


def _unit(frames: float, interval: float | None) -> tuple[str, float]:
    """Choose a unit that suits so many frames, and give the time of one frame in it."""
    if interval is None:
        return "frames", 1.0
    unit, seconds = ("h", 3600) if frames * interval >= 7200 else ("min", 60) if frames * interval >= 120 else ("s", 1)
    return unit, interval / seconds


def _duration(frames: float | None, interval: float | None) -> str:
    unit, frame_time = _unit(frames or 0, interval)
    return f"{frames * frame_time:.4g} {unit}" if frames else ""


def _growth_line(found: Sequence["Lineage"]) -> str:
    growing = [(each.growth.doubling, each.source.interval) for each in found if each.growth.doubling]
    if not growing:
        return "The counts show no steady growth, so there is no doubling time."
    if is_timed := all(interval for _, interval in growing):
        typical = _duration(median(frames * (interval or 0) for frames, interval in growing), 1.0)
    else:
        typical = _duration(median(frames for frames, _ in growing), None)
    if len(found) == 1:
        detail = f"R² {found[0].growth.r2:.3f}"
    else:
        detail = f"the median of those that grow, {len(growing):,} of {len(found):,}; {GROWTH} has each"
    return f"Doubling time: {typical} ({detail})." + " Give --interval to get it in hours." * (not is_timed)


def _shown(found: Sequence["Lineage"], lines: list[str]) -> dict[str, Any]:
    from rulesight.tasks.segment.report.track_charts import MOST_TRACKS, growth_chart, tracks_chart

    rows = [
        each.summary
        | {
            "doubling": _duration(each.growth.doubling, each.source.interval),
            "cycle": _duration(each.summary["median_cycle_frames"], each.source.interval),
        }
        for each in found[:_MOST_ROWS]
    ]
    filled, charts = [each for each in found if len(each.tracks)], []
    for each in (filled[index] for index in spread_indices(len(filled), _MOST_CHARTS)):
        unit = _unit(each.growth.doubling or each.source.n_time_points, each.source.interval)
        charts.append((each.summary, tracks_chart(each), growth_chart(each, *unit)))
    return {"lines": lines, "rows": rows, "n_more": len(found) - len(rows), "charts": charts, "most": MOST_TRACKS}
