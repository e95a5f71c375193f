"""What `predict` writes."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rulesight.atomic import atomic_path
from rulesight.io.exchange.tables import write_table
from rulesight.io.listing.discovery import find_images
from rulesight.io.photos import Photo, read_photo
from rulesight.runs.folder import REPORT
from rulesight.runs.results import results_folder
from rulesight.tasks.batch import Outcome, Progress, counted, spread, within_memory
from rulesight.tasks.locate.agent import NAMES
from rulesight.tasks.locate.annotations import list_entries, subfolder
from rulesight.tasks.locate.config import PredictOptions
from rulesight.tasks.locate.model import Proposals
from rulesight.tasks.locate.predictor import LocatePredictor, in_pixels
from rulesight.tasks.locate.scoring import TITLE, boxes_section, pictures_of
from rulesight.tasks.report import MOST_SHOWN, write_report

_CORNERS = "x1", "y1", "x2", "y2"


class _Input(NamedTuple):
    name: str
    path: Path
    id: int | str


def predict_files(
    predictor: LocatePredictor, inputs: Sequence[Path], out: Path, options: PredictOptions, on_progress: Progress
) -> Outcome:
    files, outcome, pictures = _list(inputs, options), Outcome(), []
    shown = set(spread(files, MOST_SHOWN))

    def propose(file: _Input) -> tuple[Photo, Proposals]:
        with within_memory(file.path):
            photo = read_photo(file.path)
            return photo, predictor.propose(photo, options.boxes)

    with results_folder(out, options.overwrite, (file.path for file in files), lambda: outcome.n_done) as folder:
        with (
            write_table(folder.file("boxes.csv"), ["image", "rank", *_CORNERS, "score"]) as table,
            _json_list(folder.file("coco_results.json")) as add_result,
            _json_list(folder.file("trees.json")) as add_tree,
        ):
            for file, (photo, found) in outcome.each(files, propose, on_progress):
                outcome.warnings += photo.warnings
                boxes, scores = in_pixels(found.boxes.numpy(), photo.shape), found.scores.double().numpy().round(6)
                corners = dict(zip(_CORNERS, boxes.T, strict=True))
                table.add(
                    {"image": file.name, "rank": np.arange(len(boxes)) + 1, **corners, "score": scores}, len(boxes)
                )
                for (left, top, right, bottom), score in zip(boxes.tolist(), scores.tolist(), strict=True):
                    add_result(
                        {
                            "image_id": file.id,
                            "category_id": 1,
                            "bbox": [left, top, right - left, bottom - top],
                            "score": score,
                        }
                    )
                windows = in_pixels(found.tree.windows.numpy(), photo.shape).tolist()
                actions = [None, *(NAMES[action] for action in found.tree.actions.tolist())]
                add_tree({"image": file.name, "windows": windows, "actions": actions, "ranked": found.nodes.tolist()})
                if options.report and file in shown:
                    pictures.append(pictures_of(file.name, photo, found))
        outcome.text = f"Proposed boxes for {counted(outcome.n_done, 'image')}."
        if options.report and outcome.n_done:
            write_report(folder.file(REPORT), TITLE, predictor.folder, outcome, [boxes_section(pictures)])
            outcome.report = out / REPORT
    return outcome


def _list(inputs: Sequence[Path], options: PredictOptions) -> list[_Input]:
    """A COCO file gives its images their ids. Any other's id is its stem, as a number if it is one."""

    def id_of(stem: str) -> int | str:
        return int(stem) if stem.isascii() and stem.isdigit() else stem

    listed = [path for path in inputs if path.suffix.lower() == ".json" or options.split]
    plain = [subfolder(path, "JPEGImages") or path for path in inputs if path not in listed]
    files = [_Input(file.name, file.path, id_of(file.id)) for file in (find_images(plain).files if plain else ())]
    entries = list_entries(listed, options, ())
    return files + [
        _Input(each.name, each.image, id_of(each.image.stem) if each.coco_id is None else each.coco_id)
        for each in entries
    ]


@contextmanager
def _json_list(path: Path) -> Iterator[Callable[[Any], None]]:
    """Write a JSON list item by item, so that it need not fit in memory."""

    def add(item: Any) -> None:
        file.write(("," if file.tell() > 1 else "") + "\n" + json.dumps(item))

    with atomic_path(path) as temporary, temporary.open("w", encoding="ascii") as file:
        file.write("[")
        yield add
        file.write("\n]\n")
