"""What a simulated user gains by teaching, on the kinds that the model has never met and on which `find` is weakest.

The user knows the true labels of a kind's first two images, and the counts of its first five. Scores are of the later
half. Results are kept in benchmarks/results and reused, so delete that folder after a change to the code.
"""

import json
import os
import shutil
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path

import numpy as np
import tifffile
from harness import DATA, WORK, header, print_tables, row, show, with_means
from scipy import ndimage

import rulesight
from rulesight.io.images.image import image_from_array
from rulesight.metrics.instances import InstanceScores
from rulesight.tasks.segment.arrays.labels import renumbered
from rulesight.tasks.segment.arrays.resampling import resize_labels
from rulesight.tasks.segment.images.listed import LoadedImage, list_inputs
from rulesight.tasks.segment.model.rater import shared_pixels
from rulesight.tasks.segment.model.segmenter import Segmenter
from rulesight.tasks.segment.settings import Reading
from rulesight.tasks.segment.settings.pretraining import SHIPPED, PretrainConfig
from rulesight.tasks.segment.teaching.candidates import Patch, bolder, flooded_from, middle_diameter
from rulesight.tasks.segment.teaching.clicks import Question
from rulesight.tasks.segment.teaching.feedback import Example, Feedback
from rulesight.tasks.segment.teaching.thresholds import fitted_shifts

FOLDER = DATA / os.environ.get("RULESIGHT_KINDS", "kinds/unseen")
N_KINDS, N_TAUGHT, N_COUNTED, N_CLICKS = 5, 2, 5, 30
UNSTEADINESS = 0.3  # the spread of a dot round its object's centre along each axis, in radii


def loaded(pixels: np.ndarray) -> LoadedImage:
    return LoadedImage(image_from_array(pixels, "YXS"[: pixels.ndim]))


