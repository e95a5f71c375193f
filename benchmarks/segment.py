"""What `segment train` adds to `find` without feedback, and a brief look at its learners.

Runs are kept in benchmarks/results and reused, so delete that folder after a change to the code.
"""

from pathlib import Path
from typing import get_args

from harness import DATA, WORK, header, print_tables, row, show, with_means
from jobs import KINDS, finder, labelled, listed, scores_of

import rulesight
from rulesight.runs.folder import MODEL, RunFolder
from rulesight.tasks.segment.learn.compare import Comparison, overlaps_of_every_method
from rulesight.tasks.segment.learn.networks.run_model import read_model
from rulesight.tasks.segment.settings.learner import Algorithm

HARD_KINDS = "he_nuclei", "phase_hela"
PLAIN_KIND, N_IMAGES, STEPS = "nuclei_u2os", 4, 200


def trained(kind: str, name: str, count: int | None = None, **settings: object) -> Path:
    """Train on the first `count` images of a kind, unless that is done."""
    if not ((out := WORK / f"{kind}-{name}") / MODEL).exists():
        images = tuple(entry.source.paths[0] for entry in listed(kind, "train")[:count])
        settings |= KINDS[kind] | {"overwrite": True, "tensorboard": False, "threads": 1}
        rulesight.train(rulesight.SegmentConfig(images=images, out=out, **settings))
    return out


def unaided() -> None:
    header("Kind", "`find`", "`find --views 4`", "`train`")
    rows = []
    for kind in HARD_KINDS:
        models = finder(kind), finder(kind, views=4), rulesight.load(trained(kind, "unaided"))
        rows.append(show(kind, [scores_of(each, labelled(kind)).f1(0.5) for each in models]))
    with_means(rows)


def learners() -> None:
    def from_filters(name: str, dice: float = 0, **settings: object) -> Path:
        learner = {"steps": STEPS, "dice_share": (dice, dice), "actor_rate": 1e-3, "anchor": 0.002}
        return trained(PLAIN_KIND, name, N_IMAGES, evidence="filters", learner=learner, **settings)

    with_labels = {"labels": DATA / PLAIN_KIND / "train/labels", "policy": {"steps": 1}}  # no warm start
    runs = {f"`{name}`, from the rules": from_filters(name, algorithm=name) for name in get_args(Algorithm)}
    runs["`sac`, which also sees embeddings"] = embedded = from_filters("embeddings", embeddings={"use": "frozen"})
    runs["`sac`, from the Dice reward alone"] = from_filters("dice", 1, **with_labels)
    header("Who decides", "F1 at IoU 0.5", "at 0.75")
    sources = labelled(PLAIN_KIND)
    for title, run in runs.items():
        scores = scores_of(rulesight.load(run), sources)
        show(title, [scores.f1(0.5), scores.f1(0.75)])
    model, comparison = read_model(RunFolder(embedded)), Comparison()
    for source in sources:
        comparison.add(overlaps_of_every_method(model, source))
    for method, scores in comparison.pooled.items():
        if method != "policy":
            row(f"`{method}`", f"{scores.f1(0.5):.3f}", f"{scores.f1(0.75):.3f}")


if __name__ == "__main__":
    print_tables(__doc__, unaided, learners)
