"""Recall of `locate` on a part of VOC 2007, beside boxes that never look at the image."""

import time
from functools import cache

import numpy as np
import torch
from harness import DATA, WORK, cost_text, header, print_tables, row, train_once

import rulesight
from rulesight.metrics.boxes import BoxScores, all_ious
from rulesight.tasks.locate.actions import WHOLE, moves
from rulesight.tasks.locate.agent import States
from rulesight.tasks.locate.annotations import list_entries
from rulesight.tasks.locate.config import Sources
from rulesight.tasks.locate.examples import Examples, make_examples
from rulesight.tasks.locate.features import patch_tokens, square
from rulesight.tasks.locate.model import Model
from rulesight.tasks.locate.search import search
from rulesight.tasks.locate.train import fit_all
from rulesight.tasks.locate.train import split as split_off
from rulesight.training import Engine

VOC, RUN = DATA / "voc2007_mini", WORK / "locate"
NONE = {"steps": 0}
LEARNERS = {
    "Neither": {"imitation": NONE, "q": NONE},
    "Imitation": {"q": NONE},
    "Q-learning": {"imitation": NONE, "q": {"steps": 3000, "rate": 1e-3}},
}


@cache
def marked(split: str) -> list:
    return [(entry, entry.read(print)[1]) for entry in list_entries([VOC / split], Sources(), ())]


@cache
def examples() -> tuple[Examples, ...]:
    """Give the training and the held-out images as `train` has them, and then those of val."""
    predictor, parts = (
        rulesight.load(RUN),
        (*split_off([each for each in marked("train") if len(each[1])]), marked("val")),
    )
    engine = Engine(predictor.config)
    return tuple(make_examples(predictor.model, part, engine, mirror=part is parts[0]) for part in parts)


def retrained(name: str, blank: bool = False, **settings: object) -> Model:
    full = rulesight.load(RUN)
    config = full.config.replace(out=WORK / f"locate-{name}", resume=True, **settings)
    with Engine(config) as engine:
        engine.start(config, name)
        model = Model(full.model.backbone, config)
        if not blank:
            model.voter, config = full.model.voter, config.replace(votes=NONE)
        fit_all(model, config, *(each.with_maps(each.maps * (not blank)) for each in examples()[:2]), engine)
    return model


def recall_row(name: str, boxes: list[torch.Tensor]) -> None:
    scores = BoxScores([all_ious(own, objects) for own, (_, objects) in zip(boxes, marked("val"), strict=True)])
    row(name, *(f"{100 * scores.recall(*point):.1f}" for point in ((0.5, 31), (0.5, 7), (0.7, 31))))


def fixed_boxes() -> torch.Tensor:
    """Choose greedily, on train, among its own boxes and all windows that three moves reach."""
    objects, windows, chosen = torch.cat([boxes for _, boxes in marked("train")]), [WHOLE[None]], []
    for _ in range(3):
        windows.append(moves(windows[-1]).flatten(0, 1))
    hits = all_ious(candidates := torch.cat([objects, *windows]), objects) >= 0.5
    for _ in range(31):
        chosen.append(int(hits.sum(1).argmax()))
        hits &= ~hits[chosen[-1]].clone()
    return candidates[chosen]


def recall() -> None:
    def proposals(model: Model, refine: bool, blank: bool = False) -> list[torch.Tensor]:
        model.refine = refine
        return [model.propose(maps[None].float() * (not blank)).boxes for maps in examples()[2].maps]

    cost, count = train_once(RUN, "locate", "train", VOC / "train"), len(marked("val"))
    header("Method", "IoU 0.5, 31 boxes", "IoU 0.5, 7 boxes", "IoU 0.7, 31 boxes")
    recall_row("Fixed boxes", [fixed_boxes()] * count)
    torch.manual_seed(0)
    root = States.start(torch.zeros(1, dtype=torch.long), 3)
    recall_row(
        "Random tree", [search(lambda states: torch.rand(len(states.steps), 13), root, 5).windows for _ in range(count)]
    )
    blind = retrained("blank", blank=True)
    for refine in False, True:
        recall_row(f"Blanked features{', refined' * refine}", proposals(blind, refine, blank=True))
    models = {name: retrained(name.lower(), **settings) for name, settings in LEARNERS.items()}
    for name, model in (models | {"Imitation, then Q-learning": rulesight.load(RUN).model}).items():
        for refine in False, True:
            recall_row(f"{name.replace('Neither', 'Untrained agent')}{', refined' * refine}", proposals(model, refine))
    print(f"\nTraining: {cost_text(cost)}.")


def speed() -> None:
    model, seconds = rulesight.load(RUN).model, []
    for entry, _ in marked("val")[:30]:
        image, began = square(entry.photo(), model.backbone), time.process_time()
        tokens, between = patch_tokens(model.backbone, image), time.process_time()
        model.propose(model.reduction(tokens))
        seconds.append((between - began, time.process_time() - between))
    backbone, rest = np.median(seconds, 0)
    print(f"\nBackbone: {1e3 * backbone:.0f} ms. Search, refinement and ranking: {rest / backbone:.0%} of that.")


if __name__ == "__main__":
    print_tables(__doc__, recall, speed)
