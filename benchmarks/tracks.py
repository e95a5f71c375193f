"""Link four real movies from their true masks, beside laptrack, and time the linker on large simulated ones.

The table `laptrack` needs `pip install laptrack`.
"""

import shutil
import time
import tracemalloc
from functools import cache

import numpy as np
import pandas as pd
import tifffile
from harness import DATA, WORK, header, print_tables, row, run_command, show, with_means

from rulesight.tasks.segment.tracks.detections import Detections
from rulesight.tasks.segment.tracks.lineage import DOUBTFUL, read_table
from rulesight.tasks.segment.tracks.linking import link, number_tracks

MOVIES = "ecoli", "epidermis", "nuclei_ellipses", "c2c12_points"


@cache
def movie(name):
    """Give the objects, and the row of each one's true last sighting or mother."""
    folder, out = DATA / "lineages" / name, WORK / "tracks" / name
    if not (out / "objects.csv").exists():
        images = shutil.copytree(folder / "labels", out.with_name(f"{name}_images"), dirs_exist_ok=True)
        words = images, folder / "labels", "--pattern", r"t(?P<t>\d+)", "--no-report", "--workers", 1
        run_command("segment", "measure", *words, "--out", out, "--overwrite")
    # The masks stood in for the images, and their values are the true tracks, so the linker gets no brightness.
    table = (
        read_table(out / "objects.csv").drop(columns="c1_mean").sort_values(["t", "y_px", "x_px"], ignore_index=True)
    )
    rows = table.index.to_series().groupby(table["label"])
    mothers = pd.read_csv(folder / "lineage.csv", index_col="track")["parent"].map(rows.last())
    truth = rows.shift().fillna(table["label"].map(mothers)).fillna(-1).to_numpy(int)
    return Detections.of(table, tifffile.imread(folder / "labels/t000.tif").shape), truth


def sisters(previous):
    """Give the rows of the two daughters of each mother that has two."""
    children = pd.Series(np.arange(len(previous))).groupby(previous).agg(list)
    return {mother: pair for mother, pair in children.items() if mother >= 0 and len(pair) == 2}


def right_divisions(frames, truth, found):
    """Give the found mothers that have the true mother's track and both true daughters, at most a frame off."""
    true_tracks, tracks, right = number_tracks(truth)[0], number_tracks(found)[0], set()
    claims = {tracks[mother]: (mother, set(tracks[pair])) for mother, pair in sisters(found).items()}
    for mother, pair in sisters(truth).items():
        for track in {tracks[each] for each in np.flatnonzero(true_tracks == true_tracks[mother])[-2:]} & set(claims):
            claimed, daughters = claims[track]
            later = [np.flatnonzero((true_tracks == true_tracks[each]) & (frames > frames[claimed])) for each in pair]
            if abs(frames[claimed] - frames[mother]) <= 1 and {tracks[e[0]] for e in later if len(e)} == daughters:
                right.add(claimed)
    return right


def scores(frames, truth, found):
    """Give the share of true links that were found, and the F1 of divisions."""
    n_right = len(right_divisions(frames, truth, found))
    return float(np.mean((found == truth)[truth >= 0])), 2 * n_right / (len(sisters(truth)) + len(sisters(found)))


def lineages():
    header("Movie", "Links", "Divisions", "CPU seconds")
    rows, checks = [], []
    for name in MOVIES:
        (objects, truth), began = movie(name), time.process_time()
        links, seconds = link(objects), time.process_time() - began
        rows.append(show(name, [*scores(objects.frames, truth, links.previous), f"{seconds:.1f}"]))
        is_linked, mothers = links.previous >= 0, list(sisters(links.previous))
        is_right = np.isin(mothers, list(right_divisions(objects.frames, truth, links.previous)))
        checks.append((name, "links", links.confidence[is_linked], (links.previous == truth)[is_linked]))
        checks.append((name, "divisions", links.division_confidence[mothers], is_right))
    with_means(rows)
    header("Movie", "Of", "Doubtful", "Wrong among the doubtful", "Wrong among the others")
    for name, what, confidence, is_right in checks:
        is_doubtful = confidence < DOUBTFUL
        wrong = (f"{np.sum(~is_right[each]):,} of {each.sum():,}" for each in (is_doubtful, ~is_doubtful))
        row(name, what, f"{is_doubtful.mean():.1%}", *wrong)


