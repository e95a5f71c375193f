"""Accuracy of `segment` beside its baselines. It prints the accuracy tables of docs/benchmarks.md.

Runs are kept in benchmarks/results and reused, so delete that folder after a change to the code.
"""

import argparse
import shutil
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import get_args

import classical
import numpy as np
from audit import audit
from harness import WORK, header, row, spread
from jobs import SETS, Job, labelled

from rulesight.metrics.clustering import adapted_rand
from rulesight.metrics.instances import InstanceScores
from rulesight.metrics.overlap import Overlap
from rulesight.runs.checkpoint import Checkpoint
from rulesight.runs.folder import RunFolder
from rulesight.tasks.segment import baselines
from rulesight.tasks.segment.dataset import read_dataset
from rulesight.tasks.segment.inputs import Input
from rulesight.tasks.segment.learners.settings import Algorithm, LearnerSettings
from rulesight.tasks.segment.model import Model
from rulesight.tasks.segment.painting import paint
from rulesight.tasks.segment.predictor import read_model
from rulesight.tasks.segment.stages.rewards import learn_from_rewards
from rulesight.tasks.segment.working import to_working
from rulesight.training import Engine

NUCLEI = ("nuclei_u2os", "nuclei_dsb")
ALGORITHMS = get_args(Algorithm)
DEFAULT_RUNS = {name: [Job(name, seed=seed) for seed in range(3 if name in NUCLEI else 1)] for name in SETS}
VARIANTS = [Job("nuclei_u2os", flags) for flags in ("--labels", "--diameter 10 30", "--diameter 22.5 67.5")]
FROM_RANDOM = [Job("nuclei_u2os", f"--evidence filters --algorithm {name}") for name in ALGORITHMS]
JOBS = [job for jobs in DEFAULT_RUNS.values() for job in jobs] + VARIANTS + FROM_RANDOM
BASELINES = {
    "Evidence alone": lambda model, regions: baselines.boundary_multicut(regions.graph, model.judge),
    "Greedy search on the rules": lambda model, regions: baselines.greedy_search(regions.graph, model.judge),
    "Superpixel ceiling": lambda _, regions: baselines.superpixel_ceiling(regions.superpixels, regions.image.labels),
}


def figures(overlaps: Iterable[Overlap]) -> tuple[float, float, float, float]:
    """Give F1 at IoU 0.5 and 0.75, AP and the adapted Rand error."""
    scores, errors = InstanceScores(), []
    for overlap in overlaps:
        scores.add_overlap(overlap)
        errors.append(adapted_rand(overlap).error)
    return scores.f1(0.5), scores.f1(0.75), scores.average_precision, float(np.mean(errors))


def model_figures(model: Model, sources: list[Input], methods: dict) -> dict[str, tuple]:
    overlaps = defaultdict(list)
    for source in sources:
        regions = model.regions(to_working(source, model.config))
        for method, decide in methods.items():
            labels = paint(regions, decide(model, regions), source.labels.shape)
            overlaps[method].append(Overlap.between(labels, source.labels))
    return {method: figures(each) for method, each in overlaps.items()}


def policy_figures(model: Model, sources: list[Input]) -> tuple:
    return model_figures(model, sources, {"": Model.decide})[""]


def classical_figures(sources: list[Input], diameter: tuple[float, float]) -> tuple:
    """Choose the setting on the very images that are scored, which favours the baseline."""
    return max(
        figures(
            Overlap.between(classical.threshold_watershed(each.image.pixels[..., 0], diameter, setting), each.labels)
            for each in sources
        )
        for setting in classical.SETTINGS
    )


def at_stage(job: Job, *, adapted: bool) -> Model:
    """Give a run's model as it was after the warm start, or after adaptation."""

    def best(stage: str) -> dict:
        return Checkpoint.read(job.path / "checkpoints" / stage / "checkpoint.pt").best_weights

    model = read_model(RunFolder(job.path))
    model.actor.load_state_dict(best("warm-start"))
    if not adapted:
        model.evidence.load_state_dict(best("evidence"))
    return model


