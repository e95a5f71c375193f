"""Recall of `locate` on a part of VOC 2007, beside fixed boxes, the votes without an agent, and untrained agents."""

import resource
import time
from functools import cache
from unittest.mock import patch

import numpy as np
import torch
from harness import DATA, WORK, header, print_tables, row
from torch.nn.utils.rnn import pad_sequence

import rulesight
from rulesight.metrics.boxes import BoxScores, all_ious
from rulesight.tasks.locate import train
from rulesight.tasks.locate.agent import GROUPS, N_GUESSES, N_VOTE_CUES, NAMES, WHOLE, QNetwork, moves
from rulesight.tasks.locate.annotations import list_entries
from rulesight.tasks.locate.config import Sources
from rulesight.tasks.locate.search import search
from rulesight.tasks.locate.votes import Guesses, merged, pooled, scored, small_ones
from rulesight.training import Engine

VOC, RUN, RECORD = DATA / "voc2007_mini", WORK / "locate", WORK / "locate-record.pt"
NONE = {"steps": 0}
LEARNERS = {"Imitation": {"q": NONE}, "Q-learning": {"imitation": NONE, "q": {"steps": 600, "rate": 2e-3}}}
POINTS = (0.5, 31), (0.5, 7), (0.7, 31)
COLUMNS = [f"IoU {iou}, {count} boxes" for iou, count in POINTS]
UNTRAINED_SEEDS = range(5)
ZOOMS = moves(WHOLE)[GROUPS[0]]


@cache
def marked(split: str) -> list:
    return [(entry, entry.read(print)[1]) for entry in list_entries([VOC / split], Sources(), ())]


@cache
def record() -> dict:
    """Train unless that is done. Keep the agent's examples and the votes on val, which all rows share."""
    if not RECORD.exists():
        began = time.process_time()
        with patch.object(train, "fit_agent", wraps=train.fit_agent) as fit_agent:
            rulesight.train(rulesight.LocateConfig(data=[VOC / "train"], out=RUN, overwrite=True))
        cost = (time.process_time() - began) / 60, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        model = rulesight.load(RUN).model
        votes = Guesses.join([model.votes(entry.photo()) for entry, _ in marked("val")])
        torch.save({"cost": cost, "examples": fit_agent.call_args.args[2:4], "votes": votes}, RECORD)
    return torch.load(RECORD, weights_only=False)


def retrained(name: str, **settings: object) -> QNetwork:
    config = rulesight.load(RUN).config.replace(out=WORK / f"locate-{name}", resume=True, overwrite=False, **settings)
    with Engine(config) as engine:
        engine.start(config, name)
        train.fit_agent(agent := QNetwork(config.history), config, *record()["examples"], engine)
    return agent


def recall_row(name: str, *trials: torch.Tensor) -> None:
    """Each trial holds every image's ranked boxes. Several give their mean and range."""
    scores = [
        BoxScores([all_ious(own, objects) for own, (_, objects) in zip(boxes, marked("val"), strict=True)])
        for boxes in trials
    ]
    columns = [[100 * each.recall(*point) for each in scores] for point in POINTS]
    row(
        name, *(f"{np.mean(each):.1f}" + f" ({min(each):.1f} to {max(each):.1f})" * (len(each) > 1) for each in columns)
    )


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


def suppressed(votes: Guesses, threshold: float) -> torch.Tensor:
    """Plain non-maximum suppression."""
    free, boxes = votes.trust, []
    for _ in range(31):
        boxes.append(votes.boxes.take_along_dim(free.argmax(1)[:, None, None], 1))
        free = free * (all_ious(boxes[-1], votes.boxes)[:, 0] < threshold)
    return torch.cat(boxes, 1)


def ranked(trees: torch.Tensor, votes: Guesses) -> torch.Tensor:
    scores = [scored(windows, votes.of(slice(image, image + 1))) for image, windows in enumerate(trees)]
    return trees.take_along_dim(torch.stack(scores).argsort(descending=True, stable=True)[..., None], 1)


def recall() -> None:
    @cache
    def looked_closer(image: int, zoom: int) -> torch.Tensor:
        closer = model.votes(marked("val")[image][0].photo(), ZOOMS[zoom])
        return merged(pooled(votes.of(slice(image, image + 1)), closer, ZOOMS[zoom]), 31).boxes

    def zoom_row(name: str, zooms: list[int]) -> None:
        recall_row(name, torch.cat([looked_closer(image, zoom) for image, zoom in enumerate(zooms)]))

    votes, model = record()["votes"], rulesight.load(RUN, device="cpu").model
    small = small_ones(merged(votes, N_GUESSES))
    lie_inside = (small.boxes[:, None, :, :2] >= ZOOMS[:, None, :2]) & (
        small.boxes[:, None, :, 2:] <= ZOOMS[:, None, 2:]
    )
    header("Method", *COLUMNS)
    recall_row("Fixed boxes", fixed_boxes().expand(len(votes.boxes), -1, -1))
    recall_row("Votes, non-maximum suppression at IoU 0.6", suppressed(votes, 0.6))
    recall_row("Votes, merged", merged(votes, 31).boxes)
    zoom_row("A second look where the agent zooms", search(model.agent, small, 5, 3).actions[:, 0].tolist())
    zoom_row(
        "A second look at the most small guesses",
        (lie_inside.all(-1) * small.trust[:, None]).sum(-1).argmax(1).tolist(),
    )
    zoom_row("A second look at the centre", [NAMES.index("centre")] * len(votes.boxes))
    print("\nTraining: {:.1f} min of CPU time, {:.2f} GB.".format(*record()["cost"]))


def trees() -> None:
    def untrained(seed: int) -> QNetwork:
        torch.manual_seed(seed)
        return QNetwork(3)

    votes, agent = record()["votes"], rulesight.load(RUN, device="cpu").model.agent
    guesses = merged(votes, N_GUESSES)
    policies = {
        "Untrained agent": [untrained(seed) for seed in UNTRAINED_SEEDS],
        "Greedy rule": [lambda states: states.cues[..., :N_VOTE_CUES].sum(-1)],
        **{name: [retrained(name.lower(), **settings)] for name, settings in LEARNERS.items()},
        "Imitation, then Q-learning": [agent],
    }
    header("The tree's own windows", *COLUMNS)
    for name, trials in policies.items():
        recall_row(name, *(ranked(search(policy, guesses, 5, 3).windows, votes) for policy in trials))
    objects = pad_sequence([boxes for _, boxes in marked("val")], batch_first=True)
    truth = Guesses(objects, 0.8 * (objects[..., 2] > 0))
    recall_row("The agent's tree, given the true boxes", ranked(search(agent, truth, 5, 3).windows, truth))


def speed() -> None:
    record()
    model, seconds = rulesight.load(RUN).model, []
    for entry, _ in marked("val")[:10]:
        photo, began = entry.photo(), time.process_time()
        merged(model.votes(photo), 31)
        between = time.process_time()
        model.propose(photo)
        seconds.append((between - began, time.process_time() - between))
    print(
        "\nThe votes alone: {:.0f} ms. With the search and the second look: {:.0f} ms.".format(
            *1e3 * np.median(seconds, 0)
        )
    )


if __name__ == "__main__":
    print_tables(__doc__, recall, trees, speed)