def dot_on(mask: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    pixels = np.argwhere(mask)
    aim = pixels.mean(0) + rng.normal(0, UNSTEADINESS * np.sqrt(len(pixels) / np.pi), 2)
    return pixels[((pixels - aim) ** 2).sum(1).argmin()]


def dots_on(labels: np.ndarray) -> np.ndarray:
    rng, boxes = np.random.default_rng(0), enumerate(ndimage.find_objects(labels), 1)
    dots = [dot_on(labels[box] == label, rng) + [part.start for part in box] for label, box in boxes]
    return np.reshape(dots, (-1, 2))


def answer(question: Question, truth: np.ndarray, rng: np.random.Generator) -> Callable[[], object]:
    """Give the one click with which a person who sees the true objects would answer."""
    clicks, place, label, (window, mask) = question
    shared, sizes = np.bincount(truth[window][mask], minlength=truth.max() + 1), np.bincount(truth.ravel())
    best = int(shared[1:].argmax()) + 1 if truth.any() else 0
    if not best or shared[1:].sum() < 0.4 * mask.sum():
        return lambda: clicks.reject(place)
    dot = dot_on((truth == best) & np.isin(clicks.labels, [0, label]), rng)
    if not label:
        return lambda: clicks.add(dot)
    if shared[best] > 0.5 * (mask.sum() + sizes[best] - shared[best]):
        return lambda: clicks.confirm(place)
    if np.count_nonzero(shared[1:] > 0.5 * sizes[1:]) > 1:
        return lambda: clicks.split(dot if clicks.labels[*dot] == label else place)
    overlaps = shared_pixels(clicks.labels, truth)
    parts = overlaps[:, [best]].toarray()[:, 0]
    parts[(parts < 0.5 * overlaps.sum(1)) | np.isin(np.arange(len(parts)), [0, label])] = 0
    if parts.max() > 0.15 * sizes[best]:
        return lambda: clicks.join(place, dot_on(clicks.labels == parts.argmax(), rng))
    return lambda: clicks.add(place)


@dataclass(frozen=True)
class Kind:
    folder: Path

    @cached_property
    def said(self) -> dict:
        kind = json.loads((self.folder / "kind.json").read_text("utf-8"))
        return {"diameter": (kind["diameter_low"], kind["diameter_high"])} | {k: kind[k] for k in ("shape", "objects")}

    @cached_property
    def fields(self) -> list[tuple[np.ndarray, np.ndarray]]:
        entries = list_inputs([self.folder / "images"], Reading(), labels=self.folder / "labels").entries
        read = (entry.read(with_labels=True) for entry in entries)
        return [(each.image.pixels.squeeze(), renumbered(each.labels)) for each in read]

    @property
    def later(self) -> list[tuple[np.ndarray, np.ndarray]]:
        return self.fields[max(len(self.fields) // 2, N_COUNTED) :]

    @cached_property
    def segmenter(self) -> Segmenter:
        return Segmenter.ready(self.find(self.fields[0][0])._source.config)

    def find(self, pixels: np.ndarray):
        return rulesight.find(pixels, **self.said)

    def taught(self, count: int, **feedback: Sequence) -> Callable[[np.ndarray], np.ndarray]:
        model = rulesight.train([pixels for pixels, _ in self.fields[:count]], **self.said, **feedback, threads=1)
        return lambda pixels: model.predict(pixels).labels

    def result(self, teach: Callable[["Kind", dict], Callable[[np.ndarray], np.ndarray]]) -> dict:
        """Give the F1 and the error of the count on the later images, and the CPU seconds that teaching took."""
        if not (path := WORK / f"teaching-{self.folder.name}-{teach.__name__}.json").exists():
            result, scores, errors, _ = {}, InstanceScores(), [], self.fields
            began, outline = time.process_time(), teach(self, result)
            result.setdefault("seconds", time.process_time() - began)
            for pixels, truth in self.later:
                scores.add(labels := outline(pixels), truth)
                errors.append(abs(len(np.unique(labels[labels > 0])) - truth.max()))
            error = sum(errors) / sum(truth.max() for _, truth in self.later)
            path.write_text(json.dumps(result | {"f1": scores.f1(0.5), "error": float(error)}))
        return json.loads(path.read_text())


def untaught(kind: Kind, _: dict):
    return lambda pixels: kind.find(pixels).labels


def by_labels(kind: Kind, _: dict):
    return kind.taught(N_TAUGHT, labels=[truth for _, truth in kind.fields[:N_TAUGHT]])


def by_plain_recipe(kind: Kind, _: dict):
    """Go on with the pretraining of the whole U-Net: 120 steps of ten crops, two of which are synthetic."""
    folder = WORK / f"teaching-{kind.folder.name}"
    for number, pair in enumerate(kind.fields[:N_TAUGHT]):
        for name, values in zip(("images", "labels"), pair, strict=True):
            (folder / name).mkdir(parents=True, exist_ok=True)
            tifffile.imwrite(folder / name / f"{number}.tif", values)
    shutil.copyfile(kind.folder / "kind.json", folder / "kind.json")
    recipe = {"network": {"steps": 120, "batch": 10, "real_share": 0.8, "rate": 1e-3}, "policy": {"steps": 0}}
    run = rulesight.train(PretrainConfig(init=SHIPPED, kinds=[folder], out=folder / "run", overwrite=True, **recipe))
    return lambda pixels: rulesight.find(pixels, **kind.said, model=run.path).labels


def by_dots(kind: Kind, _: dict):
    return kind.taught(N_TAUGHT, points=[dots_on(truth) for _, truth in kind.fields[:N_TAUGHT]])


def by_watershed(kind: Kind, _: dict):
    """Flood the network's foreground from the dots, give a disc to each that gets hardly any, and learn as labels."""
    flooded = []
    for pixels, truth in kind.fields[:N_TAUGHT]:
        evidence = kind.segmenter.evidence(kind.segmenter.working(loaded(pixels)))
        dots = ((dots_on(truth) + 0.5) * evidence.depth.shape / truth.shape).astype(int)
        labels, radius = (
            flooded_from(dots, evidence, evidence.foreground > 0.5),
            0.52 * middle_diameter(kind.segmenter),
        )
        for number in np.flatnonzero(np.bincount(labels.ravel(), minlength=len(dots) + 1)[1:] < 0.5 * radius**2):
            Patch.ball(dots[number], radius, labels.shape).paint(labels, number + 1)
        flooded.append(resize_labels(labels, truth.shape))
    return kind.taught(N_TAUGHT, labels=flooded)


def by_clicks(kind: Kind, result: dict):
    taught, rng, delays = kind.fields[:N_TAUGHT], np.random.default_rng(0), []
    first, *others = images = [kind.find(pixels).clicks() for pixels, _ in taught]
    while len(delays) < N_CLICKS and (questions := first.questions(1, others)):
        click = answer(questions[0], taught[images.index(questions[0].clicks)][1], rng)
        began = time.process_time()
        click()
        delays.append(time.process_time() - began)
    began, outline = time.process_time(), kind.taught(N_TAUGHT, clicks=images)
    result |= {"seconds": time.process_time() - began, "slowest": max(delays)}
    return outline


def by_counts(kind: Kind, _: dict):
    return kind.taught(N_COUNTED, counts=[int(truth.max()) for _, truth in kind.fields[:N_COUNTED]])


def by_threshold(kind: Kind, _: dict):
    """Fit the thresholds of the foreground and of the rater to the counts, and train nothing."""
    ready, examples = kind.segmenter, []
    for pixels, truth in kind.fields[:N_COUNTED]:
        feedback = replace(Feedback.of_labels(0 * truth), count=int(truth.max()))
        examples.append(Example(ready.working(loaded(pixels)), feedback))
    (foreground, rating), old = fitted_shifts(ready, examples), ready.networks
    rater = old.rater | {"4.bias": old.rater["4.bias"] + rating}
    new = old._replace(read=lambda channels: bolder(old.read(channels), np.exp(foreground)), rater=rater)
    return lambda pixels: Segmenter(ready.config, new).segment(loaded(pixels)).labels


@cache
def weakest() -> list[Kind]:
    kinds = [Kind(path.parent) for path in sorted(FOLDER.glob("*/kind.json"))]
    return sorted(kinds, key=lambda kind: kind.result(untaught)["f1"])[:N_KINDS]


def _table(score: str, titles: Sequence[str], *ways: Callable, count: int = N_KINDS) -> None:
    header("Kind", "`find`", *titles, "CPU seconds")
    rows = []
    for kind in weakest()[:count]:
        scores = [kind.result(way)[score] for way in (untaught, *ways)]
        rows.append(show(kind.folder.name, [*scores, round(kind.result(ways[-1])["seconds"])]))
    with_means(rows)


def labels() -> None:
    _table("f1", ["Two labelled images"], by_labels)


def recipes() -> None:
    _table("f1", ["The plain recipe", "`--labels`"], by_plain_recipe, by_labels, count=2)


def dots() -> None:
    _table("f1", ["A watershed from the dots, as labels", "`--points`"], by_watershed, by_dots)


def clicks() -> None:
    _table("f1", [f"{N_CLICKS} clicks"], by_clicks)
    row("the slowest click", "", "", f"{max(kind.result(by_clicks)['slowest'] for kind in weakest()):.3f}")


def counts() -> None:
    _table("error", ["Thresholds alone", "`--counts`"], by_threshold, by_counts)
    _table("f1", ["Thresholds alone", "`--counts`"], by_threshold, by_counts)


if __name__ == "__main__":
    print_tables(__doc__, labels, dots, clicks, counts, recipes)
