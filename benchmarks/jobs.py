"""The public data sets of `segment`, how a user would describe each, and the training runs made on them."""

from dataclasses import dataclass
from pathlib import Path

from harness import DATA, WORK, train_once

from rulesight.tasks.segment.inputs import Input, list_inputs
from rulesight.tasks.segment.options import Reading

STACK = Reading(axes="ZYX", pixel_size=(0.284, 0.127, 0.127))
SETS = {
    "nuclei_u2os": "--diameter 15 45",
    "nuclei_dsb": "--diameter 8 35",
    "worms_bbbc010": "--diameter 28 44 --shape rod --objects dark",
    "nuclei3d_ovule": "--diameter 12 28 --pixel-size 0.284 0.127 0.127 --axes ZYX",
    "em_isbi2012": "--diameter 8 140 --shape any --objects tiled",
}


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
        folder = DATA / self.data_set / "train"
        flags = [*SETS[self.data_set].split(), *self.flags.split(), *[folder / "labels"] * (self.flags == "--labels")]
        return train_once(
            self.path, "segment", "train", folder / "images", *flags, "--seed", self.seed, threads=threads
        )
