"""Link four real movies from their true masks, beside laptrack, and time the linker on large simulated ones.

The tables `laptrack` and `challenge` need `pip install laptrack py-ctcmetrics`.
"""

import shutil
import time
import tracemalloc
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import tifffile
from harness import DATA, WORK, header, print_tables, row, run_command, show, with_means

from rulesight.tasks.segment.tracks.detections import Detections
from rulesight.tasks.segment.tracks.lineage import DOUBTFUL, read_table
from rulesight.tasks.segment.tracks.linking import link, number_tracks

MOVIES = "ecoli", "epidermis", "nuclei_ellipses", "c2c12_points"
WITH_OUTLINES = MOVIES[:2]


def measure(name, out, *words):
    """The movies have no images, so blank ones stand in."""
    labels, images = DATA / "lineages" / name / "labels", WORK / "tracks" / f"{name}_images"
    images.mkdir(parents=True, exist_ok=True)
    for path in labels.glob("t*.tif"):
        tifffile.imwrite(images / path.name, np.zeros_like(tifffile.imread(path)), compression="zlib")
    words += "--pattern", r"t(?P<t>\d+)", "--no-report", "--workers", 1, "--overwrite"
    run_command("segment", "measure", images, labels, "--out", out, *words)


def measured(name):
    """Give the rows of objects.csv in the linker's order. Their labels are the true tracks, which it never reads."""
    if not (path := WORK / "tracks" / name / "objects.csv").exists():
        measure(name, path.parent)
    return read_table(path).drop(columns="c1_mean").sort_values(["t", "y_px", "x_px"], ignore_index=True)


@cache
def movie(name):
    """Give the objects, and the row of each one's true last sighting or mother."""
    folder, table = DATA / "lineages" / name, measured(name)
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


def thinned(objects, truth, is_kept):
    """Leave some objects out, and let the true links skip them."""
    while (is_gone := (truth >= 0) & ~is_kept[truth]).any():
        truth = np.where(is_gone, truth[truth], truth)
    return objects[np.flatnonzero(is_kept)], np.append(np.cumsum(is_kept) - 1, -1)[truth][is_kept]


