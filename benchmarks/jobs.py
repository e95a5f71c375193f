"""The public data sets, how a user would describe each, and the training runs made on them."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from rulesight.tasks.segment.inputs import Input, list_inputs
from rulesight.tasks.segment.options import Reading

ROOT = Path(__file__).resolve().parents[1]
DATA = Path(os.environ.get("RULESIGHT_DATA", ROOT.parent / "shared" / "data"))
WORK = Path(os.environ.get("RULESIGHT_WORK", ROOT / "benchmarks" / "results"))

STACK = Reading(axes="ZYX", pixel_size=(0.284, 0.127, 0.127))
SETS = {
    "nuclei_u2os": "--diameter 15 45",
    "nuclei_dsb": "--diameter 8 35",
    "worms_bbbc010": "--diameter 28 44 --shape rod --objects dark",
    "nuclei3d_ovule": "--diameter 12 28 --pixel-size 0.284 0.127 0.127 --axes ZYX",
    "em_isbi2012": "--diameter 8 140 --shape any --objects tiled",
}


def run_command(*words: object, threads: int | None = None) -> tuple[float, float]:
    """Give the seconds and the peak gigabytes of one call of rulesight."""
    environment = os.environ | ({"OMP_NUM_THREADS": str(threads)} if threads else {})
    began = time.perf_counter()
    command = [sys.executable, "-m", "rulesight", *map(str, words)]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL, env=environment).pid, 0)
    if status:
        raise SystemExit(f"Failed: {words}")
    return time.perf_counter() - began, usage.ru_maxrss / 1e6


def labelled(name: str, split: str) -> list[Input]:
    folder = DATA / name / split
    inputs = list_inputs([folder], STACK if "--axes" in SETS[name] else Reading(), labels=folder / "labels")
    return [entry.read(with_labels=True) for entry in inputs.entries]


@dataclass(frozen=True)
class Job:
    """One call of `train`. Its run is kept and reused."""

    data_set: str
    flags: str = ""
    seed: int = 0

    @property
    def path(self) -> Path:
        return WORK / "-".join([self.data_set, *self.flags.replace("--", "").split(), str(self.seed)])

    def train(self, threads: int | None = None) -> dict:
        """Train unless that is done. Give the seconds, gigabytes and threads that it took."""
        record = self.path.with_name(f"{self.path.name}.json")
        if not record.exists():
            folder = DATA / self.data_set / "train"
            flags = [*SETS[self.data_set].split(), *self.flags.split()]
            flags += [folder / "labels"] * (self.flags == "--labels")
            words = ("segment", "train", folder / "images", *flags, "--seed", self.seed, "--out", self.path)
            seconds, gigabytes = run_command(*words, "--overwrite", threads=threads)
            record.write_text(json.dumps({"seconds": seconds, "gigabytes": gigabytes, "threads": threads}))
        return json.loads(record.read_text())
