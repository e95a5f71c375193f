"""What `evaluate` prints, the report of a training, and pictures of the boxes and of the search."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from torch import Tensor

from rulesight.errors import InputError
from rulesight.io.photos import Photo
from rulesight.io.report.plots import ACCENT, MUTED, new_chart
from rulesight.metrics.boxes import BoxScores, all_ious
from rulesight.tasks.batch import Outcome, Progress, Row, counted, spread, text_table
from rulesight.tasks.locate.agent import NAMES
from rulesight.tasks.locate.annotations import Entry, list_entries
from rulesight.tasks.locate.config import EvaluateOptions
from rulesight.tasks.locate.model import Proposals
from rulesight.tasks.locate.predictor import LocatePredictor, in_pixels
from rulesight.tasks.locate.search import Tree
from rulesight.tasks.report import MOST_SHOWN, PICTURE_SIDE, Pictures, Section, write_report

N_DRAWN = 5
LEGEND = {"Proposed box, with its rank": "#FFD400", "Marked object": "#00E5FF"}
_LEVELS, _TREE_WIDTH, _NODE, _ROW = 5, 960, 56, 92


def pictures_of(name: str, photo: Photo, found: Proposals, objects: Tensor | None = None) -> Pictures:
    small = Image.fromarray(photo.thumbnail(PICTURE_SIDE))
    scale = PICTURE_SIDE / max(small.size)
    view = small.resize((max(round(small.width * scale), 1), max(round(small.height * scale), 1)))
    tree, pen, (proposed, marked) = _tree_picture(view, found.tree), ImageDraw.Draw(view), LEGEND.values()
    for box in in_pixels(objects.numpy(), view.size[::-1]) if objects is not None else ():
        pen.rectangle((box - (0, 0, 1, 1)).tolist(), outline=marked, width=2)
    for rank, box in reversed(list(enumerate(in_pixels(found.boxes[:N_DRAWN].numpy(), view.size[::-1]), 1))):
        pen.rectangle((box - (0, 0, 1, 1)).tolist(), outline=proposed, width=3 if rank == 1 else 1)
        pen.text((box[0] + 4, box[1] + 2), str(rank), proposed, font_size=15, stroke_width=2, stroke_fill="black")
    return {name: np.array(view), "The search, with a row for each level and each window's last move": tree}


def _tree_picture(view: Image.Image, tree: Tree) -> NDArray[np.uint8]:
    def place(node: int) -> tuple[int, int]:
        level = (node + 1).bit_length() - 1
        return round((node + 1.5 - 2**level) / 2**level * _TREE_WIDTH), level * _ROW

    windows = in_pixels(tree.windows[: 2**_LEVELS - 1].numpy(), view.size[::-1])
    sheet = Image.new("RGB", (_TREE_WIDTH, len(windows).bit_length() * _ROW - 18), "white")
    pen = ImageDraw.Draw(sheet)
    for node, window in enumerate(windows.tolist()):
        (x, y), crop = place(node), view.crop(window)
        crop.thumbnail((_NODE, _NODE))
        sheet.paste(crop, (x - crop.width // 2, y + (_NODE - crop.height) // 2))
        pen.text(
            (x, y + _NODE + 2), NAMES[tree.actions[node - 1]] if node else "start", "#1c2630", anchor="ma", font_size=10
        )
        if node:
            above, top = place((node - 1) // 2)
            pen.line((above, top + _NODE + 16, x, y - 2), "#9aa5b1")
    return np.array(sheet)


TITLE = "Object location report"
TEST_SPLITS = "test", "val"
_THRESHOLDS = 0.3, 0.5, 0.7
_PAIRS_PRINTED = 5


def evaluate(predictor: LocatePredictor, data: Path, options: EvaluateOptions, on_progress: Progress) -> Outcome:
    return _score(predictor, list_entries([data], options, TEST_SPLITS), options.boxes, on_progress)[0]


def write_training_report(predictor: LocatePredictor, entries: Sequence[Entry], path: Path) -> None:
    pictures: list[Pictures] = []
    try:
        outcome, (by_iou, _, pairs) = _score(predictor, entries, None, None, pictures)
    except InputError as error:  # The images were moved or changed during the training.
        write_report(path, TITLE, predictor.folder, Outcome(failures=[str(error)]), [])
        return
    figure, (panel,) = new_chart(4.5, 2.8)
    curve = outcome.scores["recall_by_boxes"]["0.5"]
    panel.plot(range(1, len(curve) + 1), curve, color=ACCENT)
    panel.set(ylim=(0, 1))
    panel.set_xlabel("Boxes", color=MUTED)
    text = f"On {counted(outcome.n_done, 'held-out image')}, which also chose the best weights."
    sections = [
        Section("Recall", text, by_iou, [{"Recall at IoU 0.5": figure}]),
        Section(
            "Commonest pairs of moves",
            "If one pair took nearly all nodes, the agent would be ignoring the image.",
            pairs,
        ),
        boxes_section(pictures),
    ]
    write_report(path, TITLE, predictor.folder, outcome, sections)


def boxes_section(pictures: Sequence[Pictures]) -> Section:
    return Section("Boxes", f"The best {N_DRAWN} of each image are drawn.", pictures=pictures, legend=LEGEND)


def _score(
    predictor: LocatePredictor,
    entries: Sequence[Entry],
    count: int | None,
    on_progress: Progress | None,
    pictures: list[Pictures] | None = None,
) -> tuple[Outcome, list[list[Row]]]:
    outcome, ious, pairs = Outcome(), [], Counter[tuple[str, str]]()
    shown = set(spread(entries, MOST_SHOWN))
    for entry, (photo, objects) in outcome.each(
        entries, lambda entry: entry.read(outcome.warnings.append), on_progress
    ):
        found = predictor.propose(photo, count)
        ious.append(all_ious(found.boxes, objects))
        pairs.update(found.tree.action_pairs)
        if pictures is not None and entry in shown:
            pictures.append(pictures_of(entry.name, photo, found, objects))
    outcome.require_some()

    scores, count = BoxScores(ious), len(ious[0])
    curves = {str(iou): [scores.recall(iou, boxes) for boxes in range(1, count + 1)] for iou in _THRESHOLDS}
    paired = {str(iou): scores.one_to_one(iou) for iou in _THRESHOLDS}
    outcome.scores = {
        "images": outcome.n_done,
        "objects": scores.n_objects,
        "boxes": count,
        "recall": {iou: curve[-1] for iou, curve in curves.items()},
        "precision": {iou: each[0] for iou, each in paired.items()},
        "one_to_one_recall": {iou: each[1] for iou, each in paired.items()},
        "recall_by_boxes": curves,
        "action_pairs": {" + ".join(pair): number for pair, number in pairs.most_common()},
    }
    steps = sorted({min(2**level - 1, count) for level in range(1, 11)})
    tables: list[list[Row]] = [
        [
            ("IoU", "Recall", "One to one: precision", "One to one: recall"),
            *((iou, curves[iou][-1], *paired[iou]) for iou in curves),
        ],
        [("Boxes", *steps), ("Recall at IoU 0.5", *(curves["0.5"][step - 1] for step in steps))],
        [("Scaling + translation", "Nodes"), *list(outcome.scores["action_pairs"].items())[:_PAIRS_PRINTED]],
    ]
    images, marked = counted(outcome.n_done, "image"), counted(scores.n_objects, "object")
    summary = f"Scored {counted(count, 'box')} each on {images} with {marked}."
    outcome.text = "\n\n".join([summary, *map(text_table, tables)])
    return outcome, tables
