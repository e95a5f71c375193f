"""Accuracy of `segment find` on ten kinds of object and on a stack, beside the best classical method for each."""

from collections.abc import Callable, Iterable

import classical
import numpy as np
from harness import DATA, header, print_tables, row
from jobs import KINDS, STACK, labelled

import rulesight
from rulesight.metrics.instances import InstanceScores
from rulesight.tasks.segment.config.ready import FindSettings
from rulesight.tasks.segment.find import predictor_for_files
from rulesight.tasks.segment.graph.projection import project_labels
from rulesight.tasks.segment.inputs.entries import LoadedImage
from rulesight.tasks.segment.inputs.working import to_working
from rulesight.tasks.segment.results import baselines
from rulesight.tasks.segment.rules.search import greedy_search

_SHORTLIST, _IMAGES_FOR_SHORTLIST = 4, 4


def scores(found: Iterable[np.ndarray], sources: list[LoadedImage]) -> InstanceScores:
    total = InstanceScores()
    for labels, source in zip(found, sources, strict=True):
        total.add(labels, source.labels)
    return total


def best_classical(sources: list[LoadedImage], said: dict) -> tuple[float, str]:
    """Choose the setting on the very images that are scored, which favours the baseline."""

    def f1(method: Callable, some: list[LoadedImage]) -> float:
        return scores((method(each.image.pixels) for each in some), some).f1(0.5)

    methods = classical.methods(said["diameter"], said["objects"], colour=sources[0].image.rgb)
    few = sources[:: -(-len(sources) // _IMAGES_FOR_SHORTLIST)]
    shortlist = sorted(methods, key=lambda each: -f1(each[1], few))[:_SHORTLIST]
    return max((f1(method, sources), name) for name, method in shortlist)


def predictor_for(kind: str, **said: object) -> object:
    return predictor_for_files(FindSettings(**said), [DATA / kind / "val/images"], "cpu", lambda _: None)


def with_means(rows: list[list]) -> None:
    row("**mean**", *(f"{np.mean(each):.3f}" if isinstance(each[0], float) else "" for each in zip(*rows, strict=True)))


def show(name: str, cells: list) -> list:
    row(name, *(f"{cell:.3f}" if isinstance(cell, float) else cell for cell in cells))
    return cells


def accuracy() -> None:
    header("Kind", "`find`", "At IoU 0.75", "Greedy search", "Multicut", "Policy alone")
    rows = []
    for kind, said in KINDS.items():
        sources, predictor = labelled(kind, "val"), predictor_for(kind, **said)
        found, model = scores((predictor.segment(each).labels for each in sources), sources), predictor.model
        graphs = [model.regions(to_working(each, model.config)) for each in sources]
        others = [
            scores(
                (
                    project_labels(g, decide(g.graph, model.reward), s.labels.shape)
                    for g, s in zip(graphs, sources, strict=True)
                ),
                sources,
            ).f1(0.5)
            for decide in (
                greedy_search,
                baselines.boundary_multicut,
                lambda graph, reward, model=model: reward.final_objects(graph, model.actions(graph)),
            )
        ]
        rows.append(show(kind, [found.f1(0.5), found.f1(0.75), *others]))
    with_means(rows)


def classical_methods() -> None:
    header("Kind", "Best classical", "Its method")
    with_means([show(kind, list(best_classical(labelled(kind, "val"), said))) for kind, said in KINDS.items()])


def inferred() -> None:
    header("Kind", "Without `--objects`", "Inferred", "Without `--diameter`", "Estimated", "Without any flag")
    rows = []
    for kind, said in KINDS.items():
        sources = labelled(kind, "val")
        predictors = [predictor_for(kind, **less) for less in (said | {"objects": None}, said | {"diameter": None}, {})]
        look, size, bare = (scores((p.segment(each).labels for each in sources), sources).f1(0.5) for p in predictors)
        estimated = "{:g} to {:g}".format(*predictors[1].config.diameter)
        rows.append(show(kind, [look, predictors[0].config.objects, size, estimated, bare]))
    with_means(rows)


def stack() -> None:
    header("nuclei3d_ovule", "F1 at IoU 0.5", "At IoU 0.75")
    for split in "train", "val":
        sources = labelled("nuclei3d_ovule", split)
        found = [
            rulesight.find(each.image.pixels[..., 0], (12, 28), objects="bright", pixel_size=STACK.pixel_size).labels
            for each in sources
        ]
        show(f"`find`, on `{split}`", [scores(found, sources).f1(iou) for iou in (0.5, 0.75)])


if __name__ == "__main__":
    print_tables(__doc__, accuracy, classical_methods, inferred, stack)