def with_learner(job: Job, algorithm: str) -> Model:
    """Repeat a run's last stage with another algorithm."""
    model, out = at_stage(job, adapted=True), WORK / f"{job.path.name}-then-{algorithm}"
    changes = {"algorithm": algorithm, "learner": LearnerSettings(), "tensorboard": False}
    if not (out / "model.safetensors").exists():
        shutil.rmtree(out, ignore_errors=True)
        dataset = read_dataset(model.config.replace(out=out, **changes), print)
        model.config = dataset.config
        with Engine(model.config) as engine:
            engine.start(model.config, dataset.fingerprint)
            learn_from_rewards(model, dataset, engine)
            engine.save_model(model.state_dict())
    return read_model(RunFolder(out))


def accuracy() -> None:
    header("Set", "Method", "F1 at IoU 0.5", "F1 at IoU 0.75", "AP", "Rand error")
    for name, jobs in DEFAULT_RUNS.items():
        sources, rows = labelled(name, "val"), defaultdict(list)
        if name in NUCLEI:
            rows["Threshold + watershed"] = [
                classical_figures(sources, read_model(RunFolder(jobs[0].path)).config.diameter_px)
            ]
        for job in jobs:
            drawn = {name: BASELINES[name] for name in BASELINES if name != "Superpixel ceiling"}
            final = {"**+ rewards: the default**": Model.decide, "Superpixel ceiling": BASELINES["Superpixel ceiling"]}
            results = model_figures(at_stage(job, adapted=False), sources, drawn | {"Warm start": Model.decide})
            results["+ adaptation"] = policy_figures(at_stage(job, adapted=True), sources)
            for method, result in (results | model_figures(read_model(RunFolder(job.path)), sources, final)).items():
                rows[method].append(result)
        for method, results in rows.items():
            *instances, rand = np.transpose(results)
            row(name, method, *map(spread, instances), spread(rand) if "tiled" in SETS[name] else "")


def learners() -> None:
    def pair(model: Model, name: str) -> str:
        return "{:.3f} / {:.3f}".format(*policy_figures(model, sources[name]))

    sources = {name: labelled(name, "val") for name in NUCLEI}
    header("Learner", *NUCLEI, "nuclei_u2os, filters and a random start", "Its held-out reward at step 0, 40, 160, 600")
    row("None", *(pair(at_stage(DEFAULT_RUNS[name][0], adapted=True), name) for name in NUCLEI), "", "")
    for algorithm, job in zip(ALGORITHMS, FROM_RANDOM, strict=True):
        warm = []
        for name in NUCLEI:
            model = read_model(RunFolder(DEFAULT_RUNS[name][0].path))
            warm.append(
                pair(
                    model if algorithm == model.config.algorithm else with_learner(DEFAULT_RUNS[name][0], algorithm),
                    name,
                )
            )
        curve = dict(RunFolder(job.path).read_curves()["rewards"]["val/score"])
        rewards = ", ".join(f"{curve[step]:.2f}" for step in (0, 40, 160, 600))
        row(f"`{algorithm}`", *warm, pair(read_model(RunFolder(job.path)), "nuclei_u2os"), rewards)
    header("nuclei_u2os with", "F1 at IoU 0.5 / 0.75")
    for job in VARIANTS:
        row(f"`{job.flags}`", pair(read_model(RunFolder(job.path)), job.data_set))


def rewards() -> None:
    header("Set (`train`)", "Beats its halves", "Beats its merge with a neighbour")
    for name, jobs in DEFAULT_RUNS.items():
        outcomes = audit(read_model(RunFolder(jobs[0].path)), labelled(name, "train"))
        row(name, *(f"{np.mean(wins):.1%} of {len(wins):,}" for wins in outcomes))


def costs() -> None:
    header("Run", "Threads", "Minutes", "Peak GB")
    for job in JOBS:
        cost = job.train()
        row(job.path.name, cost["threads"] or "all", f"{cost['seconds'] / 60:.1f}", f"{cost['gigabytes']:.2f}")


if __name__ == "__main__":
    tables = {table.__name__: table for table in (accuracy, learners, rewards, costs)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="*", choices=list(tables), default=list(tables))
    parser.add_argument("--jobs", type=int, default=1, help="Runs to train at once, each on one thread.")
    arguments = parser.parse_args()
    WORK.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(arguments.jobs) as pool:
        list(pool.map(lambda job: job.train(1 if arguments.jobs > 1 else None), JOBS))
    for table in arguments.tables:
        tables[table]()
