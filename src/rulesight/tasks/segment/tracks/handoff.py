"""Give tracks to the tools of the Cell Tracking Challenge, to TrackMate and to napari."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any
from xml.sax.saxutils import quoteattr

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from skimage.util import map_array

from rulesight.atomic import atomic_path
from rulesight.io.images.labels import write_labels
from rulesight.io.listing.companions import companions
from rulesight.tasks.segment.answer import as_written
from rulesight.tasks.segment.tracks.lineage import Lineage
from rulesight.tasks.segment.tracks.linking import number_tracks

# TrackMate's features, each with its dimension, or None for a whole number.
_SPOT_FEATURES = dict.fromkeys(("POSITION_X", "POSITION_Y", "POSITION_Z"), "POSITION") | {
    "POSITION_T": "TIME",
    "FRAME": None,
    "RADIUS": "LENGTH",
    "QUALITY": "QUALITY",
    "VISIBILITY": None,
    "RULESIGHT_LABEL": None,
    "RULESIGHT_TRACK": None,
}
_EDGE_FEATURES = {"SPOT_SOURCE_ID": None, "SPOT_TARGET_ID": None, "LINK_COST": "COST", "LINK_CONFIDENCE": "NONE"}
_TRACK_FEATURES = dict.fromkeys(("TRACK_INDEX", "TRACK_ID", "NUMBER_SPOTS", "NUMBER_SPLITS"))
# TrackMate's reader stops without some of these, and complains without the others.
_SETTINGS = """<InitialSpotFilter feature="QUALITY" value="0.0" isabove="true"/>
<DetectorSettings DETECTOR_NAME="MANUAL_DETECTOR" RADIUS="{radius:.6g}"/>
<SpotFilterCollection/>
<TrackerSettings TRACKER_NAME="MANUAL_TRACKER"/>
<TrackFilterCollection/>
<AnalyzerCollection><SpotAnalyzers/><EdgeAnalyzers/><TrackAnalyzers/></AnalyzerCollection>
</Settings>
<GUIState state="ConfigureViews"/>
<DisplaySettings>{{}}</DisplaySettings>
</TrackMate>
"""


def napari_tracks(path: Path, image: str) -> dict[str, Any] | None:
    """Give the arguments of napari's `add_tracks`, in pixels, for one image of tracks.csv, if it has tracks."""
    table = pd.read_csv(path, converters={"image": str})
    table = table[table["image"] == as_written(image)].sort_values(["track", "frame"])
    if table.empty:
        return None
    mothers = table.dropna(subset="parent_track").groupby("track")["parent_track"].first().astype(int).to_dict()
    founders: dict[int, int] = {}
    for track in table["track"].unique().tolist():  # a mother has a lower number than her daughters
        founders[track] = founders.get(mothers.get(track, 0), track)
    places = table.reindex(columns=["z", "y", "x"]).dropna(axis=1, how="all") - 0.5  # napari centres a pixel on 0
    features = table.reindex(columns=["link_confidence"]).fillna(1).assign(founder_track=table["track"].map(founders))
    return {
        "data": np.column_stack([table["track"], table["frame"], places]),
        "graph": {track: [mother] for track, mother in mothers.items()},
        "features": features.reset_index(drop=True),
    }


def write_ctc(folder: Path, lineage: Lineage, label_file: Path) -> None:
    """Write a mask for each frame, and res_track.txt. There a track has no gap, so it goes on as its own only child."""
    frames, previous, source = lineage.objects.frames, lineage.links.previous, lineage.source
    labels = companions([source], label_file, "labels")[source.id]
    goes_on = (frames - frames[previous] == 1) & (lineage.tracks[previous] == lineage.tracks)
    pieces, _ = number_tracks(np.where(goes_on, previous, -1))
    first, from_behind = (np.unique(each, return_index=True)[1] for each in (pieces, pieces[::-1]))
    parents = np.where(previous[first] >= 0, pieces[previous[first]] + 1, 0)
    digits, ids = max(3, len(str(source.n_time_points))), lineage.table["label"].to_numpy()
    for t in range(source.n_time_points):
        rows = np.arange(*np.searchsorted(frames, [t, t + 1]))
        mask = map_array(labels.labels(t, split=False), ids[rows], pieces[rows] + 1)  # Any other label becomes 0.
        write_labels(folder / f"mask{t:0{digits}}.tif", mask, source.pixel_size, highest=len(first))
    with atomic_path(folder / "res_track.txt") as temporary:
        np.savetxt(
            temporary, np.column_stack([pieces[first] + 1, frames[first], frames[::-1][from_behind], parents]), "%d"
        )


