"""Three tasks in which the user knows what no network could, and says it in a rule. They are cut from real images."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import tifffile
from harness import WORK, header, print_tables, show, with_means
from jobs import KINDS, SCORED, labelled
from scipy import ndimage
from skimage.measure import regionprops_table

import rulesight
from rulesight.metrics.instances import InstanceScores
from rulesight.rules import Count, Length, Rule, Spacing
from rulesight.tasks.segment.arrays.labels import renumbered
from rulesight.tasks.segment.model.segmenter import Outlines

LONG = 26  # pixels; about the median
COUNT, WINDOW, WINDOWS_OF_AN_IMAGE = 8, 72, 10
WELL, PITCH, WELLS_IN_A_ROW = 40, 64, 5

Field = tuple[np.ndarray, np.ndarray]  # pixels and labels


def _column(labels: np.ndarray, name: str) -> np.ndarray:
    return np.column_stack(list(regionprops_table(labels, properties=[name]).values()))


def _are_long(labels: np.ndarray) -> np.ndarray:
    return _column(labels, "feret_diameter_max")[:, 0] >= LONG


def long_ones(pixels: np.ndarray, labels: np.ndarray) -> Iterator[Field]:
    yield pixels, renumbered(labels, _are_long(labels))


def windows_of_eight(pixels: np.ndarray, labels: np.ndarray) -> Iterator[Field]:
    """Cut squares that show over half of eight objects. The rest of any other object is a fragment, and unwanted."""
    rng, sizes, count = np.random.default_rng(0), np.bincount(labels.ravel())[1:], 0
    for side in rng.integers(WINDOW, 2 * WINDOW, 2000):
        window = tuple(slice(start, start + side) for start in rng.integers(np.array(labels.shape) - side))
        is_inside = 2 * np.bincount(labels[window].ravel(), minlength=len(sizes) + 1)[1:] > sizes
        if is_inside.sum() == COUNT and (count := count + 1) <= WINDOWS_OF_AN_IMAGE:
            yield pixels[window], renumbered(labels[window] * np.append(False, is_inside)[labels[window]])


def wells(pixels: np.ndarray, labels: np.ndarray) -> Iterator[Field]:
    """Lay out soft discs round single objects. The bits of their neighbours play the debris in each well."""
    centres, side = _column(labels, "centroid").astype(int), PITCH * WELLS_IN_A_ROW
    usable = np.flatnonzero(((centres >= PITCH // 2) & (centres <= np.array(labels.shape) - PITCH // 2)).all(1))
    disc = np.hypot(*(np.indices((PITCH, PITCH)) - PITCH / 2)) < WELL / 2
    soft, ground = ndimage.gaussian_filter(1.0 * disc, 2)[..., None], np.median(pixels[labels == 0], axis=0)
    plate, truth = np.zeros((side, side, pixels.shape[-1]), pixels.dtype), np.zeros((side, side), np.int32)
    for well, index in enumerate(np.resize(np.random.default_rng(0).permutation(usable), WELLS_IN_A_ROW**2)):
        source = tuple(slice(middle - PITCH // 2, middle + PITCH // 2) for middle in centres[index])
        place = tuple(slice(PITCH * at, PITCH * (at + 1)) for at in divmod(well, WELLS_IN_A_ROW))
        plate[place], truth[place] = (
            soft * pixels[source] + (1 - soft) * ground,
            (well + 1) * (labels[source] == index + 1),
        )
    yield plate, truth


def _most_confident(found: Outlines) -> np.ndarray:
    return np.argsort(np.argsort(-found.confidence)) < COUNT


def _best_of_each_well(found: Outlines) -> np.ndarray:
    well = _column(found.labels, "centroid") // PITCH @ (WELLS_IN_A_ROW, 1)
    merit = found.confidence * _column(found.labels, "area")[:, 0]
    return merit >= np.where(well[:, None] == well, merit, 0).max(1)


@dataclass(frozen=True)
class Task:
    kind: str
    cut: Callable[[np.ndarray, np.ndarray], Iterator[Field]]
    rule: Rule
    filtered: Callable[[Outlines], np.ndarray]  # the rows of the table that a script would keep

    def fields(self, split: str) -> list[Field]:
        sources = labelled(self.kind, split)
        return [field for each in sources for field in self.cut(each.image.pixels, renumbered(each.labels))]


TASKS = {
    "only the long ones": Task(
        "bacteria", long_ones, Length(range=(LONG, 1000)), lambda found: _are_long(found.labels)
    ),
    "there are eight": Task("he_nuclei", windows_of_eight, Count(range=(COUNT, COUNT)), _most_confident),
    "one in each well": Task("he_nuclei", wells, Spacing(distance=0.7 * PITCH), _best_of_each_well),
}


def _trained(task: Task):
    folder = WORK / f"knowledge-{task.cut.__name__}"
    (folder / "images").mkdir(parents=True, exist_ok=True)
    if not (folder / "run/report.html").exists():
        for number, (pixels, _) in enumerate(task.fields("train")):
            tifffile.imwrite(folder / f"images/{number}.tif", pixels.squeeze())
        said = KINDS[task.kind] | {"rules": [task.rule], "overwrite": True}
        rulesight.train(rulesight.SegmentConfig(images=folder / "images", out=folder / "run", **said))
    return rulesight.load(folder / "run")


def knowledge() -> None:
    header("Task", "`find` without the rule", "Its table, filtered", "`find` with the rule", "`train` with the rule")
    rows = []
    for name, task in TASKS.items():
        predictor, totals = _trained(task), [InstanceScores() for _ in range(4)]
        for pixels, truth in task.fields(SCORED):
            plain, ruled = (rulesight.find(pixels, **KINDS[task.kind], rules=rules) for rules in ([], [task.rule]))
            filtered = renumbered(plain.labels, task.filtered(plain)) if plain.count else plain.labels
            found = plain.labels, filtered, ruled.labels, predictor.predict(pixels).labels
            for total, labels in zip(totals, found, strict=True):
                total.add(labels, truth)
        rows.append(show(name, [total.f1(0.5) for total in totals]))
    with_means(rows)


if __name__ == "__main__":
    print_tables(__doc__, knowledge)
