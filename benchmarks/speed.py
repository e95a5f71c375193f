"""Speed and memory of `segment predict`, each beside a baseline from the same run. It needs Linux, for the memory."""

import argparse
import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import classical
import numpy as np
import psutil
import tifffile
from harness import DATA, header, row, run_command
from jobs import Job, labelled
from skimage.measure import label

from rulesight.metrics.instances import InstanceScores

JOB = Job("nuclei_u2os")


def predict(inputs: Path, out: Path, *flags: object, threads: int | None = None) -> tuple[float, float]:
    """Give the seconds, and the peak gigabytes of all processes together, with shared pages counted once."""
    words = ["segment", "predict", JOB.path, inputs, "--out", out, "--no-report", *flags]
    environment = os.environ | ({"OMP_NUM_THREADS": str(threads)} if threads else {})
    shutil.rmtree(out, ignore_errors=True)
    began, peak = time.perf_counter(), 0
    process = psutil.Popen(
        [sys.executable, "-m", "rulesight", *map(str, words)], stdout=subprocess.DEVNULL, env=environment
    )
    while True:
        try:
            if process.wait(0.25):
                raise SystemExit(f"Failed: {words}")
            return time.perf_counter() - began, peak / 1e9
        except psutil.TimeoutExpired:
            with contextlib.suppress(psutil.Error):
                peak = max(peak, sum(each.memory_full_info().pss for each in (process, *process.children())))


def fields(folder: Path, count: int) -> Path:
    sources = sorted((DATA / JOB.data_set / "val" / "images").iterdir())
    folder.mkdir()
    for index in range(count):
        shutil.copy(sources[index % len(sources)], folder / f"{index:03}.png")
    return folder


def batches(scratch: Path) -> None:
    """A further image costs the difference between a long batch and a short one, so that start-up cancels."""
    few, many = fields(scratch / "few", 40), fields(scratch / "many", 400)
    began = time.perf_counter()
    classical.segment_files(sorted(few.iterdir()), (15, 45), scratch)
    baseline = (time.perf_counter() - began) / 40
    header("520 x 696 fields", "40 fields", "400 fields", "Each further field", "Over threshold + watershed")
    row("Threshold + watershed, one thread", "", "", f"{baseline * 1e3:.0f} ms", 1)
    for name, flags, threads in ("one", ["--workers", 1], 1), ("two", ["--workers", 2], None):
        short, long = (predict(inputs, scratch / name, *flags, threads=threads) for inputs in (few, many))
        further = (long[0] - short[0]) / 360
        costs = ("{:.1f} s, {:.2f} GB".format(*cost) for cost in (short, long))
        row(
            f"`predict --no-report`, {name} worker{'s' * (name == 'two')}",
            *costs,
            f"{further * 1e3:.0f} ms",
            f"{further / baseline:.2f}",
        )
    same = all(
        path.read_bytes() == (scratch / "two/labels" / path.name).read_bytes() for path in scratch.glob("one/labels/*")
    )
    help_seconds = np.median([run_command("--help")[0] for _ in range(5)])
    print(f"\nIdentical labels: {same}. `rulesight --help`: {help_seconds:.2f} s.")


def mosaic(plane: np.ndarray, copies: int) -> np.ndarray:
    return np.pad(plane, [(0, side * (copies - 1)) for side in plane.shape], mode="symmetric")


def slides(scratch: Path) -> None:
    source = labelled(JOB.data_set, "val")[0]
    header("Mirrored copies of one field", "Megapixels", "Seconds", "Peak GB", "F1 at IoU 0.5 / 0.75")
    for copies, flags in (5, ["--tile", 100_000]), (5, []), (16, []):
        image = mosaic(source.image.pixels[..., 0], copies)
        tifffile.imwrite(scratch / "slide.tif", image, tile=(512, 512), compression="zlib")
        seconds, gigabytes = predict(scratch / "slide.tif", scratch / "slide", *flags)
        # An object at the field's edge and its mirror image are one object.
        truth, scores = label(mosaic(source.labels, copies), connectivity=1), InstanceScores()
        scores.add(tifffile.imread(scratch / "slide/labels/slide.tif"), truth)
        name = f"{copies} x {copies}, {'in one pass' if flags else 'in tiles'}"
        row(
            name,
            f"{image.size / 1e6:.1f}",
            f"{seconds:.1f}",
            f"{gigabytes:.2f}",
            f"{scores.f1(0.5):.3f} / {scores.f1(0.75):.3f}",
        )


if __name__ == "__main__":
    tables = {table.__name__: table for table in (batches, slides)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="*", choices=list(tables), default=list(tables))
    arguments = parser.parse_args()
    JOB.train()
    with tempfile.TemporaryDirectory() as folder:
        for table in arguments.tables:
            tables[table](Path(folder))
