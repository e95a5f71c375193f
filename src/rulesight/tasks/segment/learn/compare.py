"""The policy beside its baselines, all on the same evidence and the same graph."""

from dataclasses import dataclass, field, replace
from statistics import fmean, pstdev
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from rulesight.metrics.instances import InstanceScores
from rulesight.metrics.overlap import Overlap, adapted_rand, variation_of_information
from rulesight.tasks.segment.graph import Indices, Regions, WorkingImage, project_labels, project_onto_superpixels
from rulesight.tasks.segment.images.dataset import Dataset
from rulesight.tasks.segment.images.listed import LoadedImage
from rulesight.tasks.segment.images.working import to_working
from rulesight.tasks.segment.learn import baselines
from rulesight.tasks.segment.learn.embeddings import fit_embeddings
from rulesight.tasks.segment.learn.networks.embedder import Embedder, embedding_features
from rulesight.tasks.segment.learn.networks.run_model import Model
from rulesight.tasks.segment.learn.plan import stack_share
from rulesight.tasks.segment.rules.greedy_merging import greedy_search
from rulesight.training import Engine

METHODS = (
    "policy",
    "superpixel_ceiling",
    "boundary_multicut",
    "greedy_search",
    "embedding_multicut",
    "embedding_clustering",
)
_POOLED = (0.5, 0.75)
_COLUMNS = {
    "f1_0.5": "F1 0.5",
    "f1_0.75": "F1 0.75",
    "average_precision": "AP",
    "symmetric_best_dice": "Best Dice",
    "vi_split": "VI split",
    "vi_merge": "VI merge",
    "adapted_rand_error": "Rand error",
}


def _borrow_embedder(model: Model, image: WorkingImage) -> Embedder:
    """Warm up embeddings for a run that has none, on the first image and without its labels."""
    tiles = [replace(image, labels=None)]
    with TemporaryDirectory() as folder:
        changes = {"init": None, "device": model.device, "tensorboard": False, "wandb": None}
        with Engine(config := model.config.replace(out=folder, **changes)) as engine:
            engine.start(config, "")
            model.embedder = Embedder(image.pixels.ndim, config.embeddings)
            fit_embeddings(
                stack_share(config, config.embeddings.steps), model, Dataset(config, tiles, tiles, "", []), engine
            )
    return model.embedder


def decide_by_every_method(model: Model, regions: Regions) -> dict[str, Indices]:
    """Give each superpixel of a labelled image its object, by each of `METHODS`."""
    graph, reward = regions.graph, model.reward
    reach = model.description.reach(reward.diameters) if model.object_policy else 0.0
    embedder = model.embedder or _borrow_embedder(model, regions.image)
    with torch.no_grad():
        features = embedding_features(embedder, regions)
    return {
        "policy": model.decide(regions),
        "superpixel_ceiling": baselines.superpixel_ceiling(regions, reach),
        "boundary_multicut": baselines.boundary_multicut(graph, reward),
        "greedy_search": greedy_search(graph, reward),
        "embedding_multicut": baselines.embedding_multicut(graph, reward, features),
        "embedding_clustering": baselines.embedding_clustering(graph, reward, features, embedder.distance),
    }


def overlaps_of_every_method(model: Model, loaded: LoadedImage) -> dict[str, Overlap]:
    """Segment a labelled image by each of `METHODS`, and count how the results overlap its labels."""
    truth, own = loaded.labels, loaded.superpixels
    assert truth is not None
    if (working := to_working(loaded, model.config)) is None:
        return dict.fromkeys(METHODS, Overlap.between(np.zeros_like(truth), truth))
    regions = model.regions(working)

    def painted(objects: Indices) -> NDArray[np.int32]:
        return (
            project_labels(regions, objects, truth.shape)
            if own is None
            else project_onto_superpixels(regions, objects, own)
        )

    decisions = decide_by_every_method(model, regions)
    return {method: Overlap.between(painted(objects), truth) for method, objects in decisions.items()}


def _scores_of_image(overlap: Overlap) -> dict[str, float]:
    instances, variation = InstanceScores(), variation_of_information(overlap)
    instances.add_overlap(overlap)
    return {
        **{f"f1_{threshold}": instances.f1(threshold) for threshold in _POOLED},
        "average_precision": instances.average_precision,
        "symmetric_best_dice": instances.symmetric_best_dice,
        "vi_split": variation.split,
        "vi_merge": variation.merge,
        "adapted_rand_error": adapted_rand(overlap).error,
    }


@dataclass(frozen=True)
class Comparison:
    """The scores of each method, pooled and image by image."""

    pooled: dict[str, InstanceScores] = field(default_factory=dict)
    images: dict[str, list[dict[str, float]]] = field(default_factory=dict)

    def add(self, overlaps: dict[str, Overlap]) -> None:
        """Score one image."""
        for method, overlap in overlaps.items():
            self.pooled.setdefault(method, InstanceScores()).add_overlap(overlap)
            self.images.setdefault(method, []).append(_scores_of_image(overlap))

    def to_dict(self) -> dict[str, Any]:
        """Return all scores as plain values for JSON."""
        return {
            method: {
                "pooled": {f"f1_{threshold}": self.pooled[method].f1(threshold) for threshold in _POOLED},
                "mean": {name: fmean(image[name] for image in images) for name in _COLUMNS},
                "std": {name: pstdev(image[name] for image in images) for name in _COLUMNS},
            }
            for method, images in self.images.items()
        }

    def to_text(self) -> str:
        """Return a table with a row for each method, and its spread beneath."""
        pooled = [f"f1_{threshold}" for threshold in _POOLED]
        titles = [_COLUMNS[name] for name in (*pooled, *_COLUMNS)]

        def row(head: str, cells: list[str]) -> str:
            padded = (cell.rjust(max(len(title), 6) + 2) for cell, title in zip(cells, titles, strict=True))
            return f"{head:20}{''.join(padded)}"

        lines = [f"{'':22}{'Pooled':17}Mean over images, and standard deviation", row("Method", titles)]
        for method, scores in self.to_dict().items():
            values = [*scores["pooled"].values(), *scores["mean"].values()]
            lines.append(row(method.replace("_", " "), [f"{value:.3f}" for value in values]))
            lines.append(row("", [""] * len(pooled) + [f"({value:.2f})" for value in scores["std"].values()]))
        return "\n".join(lines)
