"""Pictures of the boxes and of the search."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from torch import Tensor

from rulesight.io.photos import Photo
from rulesight.tasks.locate.actions import NAMES
from rulesight.tasks.locate.model import Proposals
from rulesight.tasks.locate.predictor import in_pixels
from rulesight.tasks.locate.search import Tree
from rulesight.tasks.report import PICTURE_SIDE, Pictures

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
