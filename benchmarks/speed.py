"""Speed and memory of `segment`, each beside a baseline from the same run. It needs Linux, for the memory."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import classical
import numpy as np
import tifffile
from harness import DATA, header, print_tables, row
from jobs import SETS, Job, labelled
from skimage.measure import label

from rulesight.metrics.instances import InstanceScores

_FIELDS = 20
JOB = Job("nuclei_u2os", "--views 1 --steps 1")
DESCRIPTION = SETS[JOB.data_set].split()
FIND, PREDICT = ["find", *DESCRIPTION], ["predict", JOB.path]


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float  # which other work on the machine changes far less
    gigabytes: float  # of the largest process


def segment(command: list, inputs: Path, out: Path, *flags: object, cores: int = 1) -> Cost:
    words = ["segment", *command, inputs, "--out", out, "--threads", cores, "--workers", cores, *flags]
    shutil.rmtree(out, ignore_errors=True)
    began, quiet = time.perf_counter(), {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    _, status, usage = os.wait4(subprocess.Popen([sys.executable, "-m", "rulesight", *map(str, words)], **quiet).pid, 0)
    if status:
        raise SystemExit(f"Failed: {words}")
    return Cost(time.perf_counter() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e6)


def fields(folder: Path, count: int) -> Path:
    sources = sorted((DATA / JOB.data_set / "val" / "images").iterdir())
    folder.mkdir()
    for index in range(count):
        shutil.copy(sources[index % len(sources)], folder / f"{index:03}.png")
    return folder


def classical_seconds(scratch: Path) -> float:
    """Time threshold + watershed on one field, files included. It is the unit of the other times."""
    paths = sorted((DATA / JOB.data_set / "val/images").iterdir())[:_FIELDS]
    times = timeit.repeat(
        lambda: classical.segment_files(paths, (15, 45), scratch), timer=time.process_time, number=1, repeat=3
    )
    return float(np.median(times)) / len(paths)


def commands() -> None:
    with scratch_folder() as scratch:
        unit, field = classical_seconds(scratch), fields(scratch / "one", 1)
        ways = {
            "`find` on one field, with its report": [FIND],
            "The same without the report": [FIND, "--no-report"],
            "With the report, and no description": [["find"]],
        }
        header("From the command to its end", "CPU seconds", "In fields", "Peak GB")
        for name, (command, *flags) in ways.items():
            cost = Cost(*np.median([segment(command, field, scratch / "out", *flags) for _ in range(3)], axis=0))
            row(name, f"{cost.cpu_seconds:.2f}", f"{cost.cpu_seconds / unit:.0f}", f"{cost.gigabytes:.2f}")
    print(f"\nOne field: {unit * 1e3:.0f} ms.")


def batches() -> None:
    """A further field costs the difference between a long batch and a short one, so that the start cancels."""
    with scratch_folder() as scratch:
        few, many = fields(scratch / "few", _FIELDS), fields(scratch / "many", 3 * _FIELDS)
        unit = classical_seconds(scratch)
        header("`find --no-report`", f"{_FIELDS} fields", f"{3 * _FIELDS} fields", "Each further field", "In fields")
        for cores, clock in (1, "cpu_seconds"), (2, "seconds"):
            costs = (segment(FIND, each, scratch / f"on{cores}", "--no-report", cores=cores) for each in (few, many))
            short, long = (getattr(cost, clock) for cost in costs)
            further, name = (long - short) / (2 * _FIELDS), ("One core, CPU time", "Two cores, by the clock")[cores - 1]
            row(name, f"{short:.1f} s", f"{long:.1f} s", f"{further * 1e3:.0f} ms", f"{further / unit:.2f}")
        one, two = ([path.read_bytes() for path in sorted(scratch.glob(f"on{n}/labels/*"))] for n in (1, 2))
    print(f"\nOne field: {unit * 1e3:.0f} ms. Identical labels: {one == two}.")


def predicting() -> None:
    JOB.train()
    with scratch_folder() as scratch:
        few = fields(scratch / "few", _FIELDS)
        find, predict = (segment(each, few, scratch / "out", "--no-report").cpu_seconds for each in (FIND, PREDICT))
    header(f"CPU seconds for {_FIELDS} fields", "`find`", "`predict`", "Ratio")
    row("One view", f"{find:.1f}", f"{predict:.1f}", f"{predict / find:.2f}")


def mosaic(plane: np.ndarray, copies: int) -> np.ndarray:
    return np.pad(plane, [(0, side * (copies - 1)) for side in plane.shape], mode="symmetric")


def slides() -> None:
    with scratch_folder() as scratch:
        source = labelled(JOB.data_set, "val")[0]
        header("Mirrored copies of one field", "Megapixels", "CPU seconds", "Peak GB", "F1 at IoU 0.5 / 0.75")
        for copies, flags in (5, ["--tile", 100_000]), (5, []), (10, []):
            image = mosaic(source.image.pixels[..., 0], copies)
            tifffile.imwrite(scratch / "slide.tif", image, tile=(512, 512), compression="zlib")
            _, seconds, gigabytes = segment(FIND, scratch / "slide.tif", scratch / "slide", "--no-report", *flags)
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
    print_tables(__doc__, commands, batches, predicting, slides)
