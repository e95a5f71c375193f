"""Accuracy of `segment find` on kinds of image that it has never met, on ten others and on a stack."""

from collections import defaultdict
from collections.abc import Callable

import classical
import numpy as np
from audit import audit
from harness import header, print_tables, row, show, with_means
from jobs import KINDS, NO_FLAG, STACK, UNSEEN, finder, labelled, outcome, scores, scores_of

import rulesight
from rulesight.metrics.instances import InstanceScores
from rulesight.tasks.segment.graph import Regions
from rulesight.tasks.segment.graph.superpixels import project_labels
from rulesight.tasks.segment.images.listed import LoadedImage
from rulesight.tasks.segment.images.working import to_working
from rulesight.tasks.segment.learn import baselines
from rulesight.tasks.segment.model.decide import choose_objects
from rulesight.tasks.segment.model.segmenter import Segmenter
from rulesight.tasks.segment.rules.greedy_merging import greedy_search

_SHORTLIST, _IMAGES_FOR_SHORTLIST = 4, 4
_IMAGES_FOR_DECISIONS = 4


def best_classical(sources: list[LoadedImage], said: dict) -> tuple[float, str]:
    """Choose the setting on the very images that are scored, which favours the baseline."""

    def f1(method: Callable, some: list[LoadedImage]) -> float:
        return scores((method(each.image.pixels) for each in some), some).f1(0.5)

    methods = classical.methods(said["diameter"], said["objects"], colour=sources[0].image.rgb, nuclei="nuclei" in said)
    few = sources[:: -(-len(sources) // _IMAGES_FOR_SHORTLIST)]
    shortlist = sorted(methods, key=lambda each: -f1(each[1], few))[:_SHORTLIST]
    return max((f1(method, sources), name) for name, method in shortlist)


def accuracy() -> None:
    for kinds in UNSEEN, KINDS:
        header("Kind", "`find`", "At IoU 0.75", "AP")
        totals = ((kind, outcome(kind).total) for kind in kinds)
        with_means([show(kind, [each.f1(0.5), each.f1(0.75), each.average_precision]) for kind, each in totals])


def _decisions(model: Segmenter, regions: Regions) -> dict[str, np.ndarray]:
    graph, reward, judge = regions.graph, model.reward, model.judge(regions)
    return {
        "Greedy search": greedy_search(graph, reward),
        "Multicut": baselines.boundary_multicut(graph, reward),
        "Edge policy": reward.final_objects(graph, judge.cut_chances),
        "Search by the rater": choose_objects(judge, {}).node_objects,
        "Object policy": model.choose(regions).node_objects,
        "Ceiling": baselines.superpixel_ceiling(regions, model.description.reach(reward.diameters)),
    }


def decisions() -> None:
    rows = []
    for kind in KINDS:
        model, totals = finder(kind), defaultdict(InstanceScores)
        for source in labelled(kind)[:_IMAGES_FOR_DECISIONS]:
            regions = model.regions(to_working(source, model.config))
            for method, objects in _decisions(model, regions).items():
                totals[method].add(project_labels(regions, objects, source.labels.shape), source.labels)
        if not rows:
            header("Kind", *totals, "Policy less the better of the first two")
        f1 = {method: total.f1(0.5) for method, total in totals.items()}
        rows.append(show(kind, [*f1.values(), f1["Object policy"] - max(f1["Greedy search"], f1["Multicut"])]))
    with_means(rows)


def rewards() -> None:
    for as_drawn in False, True:
        title = "As drawn" if as_drawn else "Of superpixels"
        header(title, "Beats its halves", "By the rules alone", "Beats its merges", "By the rules alone")
        for kind in KINDS:
            cells = []
            for wins in audit(finder(kind), labelled(kind, "train"), as_drawn=as_drawn):
                count = wins.shape[1]
                cells += [f"{wins[0].mean():.1%} of {count:,}", f"{wins[1].mean():.1%}"] if count else ["", ""]
            row(kind, *cells)


def classical_methods() -> None:
    for kinds in UNSEEN, KINDS:
        header("Kind", "Best classical", "Its method")
        with_means([show(kind, list(best_classical(labelled(kind), said))) for kind, said in kinds.items()])


def no_flag() -> None:
    for kinds in UNSEEN, KINDS:
        header("Kind", "With no flag", "Inferred")
        rows = []
        for kind in kinds:
            config = (model := finder(kind, **NO_FLAG)).config
            inferred = "{:g} {:g}, {}, {}".format(*config.diameter, config.shape, config.objects)
            rows.append(show(kind, [scores_of(model, labelled(kind)).f1(0.5), inferred]))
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
    print_tables(__doc__, accuracy, decisions, rewards, classical_methods, no_flag, stack)
