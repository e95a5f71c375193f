"""The public data sets of `segment`, how a user would describe each, and the training runs made on them."""

import csv
import json
import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from harness import DATA, WORK, train_once

from rulesight.metrics.instances import InstanceScores, match_objects
from rulesight.metrics.overlap import Overlap
from rulesight.tasks.segment.find import predictor_for_files
from rulesight.tasks.segment.images.listed import ListedImage, LoadedImage, list_inputs
from rulesight.tasks.segment.model.segmenter import Segmenter
from rulesight.tasks.segment.settings.find import FindSettings
from rulesight.tasks.segment.settings.options import Reading

SCORED = os.environ.get("RULESIGHT_SPLIT", "val")  # "train", while tuning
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


def _described(group: str) -> dict[str, dict]:
    kinds = {}
    for path in sorted(DATA.glob(f"kinds/{group}/*/kind.json")):
        kind = json.loads(path.read_text("utf-8"))
        said = {name: kind[name] for name in ("shape", "objects")}
        stains = {"channel": "2", "nuclei": "3"} if "nuclei blue" in kind.get("description", "") else {}
        kinds[path.parent.name] = {"diameter": (kind["diameter_low"], kind["diameter_high"])} | said | stains
    return kinds


LEARNED, UNSEEN = _described("learn"), _described("unseen")
DESCRIPTIONS = KINDS | LEARNED | UNSEEN
NO_FLAG = dict.fromkeys(["diameter", "shape", "objects"])


def folder_of(name: str, split: str) -> Path:
    return DATA / name / split if name in SETS else DATA / "kinds" / ("unseen" if name in UNSEEN else "learn") / name


def listed(name: str, split: str) -> list[ListedImage]:
    folder, said = folder_of(name, split), DESCRIPTIONS.get(name)
    reading = Reading(channel=said.get("channel"), nuclei=said.get("nuclei")) if said else STACK
    return list_inputs([folder / "images"], reading, labels=folder / "labels").entries


def labelled(name: str, split: str = SCORED) -> list[LoadedImage]:
    return [entry.read(with_labels=True) for entry in listed(name, split)]


def scores(found: Iterable[np.ndarray], sources: list[LoadedImage]) -> InstanceScores:
    total = InstanceScores()
    for labels, source in zip(found, sources, strict=True):
        total.add(labels, source.labels)
    return total


def scores_of(predictor: Segmenter, sources: list[LoadedImage]) -> InstanceScores:
    return scores((predictor.segment(each).labels for each in sources), sources)


def finder(kind: str, split: str = SCORED, **changes: object) -> Segmenter:
    """Give what `find` uses for a kind's description, with some changes."""
    settings = FindSettings(**DESCRIPTIONS[kind] | changes)
    return predictor_for_files(settings, [folder_of(kind, split) / "images"], "cpu", lambda _: None)


class Outcome(NamedTuple):
    total: InstanceScores
    f1: list[float]  # of each image
    trust: list[float]


@cache
def outcome(kind: str) -> Outcome:
    """Apply `find` to all images of a kind, with its description."""
    model, found = finder(kind), Outcome(InstanceScores(), [], [])
    for source in labelled(kind):
        result = model.segment(source)
        found.total.add_overlap(overlap := Overlap.between(result.labels, source.labels))
        found.f1.append(match_objects(overlap, [0.5])[0.5].f1)
        found.trust.append(result.trust)
    return found


@dataclass(frozen=True)
class Job:
    """One call of `train`. Its run is kept and reused."""

    data_set: str
    flags: str = ""
    seed: int = 0
    labels: Path | None = None

    @property
    def path(self) -> Path:
        words = self.flags.replace("--", "").split() + ["labels"] * bool(self.labels)
        return WORK / "-".join([self.data_set, *words, str(self.seed)])

    def train(self, threads: int | None = None) -> dict:
        folder = DATA / self.data_set / "train"
        flags = [*SETS[self.data_set].split(), *self.flags.split(), *["--labels", self.labels] * bool(self.labels)]
        return train_once(
            self.path, "segment", "train", folder / "images", *flags, "--seed", self.seed, threads=threads
        )
