"""`enhance` on CamVid by day and at dusk, beside fixed corrections, and its enhancers on LOL."""

import time
from collections import defaultdict
from functools import cache
from itertools import islice

import numpy as np
import torch
from harness import DATA, WORK, cost_text, header, print_tables, row, train_once
from skimage.exposure import equalize_adapthist

import rulesight
from rulesight.io.photos.pairs import find_pairs
from rulesight.io.photos.photo import read_photo
from rulesight.metrics.quality import psnr, ssim
from rulesight.metrics.semantic import ClassCounts
from rulesight.tasks.enhance.policies import thumbnails
from rulesight.tasks.enhance.samples import read_pair

DUSK, DAY, LOL = DATA / "camvid_dusk", DATA / "camvid_day", DATA / "lol_pairs" / "val"
COLUMNS = "Dusk mIoU", "Day mIoU", "Both", "Passes at dusk", "Passes by day"
VARIANTS = "--enhancer gan", "--policy count", "--policy recurrent", "without labels"
GAMMAS = 0.5, 0.65, 0.8


@cache
def trained(variant: str = "") -> tuple:
    run = WORK / "-".join(["enhance", *variant.replace("--", "").split()])
    dark = [DUSK / "train" / "images"] if variant == "without labels" else [DUSK / "train", *variant.split()]
    cost = train_once(run, "enhance", "train", *dark, "--bright", DAY / "train", "--classes", DUSK / "classes.txt")
    return rulesight.load(run), cost


def outcomes(predictor, methods) -> dict[str, list]:
    """Give each method's counts and passes for every image, at dusk and by day. `methods` yields them for one."""
    model, results = predictor.model, defaultdict(lambda: [[], []])
    for side, folder in enumerate((DUSK, DAY)):
        for pair in find_pairs(folder / "val"):
            photo, mask = read_pair(pair, model.classes, True)

            def count(image: torch.Tensor, mask: np.ndarray = mask) -> ClassCounts:
                return ClassCounts.between(model.segment(image), mask, len(model.classes))

            for name, *outcome in methods(model, predictor.tensor_of(photo), count):
                results[name][side].append(outcome)
    return results


def score_row(name: str, sides: list, *rest: str) -> None:
    totals = [sum((counts for counts, _ in each[1:]), each[0][0]) for each in (*sides, sides[0] + sides[1])]
    passes = (f"{np.mean([passes for _, passes in each]):.2f}".replace("nan", "") for each in sides)
    row(name, *(f"{100 * each.mean_iou:.1f}" for each in totals), *passes, *rest)


def all_methods(model, image, count):
    fixed = list(map(count, islice(model.passes(image), model.max_passes + 1)))
    yield from ((f"Fixed passes: {passes}", counts, passes) for passes, counts in enumerate(fixed))
    yield from ((f"Gamma {gamma}", count(image**gamma), np.nan) for gamma in GAMMAS)
    equalised = equalize_adapthist(image[0].permute(1, 2, 0).numpy()).astype(np.float32)
    yield "CLAHE", count(torch.from_numpy(equalised).permute(2, 0, 1)[None]), np.nan
    chosen, best = int(model.brighten(image)[1]), int(np.argmax([each.mean_iou for each in fixed]))
    yield "**The policy**", fixed[chosen], chosen
    yield "Best count per image, by the labels", fixed[best], best


def policy_alone(model, image, count):
    result, passes = model.brighten(image)
    yield "", count(result), passes


def accuracy() -> None:
    predictor, cost = trained()
    header("Method", *COLUMNS)
    for name, sides in outcomes(predictor, all_methods).items():
        score_row(name, sides)
    print(f"\nTraining: {cost_text(cost)}.")


def deciding() -> None:
    predictor, seconds = trained()[0], []
    for pair in find_pairs(DUSK / "val")[:10]:
        image, began = predictor.tensor_of(read_photo(pair.image)), time.process_time()
        predictor.model.segment(image)
        between = time.process_time()
        with torch.no_grad():
            for _ in range(predictor.model.max_passes + 1):
                predictor.model.policy(thumbnails(image)[None])
        seconds.append((between - began, time.process_time() - between))
    segmenter, policy = np.median(seconds, 0)
    print(f"\nSegmenter: {1e3 * segmenter:.0f} ms. A decision before every pass: {policy / segmenter:.1%} of that.")


def variants() -> None:
    header("The policy, trained with", *COLUMNS, "Training")
    for variant in VARIANTS:
        predictor, cost = trained(variant)
        score_row(variant, outcomes(predictor, policy_alone)[""], cost_text(cost))


def restoration() -> None:
    header("Enhancer", "PSNR after 0 to 8 passes", "Best PSNR", "SSIM there")
    for name, variant in ("curve", ""), ("gan", "--enhancer gan"):
        predictor, scores = trained(variant)[0], []
        for path in sorted((LOL / "low").iterdir()):
            results = islice(predictor.model.passes(predictor.tensor_of(read_photo(path, may_be_dark=True))), 9)
            truth = read_photo(LOL / "high" / path.name).rgb()
            scores.append([[measure(each[0].numpy(), truth) for measure in (psnr, ssim)] for each in results])
        means = np.mean(scores, 0)
        row(
            f"`{name}`",
            ", ".join(f"{value:.1f}" for value in means[:, 0]),
            *(f"{value:.2f}" for value in means[means[:, 0].argmax()]),
        )


if __name__ == "__main__":
    print_tables(__doc__, accuracy, deciding, variants, restoration)
