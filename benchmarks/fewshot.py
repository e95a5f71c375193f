"""Accuracy of `fewshot` on aerial tiles, beside nearest neighbours on the same backbone."""

import hashlib
import shutil
import time
from functools import cache
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from harness import DATA, WORK, cost_text, header, print_tables, row, spread, train_once
from torch.nn import functional

import rulesight
from rulesight.io.photos import IGNORE, read_classes
from rulesight.io.photos.pairs import Pair, find_pairs
from rulesight.metrics.semantic import ClassCounts
from rulesight.nn.pretrained import load_pretrained, normalised
from rulesight.nn.resizing import resized
from rulesight.tasks.fewshot.config import DINOV2
from rulesight.tasks.fewshot.dinov2.model import PromptedDino
from rulesight.tasks.fewshot.supports import read_pair

AERIAL = DATA / "aerial"
CLASSES_FILE = AERIAL / "classes.txt"
CLASSES = read_classes(CLASSES_FILE)
TRAIN, VAL = ({pair.id: pair for pair in find_pairs(AERIAL / split)} for split in ("train", "val"))
FIVE = ("t1_006", "t2_005", "t3_006", "t4_002", "t4_006")
FEATURES: dict[bytes, torch.Tensor] = {}


def remembered_features(model, image, compute=PromptedDino.patch_features):
    """All runs have the same frozen backbone and zoom, so each tile's features are computed once."""
    key = hashlib.sha256(image.cpu().numpy().tobytes() + str(model.zoom).encode()).digest()
    if key not in FEATURES:
        FEATURES[key] = compute(model, image)
    return FEATURES[key]


@cache
def read(pair: Pair):
    photo, mask = read_pair(pair, CLASSES, lambda _: None)
    return photo, np.where(mask == CLASSES.find("unlabeled"), IGNORE, mask)


def folder_of(tiles: tuple[str, ...]) -> Path:
    folder = WORK / f"aerial-{'-'.join(tiles) if len(tiles) < len(TRAIN) else 'all'}"
    for tile in tiles:
        for part, path in ("images", TRAIN[tile].image), ("labels", TRAIN[tile].mask):
            (folder / part).mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, folder / part / path.name)
    return folder


def val_counts(classify) -> ClassCounts:
    each = (ClassCounts.between(classify(pair), read(pair)[1], len(CLASSES)) for pair in VAL.values())
    return sum(each, ClassCounts.empty(len(CLASSES)))


def run_counts(run: Path) -> ClassCounts:
    predictor = rulesight.load(run)
    return val_counts(lambda pair: predictor.classify(read(pair)[0]))


def learn(name: str, tiles: tuple[str, ...], *ignored: str, **settings) -> Path:
    """A class that the tiles lack cannot be learned. It is still scored, as 0."""
    shown = {index for tile in tiles for index in np.unique(read(TRAIN[tile])[1])}
    absent = [name for index, name in enumerate(CLASSES.names) if index not in shown]
    paths = {"data": folder_of(tiles), "classes": CLASSES_FILE, "out": WORK / f"fewshot-{name}"}
    return rulesight.train(rulesight.FewshotConfig(**paths, ignore=(*absent, *ignored), resume=True, **settings)).path


@cache
def backbone():
    return load_pretrained(DINOV2, "--backbone")


@cache
def patches(pair: Pair) -> tuple[torch.Tensor, torch.Tensor]:
    """Give a whole image's unit tokens and the classes' shares of each patch, both (rows, columns, channels)."""
    photo, mask = read(pair)
    grid = [round(side / 14) for side in photo.shape]
    image = resized(torch.from_numpy(photo.rgb())[None], [14 * side for side in grid])
    tokens = functional.normalize(backbone()(normalised(image)).last_hidden_state[0, 1:], dim=1)
    classes = torch.from_numpy(mask) == torch.arange(len(CLASSES))[:, None, None]
    return tokens.view(*grid, -1), functional.adaptive_avg_pool2d(classes.float(), grid).permute(1, 2, 0)


@cache
def neighbour_counts(tiles: tuple[str, ...], k: int) -> ClassCounts:
    keys, shares = (torch.cat([patches(TRAIN[tile])[part].flatten(0, 1) for tile in tiles]) for part in (0, 1))
    keys, shares = keys[shares.any(1)], shares[shares.any(1)]

    def classify(pair: Pair) -> np.ndarray:
        likeness, nearest = (patches(pair)[0] @ keys.T).topk(k)
        scores = ((likeness / 0.1).softmax(-1)[..., None] * shares[nearest]).sum(-2)
        return resized(scores.permute(2, 0, 1)[None], read(pair)[1].shape)[0].numpy().argmax(0)

    return val_counts(classify)


def class_row(name: str, counts: ClassCounts) -> None:
    ious = counts.iou_by_name(CLASSES.names)
    row(name, f"{100 * counts.mean_iou:.1f}", *(f"{100 * ious[each]:.1f}" for each in CLASSES.names[1:]))


def five() -> None:
    run = WORK / "fewshot-five"
    cost = train_once(run, "fewshot", "train", folder_of(FIVE), "--classes", CLASSES_FILE, "--ignore", "unlabeled")
    header("Five tiles", "mIoU", *CLASSES.names[1:])
    began = time.perf_counter()
    class_row("**Learned prompts**", run_counts(run))
    seconds = time.perf_counter() - began
    class_row("Nearest patch", neighbour_counts(FIVE, 1))
    class_row("Ten soft neighbours", neighbour_counts(FIVE, 10))
    base = learn("without-water", FIVE, "water")
    class_row("Prompts without water", run_counts(base))
    class_row("Then water, with `--init`", run_counts(learn("water-added", FIVE, init=base)))
    print(f"\nTraining: {cost_text(cost)}. Mapping the {len(VAL)} tiles: {seconds:.0f} s.")


def draws() -> None:
    header("Tiles", "Learned prompts", "Ten soft neighbours", "Nearest patch")
    for count in 1, 5, len(TRAIN):
        results = []
        for seed in range(3):
            tiles = tuple(sorted(np.random.default_rng(seed).permutation(list(TRAIN))[:count].tolist()))
            learned = run_counts(learn(f"{count}-tiles-{seed}", tiles, seed=seed))
            results.append([100 * each.mean_iou for each in (learned, *(neighbour_counts(tiles, k) for k in (10, 1)))])
        row(count, *(spread(column, 1) for column in np.transpose(results)))


if __name__ == "__main__":
    with patch.object(PromptedDino, "patch_features", remembered_features):
        print_tables(__doc__, five, draws)
