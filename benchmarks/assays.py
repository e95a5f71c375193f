"""Foci, profiles and stains on real assays, each beside its reference. Profiles need cp_measure and pycytominer."""

import re
import resource
import time
import warnings

import numpy as np
import pandas as pd
import tifffile
from harness import DATA, WORK, header, print_tables, row, run_command
from PIL import Image
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import rulesight

ASSAYS = DATA / "assays"
QUIETLY = "--overwrite", "--workers", 1, "--threads", 1, "--no-report"
LOWEST_FOCUS_RATING, NEAR = 4.5, 4  # the latter in pixels


def cpu_seconds(*words: object) -> float:
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    run_command("segment", *words, *QUIETLY, threads=1)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def f1(found: pd.DataFrame, rated: pd.DataFrame) -> float:
    """A spot that nobody rated counts as false."""
    true, hits = rated[rated["m"] >= LOWEST_FOCUS_RATING], 0
    for image, own in true.groupby("image"):
        places = found.loc[found["image"] == image, ["x_px", "y_px"]] - 0.5
        is_near = cdist(own[["Object position X", "Object position Y"]], places) <= NEAR
        hits += is_near[linear_sum_assignment(is_near, maximize=True)].sum()
    return 2 * hits / (len(true) + len(found))


def foci() -> None:
    folder, out = ASSAYS / "autofoci", WORK / "foci"
    cpu_seconds("measure", folder / "images", folder / "labels", "--spots", 1, 2, "--spot-diameter", 3, "--out", out)
    spots, rated = pd.read_csv(out / "spots.csv").dropna(subset="label"), pd.read_csv(folder / "ratings.csv")
    images = np.sort(pd.read_csv(out / "images.csv")["image"])
    held_out, red = images[1::2], spots["channel"] == 1
    header("Foci", "For each nucleus", "F1", "F1 on the nuclei held out")
    row("rated as foci", f"{(rated['m'] >= LOWEST_FOCUS_RATING).sum() / len(images):.2f}", "", "")
    for name, found in (
        ("in both channels", spots[red & (spots["colocalised"] == 1)]),
        ("in the red channel", spots[red]),
        ("in the green channel", spots[~red]),
    ):
        scores = f1(found, rated), f1(*(each[each["image"].isin(held_out)] for each in (found, rated)))
        row(name, f"{len(found) / len(images):.2f}", *(f"{each:.2f}" for each in scores))
    for number in 1, 2, 3:
        own = rated[rated[f"Experimenter {number}"] >= LOWEST_FOCUS_RATING]
        own = own.assign(x_px=own["Object position X"] + 0.5, y_px=own["Object position Y"] + 0.5)
        others = rated.filter(regex=f"Experimenter [^{number}]").mean(axis=1)
        row(
            f"rater {number}, against the other two",
            f"{len(own) / len(images):.2f}",
            f"{f1(own, rated.assign(m=others)):.2f}",
            "",
        )


def cp_measure_features(parts: dict[str, np.ndarray], channels: np.ndarray) -> dict[str, np.ndarray]:
    """Give the same features as ours, without the names of their kinds. It measures each shape once."""
    from cp_measure.bulk import get_core_measurements
    from cp_measure.core import measurecolocalization as both

    found = {}
    for part, labels in parts.items():
        for kind, function in get_core_measurements().items():
            is_shape = kind in ("sizeshape", "zernike", "feret")
            for channel, pixels in {"": channels[0]}.items() if is_shape else zip(("c1", "c2"), channels, strict=True):
                found |= {(part, name, channel): each for name, each in function(labels, pixels).items()}
        for function in both.get_correlation_pearson, both.get_correlation_manders_fold, both.get_correlation_overlap:
            found |= {(part, name, ""): each for name, each in function(*channels, labels).items()}
    return found


def cp_measure_key(column: str) -> tuple[str, str, str]:
    part, _, name = column.partition("_")
    channels, name = re.findall(r"_(c\d)", name), re.sub(r"^(AreaShape|Texture)_|_c\d", "", name)
    if name in ("Correlation_K", "Correlation_Manders"):
        name += f"_{channels[0][1]}"
    return (
        part,
        name.replace("Correlation_Correlation", "Correlation_Pearson"),
        channels[0] if len(channels) == 1 else "",
    )


