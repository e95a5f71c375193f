"""Draw the manual's pictures with the product itself. It needs a screen and Chromium.

The images are synthetic or come with scikit-image, so that no data set's licence binds the manual.
"""

import contextlib
import re
import runpy
import shlex
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image
from playwright.sync_api import sync_playwright
from qtpy.QtWidgets import QApplication
from skimage import data, draw, filters

import rulesight
from rulesight.cli.main import main
from rulesight.io.report.overlay import draw_outlines, to_display
from rulesight.tasks.segment.learn.synthetic.layouts import draw_layout
from rulesight.tasks.segment.learn.synthetic.looks import LOOKS
from rulesight.tasks.segment.learn.synthetic.painter import paint
from rulesight.tasks.segment.settings import Recipe
from rulesight.viewer.window import open_window

DOCS = Path(__file__).absolute().parent
PICTURES = DOCS / "pictures"
NUCLEI, RODS = Recipe(2, (16, 32)), Recipe(2, (16, 26), "rod", "dark")
FAULTS = {
    "too-large": ("nuclei", "--diameter 45 90", "--diameter 16 32"),
    "not-rods": ("fibres", "--diameter 16 26 --objects dark", "--diameter 16 26 --objects dark --shape rod"),
    "wrong-look": ("rods", *(f"--diameter 16 26 --shape rod --objects {each}" for each in ("bright", "dark"))),
    "doubtful": ("section", "--diameter 8 20 --shape convex --objects dark"),
}


def painted(look: str, placement: str, recipe: Recipe, seed: int) -> np.ndarray:
    rng, style = np.random.default_rng(seed), next(each for each in LOOKS if each.paint.__name__ == look)
    (painting,) = paint(rng, style, [draw_layout(rng, placement, recipe, 276)], recipe.objects)
    return (255 * painting.colours.float().numpy().mean(0).clip(0, 1)).astype(np.uint8)


def write_images() -> None:
    images = {
        "nuclei": painted("fluorescence", "scattered", NUCLEI, 1),
        "rods": painted("transmitted", "scattered", RODS, 5),
        "fibres": painted("transmitted", "scattered", RODS, 2),
        "tissue": painted("walled", "tiled", Recipe(2, (18, 40), "convex", "tiled"), 2),
        "cells": painted("transmitted", "spreading", Recipe(2, (24, 48), "any", "any"), 6),
        "gravel": data.gravel()[:256, :256],
        "coins": data.coins()[20:296, 8:284],
        "section": data.immunohistochemistry()[256:, 256:],
    }
    for name, pixels in images.items():
        Path(name).mkdir()
        Image.fromarray(pixels).save(f"{name}/{name}.png")
    Path("images").mkdir()
    for number, seed in enumerate((2, 4, 5, 6), 1):
        Image.fromarray(painted("fluorescence", "scattered", NUCLEI, seed)).save(f"images/field{number}.png")


def find(folder: str, flags: str) -> None:
    assert main(["segment", "find", folder, *shlex.split(flags), "--out", "found", "--overwrite"]) == 0


def outlined(name: str, flags: str) -> np.ndarray:
    find(name, flags)
    pixels = to_display(np.array(Image.open(f"{name}/{name}.png")))
    return draw_outlines(pixels, tifffile.imread(f"found/labels/{name}.tif"))


def save(name: str, picture: np.ndarray | Image.Image) -> None:
    Image.fromarray(np.asarray(picture)[..., :3]).save(PICTURES / f"{name}.jpg", quality=85, subsampling=0)


def outlines() -> None:
    """The gallery is drawn by the very commands that the README shows."""
    for name, flags in re.findall(
        r"`rulesight segment find (\w+) (.*?) --out", (DOCS.parent / "README.md").read_text()
    ):
        save(name, outlined(name, flags)[:256, :256])
    for fault, (name, *settings) in FAULTS.items():
        pair = [np.pad(outlined(name, each), [(0, 0), (0, 8), (0, 0)], constant_values=255) for each in settings]
        save(fault, np.hstack(pair))


def tutorial() -> None:
    find("images", "--diameter 15 45 --pixel-size 0.65")
    Path("plot.py").write_text(re.search("```python\n(.*?)```", (DOCS / "tutorial.md").read_text(), re.DOTALL)[1])
    runpy.run_path("plot.py")
    shutil.copy("sizes.png", PICTURES)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.set_viewport_size({"width": 1040, "height": 620})
        page.goto(Path("found/report.html").absolute().as_uri())
        page.evaluate("document.querySelector('nav').remove()")
        page.click("#list >> text=field1")
        for _ in range(12):
            page.wait_for_selector("#canvas[aria-busy=false]").press("n")
        page.wait_for_selector("#canvas[aria-busy=false]").evaluate("canvas => canvas.blur()")
        page.locator(".browser").screenshot(path=PICTURES / "report.jpg", quality=85)


def teaching() -> None:
    """The user puts a dot on each of the dimmer half of the objects."""
    said, fields = {"diameter": (16, 32), "objects": "bright"}, []
    for seed in 2, 4:
        rng = np.random.default_rng(seed)
        centres = 22 + 46 * np.indices((6, 6)).reshape(2, -1).T + rng.uniform(-9, 9, (36, 2))
        is_dim, pixels = rng.permutation(36) < 18, np.zeros((276, 276))
        for centre, light in zip(centres, np.where(is_dim, 60, 170) * rng.uniform(0.8, 1.2, 36), strict=True):
            pixels[draw.ellipse(*centre, *rng.uniform(9, 14, 2), pixels.shape, rng.uniform(-3, 3))] = light
        grain = 1 + 0.8 * filters.gaussian(rng.normal(size=pixels.shape), 1.5)
        fields.append((rng.poisson(15 + filters.gaussian(pixels * grain, 1)), centres[is_dim]))
    (first, dots), (second, _) = fields
    dotted, model = draw_outlines(to_display(first), 0 * first), rulesight.train(first, points=dots, **said)
    for dot in dots:
        dotted[draw.disk(dot, 3, shape=first.shape)] = 255, 220, 0
    panels = dotted, rulesight.find(second, **said).overlay(), model.predict(second).overlay()
    save("teaching", np.hstack([np.pad(each, [(0, 0), (0, 8), (0, 0)], constant_values=255) for each in panels]))


def viewer() -> None:
    window = open_window([Path("images")])
    window.window.resize(1280, 780)
    (widget,) = window.window.dock_widgets.values()

    def settle() -> None:
        until = time.monotonic() + 1
        while time.monotonic() < until or not widget.find_button.isEnabled():
            QApplication.processEvents()

    for button in widget.find_button, widget.teaching.ask:
        button.click()
        settle()
        widget.tabs.setCurrentIndex(1)
    while not widget.teaching.question[1].label:  # The picture is to show a question about an object that was found.
        widget.teaching.ask.click()
    window.reset_view()
    settle()
    save("napari", window.screenshot(canvas_only=False, flash=False))
    window.close()


if __name__ == "__main__":
    PICTURES.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for step in write_images, outlines, tutorial, teaching, viewer:
            step()
