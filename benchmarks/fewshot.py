"""Accuracy and speed of `fewshot` on aerial tiles, beside logistic regression on the same features."""

import copy
import hashlib
import shutil
import time
from functools import cache
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import torch
from harness import DATA, WORK, header, print_tables, row
from scipy import ndimage
from skimage.morphology import skeletonize
from torch.nn import functional

import rulesight
from rulesight.io.photos import IGNORE, find_pairs, read_classes, read_photo, write_mask
from rulesight.metrics.semantic import ClassCounts
from rulesight.nn.resizing import resized
from rulesight.tasks.fewshot.config import PredictOptions
from rulesight.tasks.fewshot.dinov2 import train as training
from rulesight.tasks.fewshot.dinov2.model import PromptedDino
from rulesight.tasks.fewshot.dinov2.pixels import Likeness
from rulesight.tasks.fewshot.dinov2.train import Samples, draw_samples
from rulesight.tasks.fewshot.predictor import FewshotPredictor
from rulesight.tasks.fewshot.results import predict_files

AERIAL = DATA / "aerial"
CLASSES_FILE = AERIAL / "classes.txt"
CLASSES = read_classes(CLASSES_FILE)
TRAIN, VAL = ({pair.id: pair for pair in find_pairs(AERIAL / split)} for split in ("train", "val"))
FIVE = ("t1_006", "t2_005", "t3_006", "t4_002", "t4_006")
PENALTIES = 1e-3, 1e-2, 1e-1
TOKENS: dict[bytes, torch.Tensor] = {}
compute_tokens = PromptedDino.tokens


class Learned(NamedTuple):
    predictor: FewshotPredictor
    samples: Samples
    seconds: float


def remembered_tokens(model, enlarged):
    """All runs have the same frozen backbone, so each view's features are computed once."""
    key = hashlib.sha256(enlarged.cpu().numpy().tobytes()).digest()
    if key not in TOKENS:
        TOKENS[key] = compute_tokens(model, enlarged)
    return TOKENS[key]


@cache
def read(pair):
    photo = read_photo(pair.image)
    mask = pair.read_mask(photo.shape, CLASSES, lambda _: None)
    return photo, np.where(mask == CLASSES.find("unlabeled"), IGNORE, mask)


@cache
def scribbles(tile: str) -> np.ndarray:
    """Simulate up to five strokes for each class: pieces of its midline, three pixels wide, within squares of 60."""
    mask, rng = read(TRAIN[tile])[1], np.random.default_rng(0)
    drawn = np.full_like(mask, IGNORE)
    for index in range(len(CLASSES)):
        midline = skeletonize(ndimage.binary_erosion(mask == index, iterations=2))
        strokes = np.zeros_like(midline)
        for place in rng.permutation(np.argwhere(midline))[:5]:
            square = tuple(slice(max(at - 30, 0), at + 30) for at in place)
            strokes[square] = midline[square]
        drawn[ndimage.binary_dilation(strokes)] = index
    return drawn


@cache
def learn(name: str, tiles: tuple[str, ...], *ignored: str, scribbled: bool = False, **settings) -> Learned:
    """A class that the tiles lack cannot be learned. It is still scored, as 0."""
    data, shown, drawn = WORK / f"aerial-{name}", set(), []
    (data / "images").mkdir(parents=True, exist_ok=True)
    for tile in tiles:
        mask = scribbles(tile) if scribbled else read(TRAIN[tile])[1]
        shutil.copyfile(TRAIN[tile].image, data / "images" / TRAIN[tile].image.name)
        write_mask(data / "labels" / f"{tile}.png", mask, CLASSES)
        shown |= set(np.unique(mask))
    absent = [name for index, name in enumerate(CLASSES.names) if index not in shown]
    paths = {"data": data, "classes": CLASSES_FILE, "out": WORK / f"fewshot-{name}"}
    config = rulesight.FewshotConfig(**paths, ignore=(*absent, *ignored), overwrite=True, device="cpu", **settings)

    def keep_samples(*given, **named):
        drawn.append(draw_samples(*given, **named))
        return drawn[-1]

    began = time.process_time()
    with patch.object(training, "draw_samples", keep_samples):
        run = rulesight.train(config).path
    return Learned(rulesight.load(run, "cpu"), drawn[0], time.process_time() - began)


def val_counts(predictor: FewshotPredictor, *, votes: bool = True) -> ClassCounts:
    def alone(likeness, chances):
        return resized(chances[None], likeness.bins.shape)[0]

    with patch.object(Likeness, "agreed", Likeness.agreed if votes else alone):
        maps = [(predictor.classify(photo), mask) for photo, mask in map(read, VAL.values())]
    return sum((ClassCounts.between(*each, len(CLASSES)) for each in maps), ClassCounts.empty(len(CLASSES)))