def write_trackmate(path: Path, lineage: Lineage, first_track: int) -> None:
    """Write spots and edges. A track of TrackMate's is a whole family, and needs an edge."""
    source, objects, previous = lineage.source, lineage.objects, lineage.links.previous
    steps, interval = (1.0, 1.0, *(source.pixel_size or (1.0,) * objects.ndim))[-3:], source.interval or 1.0
    # TrackMate has the first pixel's centre at 0.
    places = (lineage.table.reindex(columns=["z_px", "y_px", "x_px"]).fillna(0.5).to_numpy() - 0.5) * steps
    radii, ones, rows = objects.diameters / 2 * steps[2], np.ones(len(objects), int), np.arange(len(objects))
    values = *places.T[::-1], objects.frames * interval, objects.frames, radii, 1.0 * ones, ones
    values += lineage.table["label"].to_numpy(), lineage.tracks + first_track
    spots = {"ID": rows, "name": lineage.tracks + first_track} | dict(zip(_SPOT_FEATURES, values, strict=True))
    confidence, families = lineage.links.confidence, lineage.per_track["founder_track"].to_numpy()[lineage.tracks]
    edges = dict(zip(_EDGE_FEATURES, (previous, rows, 1 - confidence, confidence), strict=True))
    linked = rows[previous >= 0][np.argsort(families[previous >= 0], kind="stable")]
    groups = np.split(linked, np.flatnonzero(np.diff(families[linked])) + 1) if len(linked) else []
    image = {"filename": source.paths[0].name, "folder": ""}
    image |= dict(zip(("nslices", "height", "width"), map(str, (1, *source.shape)[-3:]), strict=True))
    image |= dict(zip(("voxeldepth", "pixelheight", "pixelwidth"), map(str, steps), strict=True))
    image |= {"nframes": str(source.n_time_points), "timeinterval": str(interval)}
    with atomic_path(path) as temporary, temporary.open("w", encoding="utf-8", errors="replace") as file:
        file.write(
            '<?xml version="1.0" encoding="UTF-8"?>\n<TrackMate version="7.0.0">\n<Log>Tracked by rulesight</Log>\n'
        )
        units = "micron" if source.pixel_size else "pixel", "sec" if source.interval else "frame"
        file.write('<Model spatialunits="{}" timeunits="{}">\n'.format(*units))
        _declare_features(file)
        file.write(f'<AllSpots nspots="{len(objects)}">\n')
        for frame in objects.by_frame:
            file.write(f'<SpotsInFrame frame="{objects.frames[frame.start]}">\n')
            file.writelines([*_elements("Spot", spots, rows[frame]), "</SpotsInFrame>\n"])
        file.write("</AllSpots>\n<AllTracks>\n")
        numbers = [families[group[0]] + first_track for group in groups]
        for index, (number, group) in enumerate(zip(numbers, groups, strict=True)):
            counts = f'NUMBER_SPOTS="{len(group) + 1}" NUMBER_SPLITS="{len(group) - len(np.unique(previous[group]))}"'
            file.write(f'<Track name="Track_{number}" TRACK_ID="{number}" TRACK_INDEX="{index}" {counts}>\n')
            file.writelines([*_elements("Edge", edges, group), "</Track>\n"])
        file.write("</AllTracks>\n<FilteredTracks>\n")
        file.writelines(f'<TrackID TRACK_ID="{number}"/>\n' for number in numbers)
        file.write("</FilteredTracks>\n</Model>\n<Settings>\n<ImageData")
        file.writelines(f" {name}={quoteattr(''.join(filter(str.isprintable, text)))}" for name, text in image.items())
        file.write("/>\n" + _SETTINGS.format(radius=np.median(radii) if len(radii) else 1))


def _declare_features(file: IO[str]) -> None:
    file.write("<FeatureDeclarations>\n")
    for kind, features in ("Spot", _SPOT_FEATURES), ("Edge", _EDGE_FEATURES), ("Track", _TRACK_FEATURES):
        file.write(f"<{kind}Features>\n")
        for key, dimension in features.items():
            name = key.replace("_", " ").capitalize()
            kind_of_value = f'dimension="{dimension or "NONE"}" isint="{str(not dimension).lower()}"'
            file.write(f'<Feature feature="{key}" name="{name}" shortname="{name}" {kind_of_value}/>\n')
        file.write(f"</{kind}Features>\n")
    file.write("</FeatureDeclarations>\n")


def _elements(tag: str, columns: Mapping[str, NDArray[np.number]], rows: NDArray[np.intp]) -> Iterator[str]:
    form = " ".join(f'{name}="%{".8g" if values.dtype.kind == "f" else "d"}"' for name, values in columns.items())
    for cells in zip(*(values[rows].tolist() for values in columns.values()), strict=True):
        yield f"<{tag} {form % cells}/>\n"
