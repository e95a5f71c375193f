"""Tracks and growth of a batch. The linker loads only if it is asked for."""

import glob
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING, Any

import numpy as np

from rulesight.errors import InputError
from rulesight.io.exchange.tables import add_columns, write_table
from rulesight.io.images.image import errors_naming
from rulesight.io.images.labels import SOFTWARE_TAG
from rulesight.io.images.lazy import Failure, LazyImage
from rulesight.tasks.batch import counted
from rulesight.tasks.segment.answer import Answer, Results
from rulesight.tasks.segment.settings import Questions
from rulesight.tasks.segment.settings.lengths import number_of

if TYPE_CHECKING:
    from pandas import DataFrame

    from rulesight.tasks.segment.tracks.lineage import Lineage

TRACKS, LINEAGES, GROWTH, MOTILITY, MSD = "tracks.csv", "lineages.csv", "growth.csv", "motility.csv", "msd.csv"
_HEADERS = {  # their starts
    TRACKS: "image,track,parent_track,frame,label,x,y",
    LINEAGES: "image,plate,well,site,track,parent_track,founder_track,generation",
    GROWTH: "image,plate,well,site,n_frames,interval_s,n_first,n_last,doubling_time_h,doubling_time_frames,r2",
    MOTILITY: "level,image,plate,well,condition,n_wells,n_tracks",
    MSD: "level,image,plate,well,condition,lag_frames",
}
_TRACK_COLUMNS = [*_HEADERS[TRACKS].split(","), "z", "time_s", "x_um", "y_um", "z_um", "link_confidence"]
# Above these shares, a time-lapse gets a warning.
_MOST_DOUBTFUL_LINKS, _MOST_DOUBTFUL_DIVISIONS, _MOST_APPEARED = 0.03, 0.2, 0.2


class TimeLapse:
    """The question of `--track`."""

    def __init__(self, asked: Questions, images: Sequence[LazyImage | Failure]) -> None:
        """Raise now if tracks are asked for and cannot be made."""
        sources = [each for each in images if isinstance(each, LazyImage)]
        self._asked, self._sources = asked, [source for source in sources if asked.track and source.n_time_points > 1]
        self._n_stills = len(sources) - len(self._sources)
        if asked.track and sources and not self._sources:
            raise InputError(
                f"--track needs a time-lapse, but {sources[0].paths[0]} (axes {sources[0].axes}) has one time point"
                + ", as have the others" * (len(sources) > 1)
                + ". Name a stack's axes, as in --axes TYX, or join a file for each frame with a group t, as in "
                "--pattern '_t(?P<t>\\d+)'."
            )
        self._reaches = {source.id: in_pixels(asked.track_distance, source) for source in self._sources}
        self.signatures = _HEADERS | {"ctc/*/mask*.tif": SOFTWARE_TAG, "trackmate/*.xml": "Tracked by rulesight"}
        # This format has no room for a mark, so only its place tells that it is ours.
        self.signatures |= {
            f"ctc/{glob.escape(each.id)}/res_track.txt": "" for each in sources if each.n_time_points > 1
        }
        self.needed = [TRACKS, GROWTH] * asked.track
        self.needed += [f"trackmate/{source.id}.xml" for source in self._sources if asked.trackmate]
        self.needed += [f"ctc/{source.id}/res_track.txt" for source in self._sources if asked.ctc]

    def answer(self, results: Results) -> Answer | None:
        if not self._sources:
            return None
        from rulesight.tasks.segment.tracks.lineage import Lineage, by_movie, read_table

        table = read_table(results.objects)
        movies = by_movie(table, results.images, self._sources)
        found = [Lineage.of(source, rows, self._reaches[source.id], failed) for source, rows, failed in movies]
        # Numbers run on through the tables, so that no reader can join the tracks of two images.
        firsts = np.cumsum([1, *(len(each.parents) for each in found)]).tolist()
        numbered = list(zip(found, firsts, strict=False))
        _write_tracks(results, numbered, len(table))
        if not found:
            return Answer([], warnings=self._warnings(found))
        self._write_pooled(results.folder, found)
        self._hand_off(results, numbered)
        return Answer(
            [self._tracks_line(found), *_speed_lines(found), _growth_line(found)], warnings=self._warnings(found)
        )

    def _write_pooled(self, folder: Path, found: Sequence["Lineage"]) -> None:
        from rulesight.tasks.segment.tracks.motility import motility_table, msd_table, places_of

        places = places_of(found, self._asked.plate_map)
        for name, pooled in (MOTILITY, motility_table(found, places)), (MSD, msd_table(found, places)):
            with write_table(folder / name, list(pooled.columns)) as table:
                table.add(_columns(pooled), len(pooled))

    def _hand_off(self, results: Results, numbered: Sequence[tuple["Lineage", int]]) -> None:
        from rulesight.tasks.segment.tracks.handoff import write_ctc, write_trackmate

        for each, first in numbered:
            name = each.source.id
            if self._asked.ctc:
                write_ctc(results.folder / "ctc" / name, each, results.label_file(name))
            if self._asked.trackmate:
                write_trackmate(results.folder / "trackmate" / f"{name}.xml", each, first)

    def _tracks_line(self, found: Sequence["Lineage"]) -> str:
        tracks, divisions, jumps = (
            sum(each.summary[name] for each in found) for name in ("n_tracks", "n_divisions", "n_stage_jumps")
        )
        line = f"Linked {counted(tracks, 'track')} with {counted(divisions, 'division')}"
        line += f" in {counted(len(found), 'time-lapse')}"
        if not (reaches := [each.links.reach for each in found if each.links.reach]):
            return f"{line}."
        origin = " (estimated; --track-distance sets it)" * (self._asked.track_distance is None)
        undone = f" The speeds leave out {counted(jumps, 'jump')} of the stage." * (jumps > 0)
        return f"{line}, at a linking distance of {_span(reaches)} pixels{origin}.{undone}"

    def _warnings(self, found: Sequence["Lineage"]) -> list[str]:
        def share(lineage: "Lineage", what: str) -> float:
            n_doubtful: int = lineage.summary[f"n_doubtful_{what}"]
            return n_doubtful / lineage.summary[f"n_{what}"] if n_doubtful > 1 else 0

        def among(concerned: Sequence["Lineage"]) -> str:
            others = f" and {counted(len(concerned) - 1, 'other time-lapse')}" * (len(concerned) > 1)
            return f"In {concerned[0].source.id}{others}"

        warnings = [f"Images with one time point have no tracks ({self._n_stills:,})."] * (self._n_stills > 0)
        for what, most, where in (
            ("links", _MOST_DOUBTFUL_LINKS, f"link_confidence in {TRACKS}"),
            ("divisions", _MOST_DOUBTFUL_DIVISIONS, f"division_confidence in {LINEAGES}"),
        ):
            if unsure := [each for each in found if share(each, what) > most]:
                warnings.append(
                    f"{among(unsure)}, {'up to ' * (len(unsure) > 1)}{max(share(each, what) for each in unsure):.0%} "
                    f"of the {what} are doubtful, so many will be wrong. See {where}. Check the outlines, or record "
                    "frames more often."
                )
        if broken := [each for each in found if each.n_appeared > max(_MOST_APPEARED * each.lasts.sum(), 4)]:
            warnings.append(
                f"{among(broken)}, many tracks begin from nothing, away from the edge (n_appeared in {GROWTH}). They "
                "may be buds, daughters whose division was missed, or cells that were lost for a while, so the "
                "lineages are not whole."
            )
        if spilling := [each for each in found if each.growth.is_open]:
            warnings.append(
                f"{among(spilling)}, so many cells leave or enter the field that the counts do not show their growth. "
                "The doubling time comes from the divisions and losses away from the edge."
            )
        if drifting := [each for each in found if each.mostly_drifts]:
            warnings.append(
                f"{among(drifting)}, all objects move steadily one way (drift_px_per_frame in {GROWTH}). The speeds "
                "include that. If it is the stage that drifts, align the frames first."
            )
        return warnings