def regression(learned: Learned, penalty: float, *, balanced: bool) -> FewshotPredictor:
    """Put a logistic regression in the place of the prompts, fitted to every other one of their samples."""
    prompts, samples = learned.predictor.model.prompts, learned.samples.pick(slice(None, None, 2))
    features = torch.cat([prompts.patch_scale(samples.patches.float()), prompts.pixel_scale(samples.pixels)], 1)
    # The few features of pixels would otherwise be held back as much as each of the many of patches.
    gains = torch.where(torch.arange(features.shape[1]) < prompts.width, 1.0, 5.0)
    features *= gains
    layer = torch.nn.Linear(len(gains), len(prompts.classes))
    torch.nn.init.zeros_(layer.weight), torch.nn.init.zeros_(layer.bias)
    weights = 1 / torch.bincount(samples.targets).float() if balanced else None
    optimiser = torch.optim.LBFGS(layer.parameters(), max_iter=60, history_size=20, line_search_fn="strong_wolfe")

    def loss():
        optimiser.zero_grad()
        value = functional.cross_entropy(layer(features), samples.targets, weights) + penalty * (layer.weight**2).sum()
        value.backward()
        return value

    def dense(patches, pixels):
        of_patches, of_pixels = (layer.weight * gains).split([prompts.width, prompts.n_looks], 1)
        coarse = (prompts.patch_scale(patches.permute(1, 2, 0)) @ of_patches.T).permute(2, 0, 1)
        fine = prompts.pixel_scale(pixels.permute(1, 2, 0)) @ of_pixels.T + layer.bias
        return resized(coarse[None], pixels.shape[1:])[0] + fine.permute(2, 0, 1)

    optimiser.step(loss)
    predictor = copy.deepcopy(learned.predictor)
    predictor.model.prompts.dense = dense
    return predictor


def class_row(name: str, counts: ClassCounts) -> None:
    ious = counts.iou_by_name(CLASSES.names)
    row(name, f"{100 * counts.mean_iou:.1f}", *(f"{100 * ious[each]:.1f}" for each in CLASSES.names[1:]))


def regression_row(name: str, learned: Learned, *, balanced: bool) -> FewshotPredictor:
    """The baseline is favoured: it gets the penalty that is best on val."""
    fitted = (regression(learned, penalty, balanced=balanced) for penalty in PENALTIES)
    counts, best = max(((val_counts(each, votes=False), each) for each in fitted), key=lambda each: each[0].mean_iou)
    class_row(name, counts)
    return best


def five() -> None:
    learned = learn("five", FIVE)
    header("Five tiles", "mIoU", *CLASSES.names[1:])
    class_row("**Learned prompts**", val_counts(learned.predictor))
    class_row("The same without the votes", val_counts(learned.predictor, votes=False))
    regression_row("Logistic regression, class-balanced", learned, balanced=True)
    best = regression_row("Logistic regression, unweighted", learned, balanced=False)
    class_row("The same with the votes", val_counts(best))
    base = learn("without-water", FIVE, "water").predictor.folder.path
    class_row("Prompts, water added by `--init`", val_counts(learn("water-added", FIVE, init=base).predictor))
    scribbled = learn("scribbles", FIVE, scribbled=True)
    class_row("**Prompts from scribbles**", val_counts(scribbled.predictor))
    regression_row("Logistic regression from scribbles, class-balanced", scribbled, balanced=True)
    share = np.concatenate([scribbles(tile).ravel() != IGNORE for tile in FIVE]).mean()
    print(f"\nTraining: {learned.seconds / 60:.1f} min of CPU time. The scribbles cover {share:.1%} of the pixels.")


def speed() -> None:
    """Time all of `predict` but loading."""
    predictor, pairs = learn("five", FIVE).predictor, list(VAL.values())[::3]
    options, began = PredictOptions(report=False, overwrite=True), time.process_time()
    with patch.object(PromptedDino, "tokens", compute_tokens):
        predict_files(predictor, [pair.image for pair in pairs], WORK / "fewshot-maps", options, lambda *_: None)
    seconds, megapixels = time.process_time() - began, sum(read(pair)[1].size for pair in pairs) / 1e6
    print(f"Prediction takes {seconds / megapixels:.1f} CPU seconds for a megapixel.")


def draws() -> None:
    header("Tiles", "mIoU", *CLASSES.names[1:])
    for count in 1, 5:
        tiles = tuple(sorted(np.random.default_rng(0).permutation(list(TRAIN))[:count].tolist()))
        learned = learn(f"{count}-tiles", tiles)
        class_row(f"{count} at random: learned prompts", val_counts(learned.predictor))
        regression_row(f"{count} at random: logistic regression, unweighted", learned, balanced=False)


if __name__ == "__main__":
    with patch.object(PromptedDino, "tokens", remembered_tokens):
        print_tables(__doc__, five, speed, draws)
