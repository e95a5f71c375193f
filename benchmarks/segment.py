"""Accuracy and speed of `segment` beside its baselines. It prints the tables of docs/benchmarks.md.

Runs are kept in --work and reused, so delete that folder after a change to the code.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import classical
import numpy as np

from rulesight.io.discovery import find_images, pair_labels
from rulesight.io.images import read_image
from rulesight.io.labels import read_labels
from rulesight.metrics.instances import InstanceScores
from rulesight.runs.checkpoint import Checkpoint
from rulesight.runs.folder import RunFolder
from rulesight.tasks.segment.painting import paint
from rulesight.tasks.segment.predictor import read_model
from rulesight.tasks.segment.rewards import partition
from rulesight.tasks.segment.samples import majority_labels
from rulesight.tasks.segment.working import to_working

ROOT = Path(__file__).resolve().parents[1]
COMMAND = [sys.executable, "-m", "rulesight"]
SETS = {"nuclei_u2os": (15, 45), "nuclei_dsb": (8, 35)}


def run_command(*words: object) -> tuple[float, float]:
    """Give the seconds and the peak gigabytes of one call."""
    began = time.perf_counter()
    process = subprocess.Popen([*COMMAND, *map(str, words)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"Failed: {words}")
    return time.perf_counter() - began, usage.ru_maxrss / 1e6


def trained(data: Path, name: str, seed: int, work: Path) -> tuple[Path, list[float]]:
    run, cost = work / f"{name}-{seed}", work / f"{name}-{seed}.json"
    if not cost.exists():
        flags = ("--diameter", *SETS[name], "--seed", seed, "--out", run, "--overwrite")
        cost.write_text(json.dumps(run_command("segment", "train", data / name / "train" / "images", *flags)))
    return run, json.loads(cost.read_text())


def read_pairs(folder: Path) -> list:
    files = find_images([folder]).files
    labels = pair_labels(files, folder / "labels")
    return [(read_image(file.path), read_labels(labels[file.id])) for file in files]


def figures(scores: InstanceScores) -> tuple[float, float, float]:
    return scores.f1(0.5), scores.f1(0.75), scores.average_precision


def classical_figures(pairs: list, diameter: tuple[float, float]) -> tuple[float, float, float]:
    """Choose the setting on the very images that are scored, which favours the baseline."""
    results = []
    for setting in classical.SETTINGS:
        scores = InstanceScores()
        for image, truth in pairs:
            scores.add(classical.threshold_watershed(image.pixels[..., 0], diameter, setting), truth)
        results.append(figures(scores))
    return max(results)


def run_figures(run: Path, pairs: list) -> dict[str, tuple[float, float, float]]:
    final, warm = read_model(RunFolder(run)), read_model(RunFolder(run))
    warm.actor.load_state_dict(Checkpoint.read(run / "checkpoints" / "warm-start" / "checkpoint.pt").best_weights)
    scores: dict[str, InstanceScores] = defaultdict(InstanceScores)
    for image, truth in pairs:
        regions = final.regions(to_working(image, final.config))
        graph = regions.graph
        dip = graph.nodes.peak[graph.edges.ends].min(1) - graph.edges.saddle
        decisions = {
            "Evidence, no policy": partition(graph, np.where(graph.to_background, 1, 2 * dip + graph.edges.boundary)),
            "Warm start": warm.decide(regions),
            "**After rewards**": final.decide(regions),
            "Superpixel ceiling": majority_labels(paint(regions, np.arange(graph.n_nodes), truth.shape), truth),
        }
        for method, node_objects in decisions.items():
            padded = np.pad(node_objects, (0, graph.n_nodes - len(node_objects)))
            scores[method].add(paint(regions, padded, truth.shape), truth)
    return {method: figures(score) for method, score in scores.items()}


def spread(values: np.ndarray, digits: int = 3) -> str:
    mean = f"{values.mean():.{digits}f}"
    return mean if len(values) == 1 else f"{mean} ({values.min():.{digits}f} to {values.max():.{digits}f})"


def accuracy(data: Path, work: Path, seeds: int) -> None:
    print("| Set | Method | F1 at IoU 0.5 | F1 at IoU 0.75 | AP | Training, s | Peak, GB |\n" + "|---" * 7 + "|")
    for name, diameter in SETS.items():
        pairs = read_pairs(data / name / "val")
        runs, costs = zip(*(trained(data, name, seed, work) for seed in range(seeds)), strict=True)
        rows = {"Threshold + watershed": [classical_figures(pairs, diameter)]}
        for run in runs:
            for method, result in run_figures(run, pairs).items():
                rows.setdefault(method, []).append(result)
        seconds, gigabytes = np.transpose(costs)
        for method, results in rows.items():
            cost = f"{spread(seconds, 0)} | {gigabytes.max():.2f}" if "rewards" in method else " | "
            print(f"| {name} | {method} | {' | '.join(map(spread, np.transpose(results)))} | {cost} |", flush=True)


def speed(data: Path, work: Path) -> None:
    """Time a further image as the difference between a long batch and a short one, so that start-up cancels."""
    name, further = "nuclei_u2os", 140
    run, _ = trained(data, name, 0, work)
    sources = sorted((data / name / "val" / "images").iterdir())
    ours, theirs = [], []
    with tempfile.TemporaryDirectory() as scratch:
        images, out = Path(scratch, "images"), Path(scratch, "out")
        images.mkdir()
        paths = [Path(shutil.copy(sources[i % len(sources)], images / f"{i}.png")) for i in range(further + 1)]
        for _ in range(3):
            short, long = (
                run_command("segment", "predict", run, inputs, "--out", out, "--no-report", "--overwrite")[0]
                for inputs in (paths[0], images)
            )
            ours.append((long - short) / further)
            began = time.perf_counter()
            classical.segment_files(paths[:28], SETS[name], Path(scratch))
            theirs.append((time.perf_counter() - began) / 28)
    print("\n| Speed, median of 3 | Time | Ratio |\n|---|---|---|")
    print(f"| Threshold + watershed, per 520 x 696 image | {np.median(theirs) * 1e3:.0f} ms | 1 |")
    ratio = np.median(ours) / np.median(theirs)
    print(f"| `predict --no-report`, per further image | {np.median(ours) * 1e3:.0f} ms | {ratio:.2f} |")
    print(f"| `rulesight --help` | {np.median([run_command('--help')[0] for _ in range(3)]):.2f} s | |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=ROOT.parent / "shared" / "data", help="The folder of data sets.")
    parser.add_argument("--work", type=Path, default=ROOT / "benchmarks" / "results", help="Where runs are kept.")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    accuracy(arguments.data, arguments.work, arguments.seeds)
    speed(arguments.data, arguments.work)