def _write_tracks(results: Results, numbered: Sequence[tuple["Lineage", int]], n_objects: int) -> None:
    """Write the tables with a row for each sighting, each track and each time-lapse, and mark objects.csv's rows."""
    folder, starts = results.folder, {name: header.split(",") for name, header in _HEADERS.items()}
    added = {name: np.full(n_objects, None) for name in ("track", "parent_track")}
    with (
        write_table(folder / TRACKS, starts[TRACKS], digits=10, rank=_TRACK_COLUMNS.index) as tracks,
        write_table(folder / LINEAGES, starts[LINEAGES]) as lineages,
        write_table(folder / GROWTH, starts[GROWTH]) as growth,
    ):
        for each, first in numbered:
            tracks.add(each.track_columns(first), len(each.tracks))
            place = {name: each.summary[name] for name in ("image", "plate", "well", "site")}
            figures = _columns(each.per_track.assign(founder_track=each.per_track["founder_track"] + first))
            lineages.add(place | each.numbers(np.arange(len(each.parents)), first) | figures, len(each.parents))
            growth.add(each.summary)
            for name, values in each.numbers(each.tracks, first).items():
                added[name][each.table.index] = values
    add_columns(results.objects, added)


def _columns(table: "DataFrame") -> dict[str, Any]:
    return {str(name): values.to_numpy() for name, values in table.items()}


def in_pixels(distance: float | str | None, source: LazyImage) -> float | None:
    if not isinstance(distance, str):
        return distance
    with errors_naming(source.paths[0]):
        if source.pixel_size is None:
            raise InputError("has no pixel size, which --track-distance in micrometres needs. Give --pixel-size.")
    return number_of(distance) / source.pixel_size[-1]


def _span(values: Sequence[float]) -> str:
    return " to ".join(dict.fromkeys(f"{value:.4g}" for value in (min(values), max(values))))


def _duration(seconds: float) -> str:
    unit, length = ("h", 3600) if seconds >= 7200 else ("min", 60) if seconds >= 120 else ("s", 1)
    return f"{seconds / length:.4g} {unit}"


def _speed_lines(found: Sequence["Lineage"]) -> list[str]:
    has_units = all(each.source.pixel_size and each.source.interval for each in found)
    column, unit = ("speed_um_per_min", "µm a minute") if has_units else ("speed_px_per_frame", "pixels a frame")
    speeds = np.concatenate([each.per_track[column][each.lasts].dropna() for each in found])
    where = f"{LINEAGES} has each track, and {MOTILITY} each time-lapse, well and condition"
    return [f"Median speed: {np.median(speeds):.3g} {unit} ({where})."] if len(speeds) else []


def _growth_line(found: Sequence["Lineage"]) -> str:
    growing = [(each.growth.doubling, each.source.interval) for each in found if each.growth.doubling]
    if not growing:
        return "The cells show no steady growth, so there is no doubling time."
    if is_timed := all(interval for _, interval in growing):
        typical = _duration(median(frames * (interval or 0) for frames, interval in growing))
    else:
        typical = f"{median(frames for frames, _ in growing):.4g} frames"
    if len(found) == 1:
        detail = "from the lineages" if found[0].growth.is_open else f"R² {found[0].growth.r2:.3f}"
    else:
        detail = f"the median of those that grow, {len(growing):,} of {len(found):,}; {GROWTH} has each"
    return f"Doubling time: {typical} ({detail})." + " Give --interval to get it in hours." * (not is_timed)