def by_laptrack(objects, step, gap, split, size_weight):
    """Take the three cut-offs in diameters. A size that doubles counts as a step of `size_weight` diameters."""
    from laptrack import LapTrack

    points = np.column_stack([objects.places / np.median(objects.diameters), size_weight * np.log2(objects.sizes)])
    tracker = LapTrack(cutoff=step**2, gap_closing_cutoff=gap**2 or False, splitting_cutoff=split**2)
    previous, starts = np.full(len(objects), -1), [rows.start for rows in objects.by_frame]
    for edge in tracker.predict([points[rows] for rows in objects.by_frame]).edges:
        earlier, later = sorted(starts[frame] + index for frame, index in edge)
        previous[later] = earlier
    return previous


def laptrack():
    """Give each movie the settings that suit its true lineage best, which no user could do."""
    header("Movie", "Best links", "Best divisions", "Step, gap, split and size weight for those divisions")
    rows = []
    for name in MOVIES:
        objects, truth = movie(name)
        tried, best = {}, (1.5, 0, 1.5, 0)
        for place, values in enumerate([(0.7, 1, 1.5, 2.5, 4), (0, 0.5, 1), (0.7, 1, 1.5, 2.5, 4), (0, 0.3, 0.6)]):
            for settings in {(*best[:place], value, *best[place + 1 :]) for value in values} - set(tried):
                tried[settings] = scores(objects.frames, truth, by_laptrack(objects, *settings))
            best = max(tried, key=lambda settings: sum(tried[settings]))
        best = max(tried, key=lambda settings: tried[settings][1])
        rows.append(show(name, [*map(max, zip(*tried.values(), strict=True)), best]))
    with_means(rows)


def crowd(count, n_frames):
    """Discs cover a fifth of the field and wander. In each frame 1% divide, 1% die and 2% are missed."""
    rng, side = np.random.default_rng(0), int(np.sqrt(count * 5 * np.pi / 4) * 17)
    places, diameters, frames = rng.uniform(0, side, (count, 2)), rng.uniform(15, 20, count), []
    for t in range(n_frames):
        y, x = places.T
        frame = {"t": t, "y_px": y, "x_px": x, "diameter_px": diameters * rng.lognormal(0, 0.025, count), "flags": ""}
        frames.append(pd.DataFrame(frame)[rng.random(count) > 0.02].sort_values("y_px"))
        places, diameters = places + rng.normal(0, 2, places.shape), diameters + (20 - diameters) / 30
        mothers, dead = np.split(rng.choice(count, count // 100 * 2, replace=False), 2)
        ways = rng.normal(size=(len(mothers), 2))
        ways *= 8 / np.linalg.norm(ways, axis=1, keepdims=True)
        places[dead], places[mothers] = places[mothers] - ways, places[mothers] + ways
        diameters[dead] = diameters[mothers] = diameters[mothers] / 2**0.5
        places = side - abs(side - abs(places))
    return Detections.of(pd.concat(frames), (side, side))


def speed():
    header("Objects a frame", "Frames", "CPU seconds", "Microseconds an object", "Peak megabytes")
    for count, n_frames in (5000, 25), (5000, 100), (1250, 100):
        objects = crowd(count, n_frames)
        tracemalloc.start()
        began = time.process_time()
        link(objects)
        seconds, peak = time.process_time() - began, tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        row(f"{count:,}", n_frames, f"{seconds:.1f}", f"{seconds / len(objects) * 1e6:.0f}", f"{peak / 1e6:.0f}")


if __name__ == "__main__":
    print_tables(__doc__, lineages, laptrack, speed)