def against_cp_measure(image: np.ndarray, nuclei: np.ndarray) -> tuple[float, float, float]:
    """Give our seconds, its seconds, and the share of the values that agree to five digits."""
    began = time.process_time()
    rulesight.measure(image, nuclei, cells=1)  # It is given its cells, so growing ours is not counted.
    grown = time.process_time()
    ours = rulesight.measure(image, nuclei, cells=1, profile=True)
    our_seconds = time.process_time() - grown - (grown - began)
    parts = {"Nuclei": nuclei, "Cells": ours.cells, "Cytoplasm": ours.cells * (nuclei == 0)}
    numbered = {part: np.unique(labels, return_inverse=True) for part, labels in parts.items()}
    began = time.process_time()
    theirs = cp_measure_features({part: labels for part, (_, labels) in numbered.items()}, image / 255)
    their_seconds, table, agree = time.process_time() - began, ours.table.set_index("label"), []
    for part, (ids, _) in numbered.items():
        for name, values in table.loc[ids[1:]].filter(regex=f"^{part}_").items():
            expected = theirs[cp_measure_key(name)]
            agree.append(np.isclose(values, expected, 1e-5, 1e-6)[np.isfinite(expected)])
    return our_seconds, their_seconds, np.concatenate(agree).mean()


def profiles() -> None:
    import pycytominer

    warnings.simplefilter("ignore")
    plate, out = ASSAYS / "bbbc013", WORK / "profiles"
    find = "find", plate / "images", "--pattern", r"Channel(?P<channel>\d)-\d+-(?P<well>[A-H]-\d+)", "--channel", 2
    find += "--plate-map", plate / "layout.csv", "--out", out
    header("Command", "CPU seconds", "Times as long", "Features", "Kept by pycytominer")
    plain, profiled = cpu_seconds(*find), cpu_seconds(*find, "--profile")
    table = pd.read_csv(out / "profiles.csv")
    kept = pycytominer.feature_select(pycytominer.normalize(table))
    counts = (each.filter(regex="^Nuclei_").shape[1] for each in (table, kept))
    row("`find`", f"{plain:.1f}", "", "", "")
    row("`find --profile`", f"{profiled:.1f}", f"{profiled / plain:.1f}", *counts)


def features() -> None:
    """It takes the nuclei that `profiles` found."""
    plate, out = ASSAYS / "bbbc013", WORK / "profiles"
    warnings.simplefilter("ignore")
    header("Well", "Nuclei", "Our CPU seconds", "cp_measure's", "Times as fast", "Values that agree")
    for well in "A-01", "A-12":
        image = np.stack([np.asarray(Image.open(path)) for path in sorted(plate.glob(f"images/*-{well}.png"))])
        nuclei = tifffile.imread(next(out.glob(f"labels/*{well}*.tif")))
        against_cp_measure(image[:, :99, :99], nuclei[:99, :99])  # Imports are not timed.
        ours, theirs, share = against_cp_measure(image, nuclei)
        row(well, nuclei.max(), f"{ours:.2f}", f"{theirs:.2f}", f"{theirs / ours:.1f}", f"{share:.2%}")


def stains() -> None:
    folder = ASSAYS / "deepliif"
    truth = pd.read_csv(folder / "ihc_truth.csv").set_index(["image", "label"])["positive"]
    header("Nuclei classed rightly by `dab_od>0.2`", *truth.index.levels[0])
    for name, asked in (
        ("against the file's full scale", {"glass": (255, 255, 255)}),
        ("against the glass", {}),
        ("with `--stain-vectors auto`", {"stain_vectors": "auto"}),
    ):
        shares = []
        for image in truth.index.levels[0]:
            pixels, labels = (
                np.asarray(Image.open(folder / f"images/{image}.png")),
                tifffile.imread(folder / f"labels/{image}.tif"),
            )
            table = rulesight.measure(pixels, labels, stains="hdab", **asked).table.set_index("label")
            shares.append(((table["dab_od"] > 0.2).reindex(truth[image].index) == truth[image]).mean())
        row(name, *(f"{each:.1%}" for each in shares))


if __name__ == "__main__":
    print_tables(__doc__, foci, profiles, features, stains)
