"""What `segment train` adds to `find`, without labels and with a few, and how its learners do.

Runs are kept in benchmarks/results and reused, so delete that folder after a change to the code.
"""

from typing import get_args

import numpy as np
import tifffile
from harness import WORK, header, print_tables, row, show, with_means
from jobs import KINDS, SCORED, Job, finder, labelled, listed, scores_of

import rulesight
from rulesight.runs.folder import RunFolder
from rulesight.tasks.segment.settings.learner import Algorithm

ALGORITHMS = get_args(Algorithm)
HARD_KINDS = "he_nuclei", "phase_hela", "pebbles"
N_OUTLINES = 20
VARIANTS = [Job("nuclei_u2os", flags) for flags in ("--diameter 10 30", "--diameter 22.5 67.5")]
VARIANTS += [Job("nuclei3d_ovule")]
FROM_RANDOM = [Job("nuclei_u2os", f"--evidence filters --algorithm {name}") for name in ALGORITHMS]


def trained(job: Job):
    job.train()
    return rulesight.load(job.path)


def pair(job: Job) -> str:
    scores = scores_of(trained(job), labelled(job.data_set))
    return f"{scores.f1(0.5):.3f} / {scores.f1(0.75):.3f}"


def kept(job: Job) -> str:
    """Name the stages that ended above their start, and the views."""
    curves = RunFolder(job.path).read_curves()
    names = [name for name, each in curves.items() if each["val/score"][-1][1] > each["val/score"][0][1]]
    views = trained(job).model.evidence.views
    return ", ".join(names + [f"{views} views"] * (views > 1)) or "nothing"


def accuracy() -> None:
    header("Kind", "`find`", "`find --views 4`", "`train`", "Its AP", "Kept", "Seconds")
    rows = []
    for kind in KINDS:
        sources, job = labelled(kind), Job(kind)
        found = (scores_of(finder(kind, views=views), sources).f1(0.5) for views in (1, 4))
        after = scores_of(trained(job), sources)
        rows.append(
            show(kind, [*found, after.f1(0.5), after.average_precision, kept(job), round(job.train()["seconds"])])
        )
    with_means(rows)


def _with_labels(kind: str, is_partial: bool) -> Job:
    """Label the first image of `train`: all of it, or objects that are drawn at random."""
    entry = listed(kind, "train")[0]
    labels, job = (
        entry.read(with_labels=True).labels,
        Job(kind, "--partial" * is_partial, labels=WORK / f"{kind}-{is_partial}"),
    )
    if is_partial:
        labels = labels * np.isin(labels, np.random.default_rng(0).permutation(np.unique(labels)[1:])[:N_OUTLINES])
    job.labels.mkdir(exist_ok=True)
    tifffile.imwrite(job.labels / f"{entry.source.id}.tif", labels.astype(np.int32))
    return job


def labels() -> None:
    header("Kind", "`find`", "One labelled image", "Kept", "Seconds", f"{N_OUTLINES} outlines", "Kept", "Seconds")
    rows = []
    for kind in HARD_KINDS:
        sources = labelled(kind)[SCORED == "train" :]
        cells = [scores_of(finder(kind), sources).f1(0.5)]
        for job in _with_labels(kind, False), _with_labels(kind, True):
            cells += [scores_of(trained(job), sources).f1(0.5), kept(job), round(job.train()["seconds"])]
        rows.append(show(kind, cells))
    with_means(rows)


def variants() -> None:
    header("Set", "Flags", "F1 at IoU 0.5 / 0.75", "Seconds")
    for job in VARIANTS:
        row(job.data_set, job.flags and f"`{job.flags}`", pair(job), f"{job.train()['seconds']:.0f}")


def learners() -> None:
    header("Learner", "F1 at IoU 0.5 / 0.75", "Held-out reward at step 0, 40, 160, 600")
    for algorithm, job in zip(ALGORITHMS, FROM_RANDOM, strict=True):
        scores = pair(job)
        curve = dict(RunFolder(job.path).read_curves()["rewards"]["val/score"])
        row(f"`{algorithm}`", scores, ", ".join(f"{curve[step]:.2f}" for step in (0, 40, 160, 600)))


if __name__ == "__main__":
    print_tables(__doc__, accuracy, labels, variants, learners)
