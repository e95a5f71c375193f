"""The public data sets of `segment`, how a user would describe each, and the training runs made on them."""

import csv
from dataclasses import dataclass
from pathlib import Path

from harness import DATA, WORK, train_once

from rulesight.tasks.segment.config.options import Reading
from rulesight.tasks.segment.inputs.entries import LoadedImage, list_inputs

STACK = Reading(axes="ZYX", pixel_size=(0.284, 0.127, 0.127))
with (DATA / "descriptions.tsv").open(encoding="utf-8", newline="") as table:
    KINDS = {
        each["kind"]: {
            "diameter": (float(each["diameter_lo"]), float(each["diameter_hi"])),
            "shape": each["shape"],
            "objects": each["objects"],
        }
        for each in csv.DictReader(table, delimiter="\t")
    }
SETS = {
    kind: "--diameter {diameter[0]:g} {diameter[1]:g} --shape {shape} --objects {objects}".format(**said)
    for kind, said in KINDS.items()
} | {"nuclei3d_ovule": "--diameter 12 28 --objects bright --pixel-size 0.284 0.127 0.127 --axes ZYX"}


def labelled(name: str, split: str) -> list[LoadedImage]:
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