def every_second_frame(objects, truth):
    objects, truth = thinned(objects, truth, objects.frames % 2 == 0)
    return replace(objects, frames=objects.frames // 2), truth


def faulty_outlines(objects, truth):
    """Miss 3% of the objects, and disturb the others' areas by 10%, their places by 4% and their shapes."""
    rng = np.random.default_rng(0)
    objects, truth = thinned(objects, truth, rng.random(len(objects)) > 0.03)
    diameters = objects.diameters * rng.lognormal(0, 0.05, len(objects))
    places = objects.places + rng.normal(0, 0.04, objects.places.shape) * objects.diameters[:, None]
    stretch = objects.stretch + rng.normal(0, 0.07, (len(objects), 2)) @ [1, 1j]
    return replace(objects, diameters=diameters, places=places, stretch=stretch), truth


def centres_only(objects, truth):
    diameters = np.full(len(objects), np.median(objects.diameters) / 3)
    return replace(objects, diameters=diameters, stretch=0 * objects.stretch), truth


def harder():
    header("Links, divisions", *MOVIES)
    for change in every_second_frame, faulty_outlines, centres_only:
        changed = (change(*movie(name)) for name in MOVIES)
        found = (scores(objects.frames, truth, link(objects).previous) for objects, truth in changed)
        row(change.__name__.replace("_", " "), *(f"{links:.3f}, {divisions:.2f}" for links, divisions in found))


def by_laptrack(objects, points, **settings):
    from laptrack import LapTrack

    previous, starts = np.full(len(objects), -1), [rows.start for rows in objects.by_frame]
    for edge in LapTrack(**settings).predict([points[rows] for rows in objects.by_frame]).edges:
        earlier, later = sorted(starts[frame] + index for frame, index in edge)
        previous[later] = earlier
    return previous


def by_distance(objects, step, gap, split, size_weight):
    """Take the three cut-offs in diameters. A size that doubles counts as a step of `size_weight` diameters."""
    points = np.column_stack([objects.places / np.median(objects.diameters), size_weight * np.log2(objects.sizes)])
    return by_laptrack(objects, points, cutoff=step**2, gap_closing_cutoff=gap**2 or False, splitting_cutoff=split**2)


def by_overlap(name, objects, cutoff):
    """A link costs 1 less the IoU, and a division 1 less the share of the daughter that the mother covered."""
    labels, pixels = measured(name)["label"].to_numpy(), []
    for rows, path in zip(objects.by_frame, sorted((DATA / "lineages" / name).glob("labels/*.tif")), strict=True):
        lookup = np.full(labels.max() + 1, -1)
        lookup[labels[rows]] = np.arange(rows.start, rows.stop)
        pixels.append(lookup[tifffile.imread(path)].ravel())
    shared = pd.DataFrame({"earlier": np.hstack(pixels[:-1]), "later": np.hstack(pixels[1:])}).value_counts()
    areas, links, splits = objects.sizes * np.pi / 4, {}, {}
    for (earlier, later), count in shared.items():
        links[earlier, later] = max(1 - count / (areas[earlier] + areas[later] - count), 1e-3)
        splits[earlier, later] = splits[later, earlier] = max(1 - count / areas[later], 1e-3)
    return by_laptrack(
        objects,
        np.arange(len(objects))[:, None],
        metric=lambda one, other: links.get((int(one[0]), int(other[0])), 1),
        splitting_metric=lambda one, other: splits.get((int(one[0]), int(other[0])), 1),
        cutoff=0.9,
        splitting_cutoff=cutoff,
        gap_closing_cutoff=False,
    )


def laptrack():
    """Give each movie the settings that suit its true lineage best, which no user could do."""
    header("Movie", "Best links", "Best divisions", "Settings for those divisions")
    rows = []
    for name in MOVIES:
        objects, truth = movie(name)
        tried, best = {}, (1.5, 0, 1.5, 0)
        for place, values in enumerate([(0.7, 1, 1.5, 2.5, 4), (0, 1), (0.7, 1, 1.5, 2.5, 4), (0, 0.3, 0.6)]):
            for settings in {(*best[:place], value, *best[place + 1 :]) for value in values} - set(tried):
                tried[settings] = scores(objects.frames, truth, by_distance(objects, *settings))
            best = max(tried, key=lambda settings: sum(tried[settings]))
        for cutoff in (0.5, 0.9) if name in WITH_OUTLINES else ():
            tried[f"overlap {cutoff}"] = scores(objects.frames, truth, by_overlap(name, objects, cutoff))
        best = max(tried, key=lambda settings: tried[settings][1])
        rows.append(show(name, [*map(max, zip(*tried.values(), strict=True)), best]))
    with_means(rows)


def challenge():
    """Have py-ctcmetrics validate and score what --ctc writes."""
    from ctc_metrics import evaluate_sequence

    header("Movie", "Valid", "TRA")
    for name in WITH_OUTLINES:
        folder, truth = DATA / "lineages" / name, WORK / "tracks" / f"{name}_GT" / "TRA"
        truth.mkdir(parents=True, exist_ok=True)
        for path in folder.glob("labels/t*.tif"):
            shutil.copyfile(path, truth / f"man_track{path.name[1:]}")
        np.savetxt(truth / "man_track.txt", pd.read_csv(folder / "lineage.csv"), "%d")
        measure(name, out := WORK / "tracks" / f"{name}_ctc", "--track", "--ctc", "--trackmate")
        found = evaluate_sequence(str(next(out.glob("ctc/*"))), str(truth.parent), ["Valid", "TRA"], threads=1)
        show(name, [found["Valid"], found["TRA"]])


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
    print_tables(__doc__, lineages, harder, laptrack, challenge, speed)
