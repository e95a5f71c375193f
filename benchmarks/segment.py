"""What `segment train` adds to the ready model, and how its learners and rules do.

Runs are kept in benchmarks/results and reused, so delete that folder after a change to the code.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import get_args

import numpy as np
from audit import audit
from harness import header, print_tables, row
from jobs import Job, labelled

from rulesight.metrics.instances import InstanceScores
from rulesight.metrics.overlap import Overlap
from rulesight.runs.folder import RunFolder
from rulesight.tasks.segment.config.learner import Algorithm
from rulesight.tasks.segment.graph.projection import project_labels
from rulesight.tasks.segment.inputs.entries import LoadedImage
from rulesight.tasks.segment.inputs.working import to_working
from rulesight.tasks.segment.model.ready.weights import read_ready
from rulesight.tasks.segment.model.run_model import Model, read_model
from rulesight.tasks.segment.results import baselines
from rulesight.tasks.segment.rules.search import greedy_search

ALGORITHMS = get_args(Algorithm)
NAMES = "nuclei_u2os", "nuclei_dsb", "worms_bbbc010", "he_nuclei", "em_isbi2012", "nuclei3d_ovule"
DEFAULT_RUNS = {name: Job(name) for name in NAMES}
VARIANTS = [Job("nuclei_u2os", flags) for flags in ("--diameter 10 30", "--diameter 22.5 67.5")]
VARIANTS += [Job("he_nuclei", "--labels")]
FROM_RANDOM = [Job("nuclei_u2os", f"--evidence filters --algorithm {name}") for name in ALGORITHMS]


def figures(overlaps: Iterable[Overlap]) -> tuple[float, float, float]:
    """Give F1 at IoU 0.5 and 0.75, and AP."""
    scores = InstanceScores()
    for overlap in overlaps:
        scores.add_overlap(overlap)
    return scores.f1(0.5), scores.f1(0.75), scores.average_precision


def model_figures(model: Model, sources: list[LoadedImage], methods: dict) -> dict[str, tuple]:
    overlaps = defaultdict(list)
    for source in sources:
        regions = model.regions(to_working(source, model.config))
        for method, decide in methods.items():
            labels = project_labels(regions, decide(model, regions), source.labels.shape)
            overlaps[method].append(Overlap.between(labels, source.labels))
    return {method: figures(each) for method, each in overlaps.items()}


def policy_figures(model: Model, sources: list[LoadedImage]) -> tuple:
    return model_figures(model, sources, {"": Model.decide})[""]


def model_of(job: Job) -> Model:
    job.train()
    return read_model(RunFolder(job.path))


def pair(model: Model, name: str) -> str:
    return "{:.3f} / {:.3f}".format(*policy_figures(model, labelled(name, "val")))


def accuracy() -> None:
    header("Set", "At the start", "After `train`", "AP", "Greedy search", "Superpixel ceiling", "Seconds")
    for name, job in DEFAULT_RUNS.items():
        model = model_of(job)
        start = Model(model.config)
        start.start_from(read_ready())
        methods = {
            "train": Model.decide,
            "search": lambda model, regions: greedy_search(regions.graph, model.reward),
            "ceiling": lambda _, regions: baselines.superpixel_ceiling(regions.superpixels, regions.image.labels),
        }
        trained, *others = model_figures(model, labelled(name, "val"), methods).values()
        after = "{:.3f} / {:.3f}".format(*trained), f"{trained[2]:.3f}"
        row(name, pair(start, name), *after, *(f"{each[0]:.3f}" for each in others), f"{job.train()['seconds']:.0f}")


def variants() -> None:
    header("Set", "Flags", "F1 at IoU 0.5 / 0.75", "Seconds")
    for job in VARIANTS:
        row(job.data_set, f"`{job.flags}`", pair(model_of(job), job.data_set), f"{job.train()['seconds']:.0f}")


def learners() -> None:
    header("Learner", "F1 at IoU 0.5 / 0.75", "Held-out reward at step 0, 40, 160, 600")
    for algorithm, job in zip(ALGORITHMS, FROM_RANDOM, strict=True):
        scores = pair(model_of(job), job.data_set)
        curve = dict(RunFolder(job.path).read_curves()["rewards"]["val/score"])
        row(f"`{algorithm}`", scores, ", ".join(f"{curve[step]:.2f}" for step in (0, 40, 160, 600)))


def rewards() -> None:
    header("Set (`train`)", "Beats its halves", "Beats its merge with a neighbour")
    for name in NAMES:
        outcomes = audit(model_of(DEFAULT_RUNS[name]), labelled(name, "train"))
        row(name, *(f"{np.mean(wins):.1%} of {len(wins):,}" for wins in outcomes))


if __name__ == "__main__":
    print_tables(__doc__, accuracy, variants, learners, rewards)
