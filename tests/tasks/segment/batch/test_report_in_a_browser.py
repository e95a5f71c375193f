"""The report in Chromium, at a laptop's and a phone's width."""

import shutil

import numpy as np
import pytest
import tifffile
from playwright.sync_api import sync_playwright

from rulesight.tasks.segment.batch.run import predict_files
from rulesight.tasks.segment.settings import PredictOptions

NAME = "A01 <img src=x onerror=document.title=1+1> Kø 细胞"


@pytest.fixture(scope="module")
def browser():
    if (program := shutil.which("chromium")) is None:
        pytest.skip("chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture(params=[1366, 375], ids=["laptop", "phone"])
def page(request, browser, predictor, tmp_path):
    """Show squares of 12 and 16 pixels of half a micrometre, in two frames of 2,000 by 1,000 pixels."""
    film = np.zeros((2, 1000, 2000), np.uint8)
    film[:, 494:506, 950:962] = film[:, 492:508, 1020:1036] = 200
    metadata = {"axes": "TYX", "unit": "um"}
    tifffile.imwrite(tmp_path / f"{NAME}.tif", film, imagej=True, resolution=(2, 2), metadata=metadata)
    options = PredictOptions(pattern=r"(?P<well>[A-H]\d\d)", track=True, workers=1)
    report = predict_files(predictor, [tmp_path], tmp_path / "out", options).report
    page, trouble = browser.new_page(viewport={"width": request.param, "height": 768}), []
    page.on("console", lambda message: trouble.append(message.text))
    page.on("pageerror", trouble.append)
    page.on("request", lambda sent: sent.url.startswith(("data:", report.as_uri())) or trouble.append(sent.url))
    page.goto(report.as_uri())
    yield page
    page.close()
    assert trouble == []


def test_the_page_fits_with_the_answers_first_the_curves_folded_and_names_as_text(page):
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert page.title() == "Segmentation report · rulesight"
    text = page.inner_text("body")
    order = "Objects", "Results by well", "Tracks and growth", "Outlines", "Rule fit is not accuracy", "Learning curves"
    assert sorted(order, key=text.index) == list(order)
    assert all(each in text for each in (NAME, "Diameter below 4 µm"))
    assert not page.locator("#curves img").first.is_visible()
    page.click("#curves summary")
    assert page.locator("#curves img").first.is_visible()
    assert page.evaluate("[...document.images].every(image => image.naturalWidth)")


def test_a_picture_zooms_with_a_true_scale_bar_and_shows_the_row_of_an_object(page):
    field = page.locator(".field").first
    picture, bar, square = field.locator("svg"), field.locator(".scale"), field.locator("g path").first
    widths = []
    for button in ".full", ".in", ".out", ".out", ".out", ".out", ".full":
        field.locator(button).click()
        widths.append(picture.bounding_box()["width"])
        length, unit = bar.inner_text().split()
        assert (bar.bounding_box()["width"] / widths[-1], unit) == (pytest.approx(float(length) / 1000, 0.01), "µm")
    assert widths[:3] == [2000, 4000, 2000]
    assert widths[-2] == pytest.approx(field.bounding_box()["width"], abs=1)

    square.click()
    row = dict(zip(*(field.locator(tag).all_inner_texts() for tag in ("dt", "dd")), strict=True))
    assert (row["area_um2"], row["x_um"], "area_px" in row) == ("64", "514", False)

    outlined = field.locator(".viewport").screenshot()
    field.get_by_label("Outlines", exact=True).uncheck()
    assert square.evaluate("path => getComputedStyle(path).opacity") == "0"
    assert field.locator(".viewport").screenshot() != outlined


def test_a_crowded_noisy_field_adds_a_bounded_size(predictor, tmp_path):
    pixels = np.random.default_rng(0).integers(20, 50, (2600, 2600), np.uint8)
    pixels[::20, ::20] = 60
    tifffile.imwrite(tmp_path / "crowd.tif", pixels)
    pixels[::20, ::20] = 30
    tifffile.imwrite(tmp_path / "noise.tif", pixels)
    report = predict_files(predictor, [tmp_path], tmp_path / "out", PredictOptions(workers=1)).report
    assert report.stat().st_size < 5e6
    assert 1000 < report.read_text().count("<path d=") <= 2500
