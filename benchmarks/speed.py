"""Speed and memory of `segment`, each beside a baseline from the same run. It needs Linux, for the memory."""

import contextlib
import shutil
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Iterator
from pathlib import Path

import classical
import numpy as np
import psutil
import tifffile
from harness import DATA, header, print_tables, row, run_command
from jobs import SETS, Job, labelled
from skimage.measure import label

from rulesight.metrics.instances import InstanceScores

JOB = Job("nuclei_u2os")
DESCRIPTION = SETS[JOB.data_set].split()
FIND, PREDICT = ["find", *DESCRIPTION], ["predict", JOB.path]


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def segment(command: list, inputs: Path, out: Path, *flags: object) -> tuple[float, float]:
    """Give the seconds, and the peak gigabytes of all processes together, with shared pages counted once."""
    words = ["segment", *command, inputs, "--out", out, "--no-report", *flags]
    shutil.rmtree(out, ignore_errors=True)
    began, peak = time.perf_counter(), 0
    process = psutil.Popen([sys.executable, "-m", "rulesight", *map(str, words)], stdout=subprocess.DEVNULL)
    while True:
        try:
            if process.wait(0.1):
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


def classical_seconds(scratch: Path) -> float:
    """Time threshold + watershed on one field, files included. It is the unit of the other times."""
    paths = sorted((DATA / JOB.data_set / "val/images").iterdir())
    times = timeit.repeat(lambda: classical.segment_files(paths, (15, 45), scratch), number=1, repeat=3)
    return float(np.median(times)) / len(paths)


def batches() -> None:
    """A further image costs the difference between a long batch and a short one, so that start-up cancels."""
    JOB.train()
    with scratch_folder() as scratch:
        few, many, unit = fields(scratch / "few", 20), fields(scratch / "many", 200), classical_seconds(scratch)
        header("520 x 696 fields", "20 fields", "200 fields", "Each further field", "In fields")
        row("Threshold + watershed, one thread", "", "", f"{unit * 1e3:.0f} ms", 1)
        for command, cores in (FIND, 1), (FIND, 2), (PREDICT, 2):
            out, flags = scratch / f"{command[0]}{cores}", ("--threads", cores, "--workers", cores)
            short, long = (segment(command, inputs, out, *flags) for inputs in (few, many))
            further, costs = (long[0] - short[0]) / 180, ("{:.1f} s, {:.2f} GB".format(*each) for each in (short, long))
            name = f"`{command[0]} --no-report`, {('one core', 'two cores')[cores - 1]}"
            row(name, *costs, f"{further * 1e3:.0f} ms", f"{further / unit:.2f}")
        one, two = ([path.read_bytes() for path in sorted(scratch.glob(f"find{n}/labels/*"))] for n in (1, 2))
    print(f"\nIdentical labels: {one == two}.")


def commands() -> None:
    with scratch_folder() as scratch:
        unit, out = classical_seconds(scratch), ("--out", scratch / "out", "--overwrite")
        field = sorted((DATA / JOB.data_set / "val/images").iterdir())[0]
        quick = {
            "`rulesight --help`": ["--help"],
            "`find` on one field, with its report": ["segment", *FIND, field, *out],
            "The same without the report": ["segment", *FIND, field, *out, "--no-report"],
            "The same with the report, and no description": ["segment", "find", field, *out],
        }
        header("From the command to its end", "Seconds", "In fields", "Peak GB")

        def show(name: str, seconds: float, gigabytes: float) -> float:
            row(name, f"{seconds:.1f}", f"{seconds / unit:.0f}", f"{gigabytes:.2f}")
            return seconds

        for name, words in quick.items():
            show(name, *np.median([run_command(*words) for _ in range(5)], axis=0))
        train = "segment", "train", DATA / JOB.data_set / "train/images", *DESCRIPTION, "--out", scratch / "run"
        idle = show(f"`train` on {JOB.data_set}", *run_command(*train))
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as other_work:
            try:
                busy = show("The same, with one core taken by other work", *run_command(*train, "--overwrite"))
            finally:
                other_work.kill()
    print(f"\nOne field: {unit * 1e3:.0f} ms. Busy over idle: {busy / idle:.2f}.")


def mosaic(plane: np.ndarray, copies: int) -> np.ndarray:
    return np.pad(plane, [(0, side * (copies - 1)) for side in plane.shape], mode="symmetric")


def slides() -> None:
    with scratch_folder() as scratch:
        source = labelled(JOB.data_set, "val")[0]
        header("Mirrored copies of one field", "Megapixels", "Seconds", "Peak GB", "F1 at IoU 0.5 / 0.75")
        for copies, flags in (5, ["--tile", 100_000]), (5, []), (16, []):
            image = mosaic(source.image.pixels[..., 0], copies)
            tifffile.imwrite(scratch / "slide.tif", image, tile=(512, 512), compression="zlib")
            seconds, gigabytes = segment(FIND, scratch / "slide.tif", scratch / "slide", *flags)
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
    print_tables(__doc__, commands, batches, slides)
