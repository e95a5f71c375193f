"""`enhance` on CamVid at mixed exposures, at dusk and by day, beside simple corrections, and its enhancers on LOL."""

import json
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cache
from unittest.mock import patch

import numpy as np
from harness import DATA, WORK, header, print_tables, row

import rulesight
from rulesight.io.photos.masks import find_pairs
from rulesight.io.photos.photo import read_photo
from rulesight.metrics.quality import psnr, ssim
from rulesight.metrics.semantic import ClassCounts
from rulesight.tasks.enhance import train, trials
from rulesight.tasks.enhance.enhancers import auto_exposure, auto_gamma
from rulesight.tasks.enhance.samples import read_pair, retaken

DUSK, DAY, LOL = DATA / "camvid_dusk", DATA / "camvid_day", DATA / "lol_pairs" / "val"
SETS = "Mixed", "Dusk", "Day"
STOPS, FULL_WELL = range(-5, 3), 2000
VARIANTS = {
    "--policy recurrent": {"policy": "recurrent"},
    "--policy count": {"policy": "count"},
    "no labels for the dark images": {"dark": DUSK / "train" / "images"},
    "--enhancer gan --reinforce.max-passes 2": {"enhancer": "gan", "reinforce": {"max_passes": 2}},
}
GAN = list(VARIANTS)[-1]
MEASURED, measure = {}, trials.measured


def measured_once(model, sample, *rest):
    key = type(model.enhancer), sample.path, hash(sample.photo.pixels.tobytes())
    if key not in MEASURED:
        MEASURED[key] = measure(model, sample, *rest)
    return MEASURED[key]


@cache
def trained(variant: str = "") -> tuple:
    """Give a predictor and its CPU seconds. Variants take the default's segmenter, denoiser and trials as they are."""
    run = WORK / "-".join(["enhance", *variant.replace("--", "").split()])
    if not (record := run.with_name(f"{run.name}.json")).exists():
        settings = {"dark": DUSK / "train", "bright": DAY / "train", "classes": DUSK / "classes.txt"}
        with ExitStack() as stack:
            stack.enter_context(patch.object(trials, "measured", measured_once))
            if variant:
                shared = trained()[0].model
                stand_ins = {
                    "fit_segmenter": lambda network, *_: network.load_state_dict(shared.segmenter.state_dict()),
                    "fit_denoiser": lambda network, *_: network.load_state_dict(shared.denoiser.state_dict()),
                    "_fitted_niqe": lambda *_: shared.niqe,
                    "write_validation": lambda *_: None,
                }
                stack.enter_context(patch.multiple(train, **stand_ins))
            began = time.process_time()
            rulesight.train(rulesight.EnhanceConfig(**settings | VARIANTS.get(variant, {}), out=run, overwrite=True))
        record.write_text(json.dumps(time.process_time() - began))
    return rulesight.load(run), json.loads(record.read_text())


def images() -> Iterator[tuple]:
    """Yield a set's name, an image and its mask. In the mixed set, each day image has two of the eight exposures."""
    predictor, rng = trained()[0], np.random.default_rng(0)
    for name, folder in ("Dusk", DUSK), ("Day", DAY):
        for number, pair in enumerate(find_pairs(folder / "val")):
            photo, mask = read_pair(pair, predictor.model.classes, True)
            yield name, predictor.tensor_of(photo), mask
            for place in (number, number + len(STOPS) // 2) if name == "Day" else ():
                yield "Mixed", predictor.tensor_of(retaken(photo, STOPS[place % len(STOPS)], rng, FULL_WELL)), mask


def methods(image, mask) -> Iterator[tuple]:
    """Yield each method's name, counts and passes for one image."""
    model = trained()[0].model

    def count(result) -> ClassCounts:
        return ClassCounts.between(model.segment(result), mask, len(model.classes))

    def choice(variant: str) -> int:
        with patch.object(other := trained(variant)[0].model, "denoiser", None):
            return int(other.brighten(image)[1])

    fixed = [count(model.brighten(image, passes)[0]) for passes in range(model.max_passes + 1)]
    yield from ((f"Fixed passes: {passes}", counts, passes) for passes, counts in enumerate(fixed))
    yield "Auto-gamma", count(auto_gamma(image, model.level)), np.nan
    yield "Auto-exposure", count(metered := auto_exposure(image, model.level)), np.nan
    yield "Auto-exposure, then the learned denoiser", count(model.finished(metered, 1)), np.nan
    yield "**The policy**", fixed[passes := choice("")], passes
    yield "Best count per image, by the labels", fixed[best := np.argmax([each.mean_iou for each in fixed])], best
    yield from ((variant, fixed[choice(variant)], choice(variant)) for variant in VARIANTS if variant != GAN)
    result, passes = trained(GAN)[0].model.brighten(image)
    yield GAN, count(result) if passes else fixed[0], passes


def accuracy() -> None:
    results = defaultdict(lambda: defaultdict(list))
    for name, image, mask in images():
        for method, *outcome in methods(image, mask):
            results[method][name].append(outcome)
    header("Method", *SETS, *(f"Passes: {name.lower()}" for name in SETS))
    for method, sets in results.items():
        totals = (ClassCounts(sum(counts.table for counts, _ in sets[name])) for name in SETS)
        passes = (f"{np.mean([passes for _, passes in sets[name]]):.1f}".replace("nan", "") for name in SETS)
        row(method, *(f"{100 * each.mean_iou:.1f}" for each in totals), *passes)
    print(f"\nTraining: {trained()[1] / 60:.1f} CPU minutes. The GAN and its policy: {trained(GAN)[1] / 60:.1f}.")


def restoration() -> None:
    header("Method", "PSNR", "SSIM")
    predictor, scores = trained()[0], defaultdict(list)
    for path in sorted((LOL / "low").iterdir()):
        image, truth = predictor.tensor_of(read_photo(path, may_be_dark=True)), read_photo(LOL / "high" / path.name)
        results = {
            "No pass": image,
            "Auto-gamma": auto_gamma(image, predictor.model.level),
            "Auto-exposure": auto_exposure(image, predictor.model.level),
            "`exposure`, by its policy": predictor.model.brighten(image)[0],
            "`gan`, by its policy": trained(GAN)[0].model.brighten(image)[0],
            "`gan`, one pass": trained(GAN)[0].model.brighten(image, 1)[0],
        }
        for name, result in results.items():
            scores[name].append([likeness(result[0].numpy(), truth.rgb()) for likeness in (psnr, ssim)])
    for name, values in scores.items():
        row(name, *(f"{value:.2f}" for value in np.mean(values, 0)))


if __name__ == "__main__":
    print_tables(__doc__, accuracy, restoration)
