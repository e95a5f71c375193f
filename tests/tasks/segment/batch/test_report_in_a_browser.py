"""What a user does in the report, done in Chromium at a laptop's and a phone's width."""

import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
import tifffile
from playwright.sync_api import expect, sync_playwright

from rulesight.tasks.segment.batch.run import predict_files
from rulesight.tasks.segment.measure import measure_files
from rulesight.tasks.segment.report import page as report_page
from rulesight.tasks.segment.report import plate_view
from rulesight.tasks.segment.settings import MeasureSettings, PredictOptions
from rulesight.tasks.segment.tracks import lineage

NAME = "=<img src=x onerror=document.title=1> <!--<script> $a_{ Kø 细胞"
LAPTOP, PHONE = 1366, 375
PATIENCE = 120_000  # milliseconds; only a failure or a very busy machine uses them up
IN_MICROMETRES = {"imagej": True, "resolution": (2, 2)}


@pytest.fixture(scope="module")
def browser():
    if (program := shutil.which("chromium")) is None:
        pytest.skip("chromium is not installed")
    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, timeout=PATIENCE)


@pytest.fixture
def visit(browser):
    """Open a report without a network. No script may fail, and nothing may be asked for outside its folder."""
    context, trouble = browser.new_context(offline=True), []
    context.set_default_timeout(PATIENCE)

    def visit(report, width=LAPTOP):
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 800})
        page.on("pageerror", lambda error: trouble.append(error.stack))
        page.on("request", lambda sent: sent.url.startswith(("data:", report.parent.as_uri())) or trouble.append(sent))
        page.goto(report.as_uri())
        expect(page.locator("#caption strong")).to_be_visible()
        return settled(page)

    yield visit
    context.close()
    assert trouble == []


def squares(*placed, shape=(64, 96), side=10):
    """Take the row, column and value of each."""
    pixels = np.zeros(shape, np.uint16)
    for row, column, value in placed:
        pixels[row : row + side, column : column + side] = value
    return pixels


def save(path, pixels, axes="YX", **more):
    path.parent.mkdir(exist_ok=True, parents=True)
    tifffile.imwrite(path, np.asarray(pixels), metadata={"axes": axes, "unit": "um", **more}, **IN_MICROMETRES)


@pytest.fixture
def predict(predictor, tmp_path):
    def predict(**options):
        options = PredictOptions(workers=1, **options)
        return predict_files(predictor, [tmp_path / "in"], tmp_path / "out", options).report

    return predict


def settled(page):
    page.wait_for_function("!document.querySelector('[aria-busy=true]')")
    return page


def place(page, x, y, shape):
    """Give where a pixel of an image lies on the canvas, when all of it is shown."""
    box = settled(page).locator("#canvas").bounding_box()
    scale = min(box["width"] / shape[1], box["height"] / shape[0])
    return {"x": box["width"] / 2 + (x - shape[1] / 2) * scale, "y": box["height"] / 2 + (y - shape[0] / 2) * scale}


def colour(page, x, y, shape=(64, 96)):
    read = "(canvas, {x, y}) => [...canvas.getContext('2d').getImageData(x, y, 1, 1).data].slice(0, 3)"
    return page.locator("#canvas").evaluate(read, place(page, x, y, shape))


def outline(page, x, y):
    """Give the colour of the line at an object's left edge."""
    read = "(canvas, {x, y}) => [...canvas.getContext('2d').getImageData(x - 0.5, y, 2, 1).data]"
    return page.locator("#canvas").evaluate(read, place(page, x, y, (64, 96)))[4:7]


def choose(page, x, y, shape=(64, 96)):
    page.click("#canvas", position=place(page, x, y, shape))
    return chosen(page)


def chosen(page):
    cells = (settled(page).locator(f"#row {tag}").all_inner_texts() for tag in ("dt", "dd"))
    return dict(zip(*cells, strict=True))


def cells(page, table):
    return [row.split("\t") for row in page.locator(f"{table} tr:has(td)").all_inner_texts()]


def gallery(page, within):
    expect(page.locator(f"{within} .thumbnail").first).to_be_visible()
    return [float(each) for each in settled(page).locator(f"{within} .thumbnail").all_inner_texts()]


def test_every_image_is_listed_and_opened_by_its_row_or_its_warning(predict, visit, tmp_path):
    for number in range(12):
        save(tmp_path / f"in/field{number}.tif", squares(*[(20, 5 + 14 * at, 200) for at in range(1 + number % 5)]))
    save(tmp_path / f"in/{NAME}.tif", squares((30, 40, 52)))
    save(tmp_path / "in/empty.tif", squares())
    (tmp_path / "in/broken.tif").write_bytes(b"II*\0 cut")
    page = visit(predict())
    assert page.title() == "Segmentation report · rulesight"
    assert (len(cells(page, "#list")), cells(page, "#list")[0]) == (15, [NAME, "1", "0.51", "doubtful"])
    assert page.locator("#list .doubtful th").all_inner_texts() == [NAME, "broken"]
    assert page.inner_text("#caption strong") == NAME

    for _ in range(2):
        page.click("#list thead >> text=Objects")
    assert [row[:2] for row in cells(page, "#list")[:3]] == [["field4", "5"], ["field9", "5"], ["field3", "4"]]
    page.fill("#search", "FIELD1")
    assert [row[0] for row in cells(page, "#list")] == ["field1", "field11", "field10"]
    page.click("#list >> text=field11")
    row = choose(page, 24, 25)
    assert (row["label"], row["area_um2"], row["x_um"], "area_px" in row) == ("2", "25", "12", False)

    page.click("#warnings >> text=Show empty")
    expect(page.locator("dialog #caption")).to_contain_text("empty · 0 objects")


def test_a_mailed_page_stays_small_and_says_which_pictures_lie_beside_it(predict, visit, tmp_path, monkeypatch):
    monkeypatch.setattr(report_page, "MOST_EMBEDDED_BYTES", 150_000)
    for number in range(12):
        noise = np.random.default_rng(number).integers(20, 45, (200, 200), np.uint16)
        save(tmp_path / f"in/f{number:02}.tif", noise + squares((90, 90, 140 - 9 * number), shape=noise.shape))
    report = predict()
    (mailed := tmp_path / "mail/report.html").parent.mkdir()
    shutil.copy(report, mailed)
    assert mailed.stat().st_size < 150_000 + 90_000  # the scripts and the text
    for path, is_whole in (report, True), (mailed, False):
        page = visit(path)
        assert (page.inner_text("#caption strong"), choose(page, 95, 95, (200, 200))["label"]) == ("f11", "1")
        page.click("#list >> text=f03")
        assert ("Put the folder report_files" in settled(page).inner_text("#picture-note")) != is_whole
        assert bool(choose(page, 95, 95, (200, 200))) == is_whole


def test_each_slice_of_a_stack_shows_its_own_objects(predict, predictor, visit, tmp_path):
    predictor.set(ndim=3)
    save(tmp_path / "in/x.tif", [squares((10, 10, 200)), squares(), squares((40, 70, 100))], "ZYX", spacing=1)
    page = visit(predict())
    expect(page.locator("#caption")).to_contain_text("2 objects in the stack, 1 in this slice")
    assert (choose(page, 15, 15)["c1_mean"], choose(page, 75, 45)) == ("200", {})
    page.fill("#slice", "1")
    expect(page.locator("#caption")).to_contain_text("0 in this slice")
    page.press("#canvas", "PageUp")
    assert (choose(page, 75, 45)["c1_mean"], choose(page, 15, 15)) == ("100", {})


def test_a_large_image_zooms_to_its_pixels_with_a_true_scale_bar(predict, visit, tmp_path):
    save(tmp_path / "in/x.tif", squares((295, 1020, 200), shape=(600, 2050)))  # It lies across two tiles.
    page, count_lit = visit(predict()), "c => c.getContext('2d').getImageData(0, c.height / 2, c.width, 1).data"
    assert choose(page, 1025, 300, (600, 2050))["area_um2"] == "25"
    page.uncheck("[data-layer=labels]")
    for _ in range(5):
        page.click("#zoom-in")
    line = settled(page).locator("#canvas").evaluate(f"c => [...({count_lit})(c)]")
    length, unit = page.inner_text("#scale").split()
    micrometre = page.locator("#scale").bounding_box()["width"] / float(length)
    assert (np.count_nonzero(np.array(line[::4]) > 128) / micrometre, unit) == (pytest.approx(5, abs=0.1), "µm")


def test_channels_are_named_switched_and_stretched_under_rings_spots_and_classes(predict, visit, tmp_path):
    foci = squares((20, 20, 300), (20, 60, 100), side=20)
    foci[29:32, 29:32] = 900
    nuclei = squares((20, 20, 4000), (20, 60, 4000), side=20)
    save(tmp_path / "in/x.tif", [nuclei, foci], "CYX", Labels=["DAPI", "H2AX"])
    page = visit(predict(channel="DAPI", spots="H2AX", spot_diameter=3, ring=4, positive="c2_mean>200"))
    assert [each.strip() for each in page.locator(".channel label:first-child").all_inner_texts()] == [
        "c1 DAPI",
        "c2 H2AX",
    ]
    assert colour(page, 30.5, 30.5)[1] > colour(page, 36, 36)[1] + 50  # The focus stands out of its bright nucleus.
    assert (outline(page, 20, 36), outline(page, 60, 36)) == ([255, 70, 70], [0, 229, 255])  # the classes
    for kind in "rings", "spots":
        before = settled(page).locator("#canvas").evaluate("canvas => canvas.toDataURL()")
        page.uncheck(f"[data-layer={kind}]")
        assert settled(page).locator("#canvas").evaluate("canvas => canvas.toDataURL()") != before
    page.uncheck("text=c1 DAPI")
    assert colour(page, 70, 30) == pytest.approx([255 * 100 / 900] * 3, abs=3)
    page.get_by_label("White of c2 H2AX").fill("-2")
    assert colour(page, 70, 30) == pytest.approx([255 * 100 / 225] * 3, abs=5)


def test_the_spots_of_two_channels_have_histograms_that_lead_to_them(predict, visit, tmp_path):
    y, x = np.indices((64, 96))

    def foci(*placed):
        return sum(height * np.exp(-((y - row) ** 2 + (x - at) ** 2) / 3.2) for row, at, height in placed)

    nuclei = squares((10, 10, 900), (10, 54, 900), side=32)
    markers = foci((20, 20, 1000), (30, 30, 2000), (25, 70, 300)), foci((20, 20, 500), (55, 48, 700))
    light = np.random.default_rng(0).poisson(100 + np.array(markers))
    save(tmp_path / "in/x.tif", np.array([nuclei, *light], np.uint16), "CYX")
    page = visit(predict(channel="1", spots=("2", "3"), spot_diameter=3, keep="height>400"))
    for column, heights in ("c2_spot_height", [1000, 2000]), ("c3_spot_height", [500, 700]):
        page.select_option("#measurement", label=column)
        expect(page.locator("#object-plots")).to_contain_text(f"Dashed line: {column} > 400")
        page.click("text=Lowest")
        assert gallery(page, "#object-gallery") == pytest.approx(heights, rel=0.15)
    page.locator(".thumbnail").first.click()
    expect(page.locator("dialog #caption strong")).to_have_text("x")
    assert chosen(page)["n_colocalised"] == "1"


def test_a_dim_colour_image_keeps_its_channels_apart_and_a_bright_one_gets_dark_lines(predict, visit, tmp_path):
    (tmp_path / "in").mkdir()
    dim = np.dstack([squares((20, 20, 200)), squares((23, 23, 12), side=3), squares()]).astype(np.uint8)
    tifffile.imwrite(tmp_path / "in/dim.tif", dim)
    tifffile.imwrite(tmp_path / "in/light.tif", np.dstack([dim[..., 0], *[np.full((64, 96), 220, np.uint8)] * 2]))
    page = visit(predict(channel="1"))
    on_black = outline(page, 20, 25)
    page.uncheck("text=c1 red")
    page.check("text=c2 green")
    page.get_by_label("White of c2 green").fill("-4")
    assert [colour(page, x, 24.5)[1] for x in (24.5, 27.5)] == pytest.approx([245, 0], abs=10)
    page.click("#list >> text=light")
    assert outline(page, 20, 25) == pytest.approx(np.multiply(on_black, 0.65), abs=1)


def test_a_bar_an_end_and_a_threshold_lead_to_their_objects(predict, visit, tmp_path, rows):
    values = np.arange(60, 240, 3).reshape(10, 6)
    for number, own in enumerate(values):
        save(tmp_path / f"in/{number}.tif", squares(*[(20, 3 + 15 * at, value) for at, value in enumerate(own)]))
    page = visit(predict(positive="c1_mean>150"))
    page.click("text=Nearest to 150")
    assert gallery(page, "#object-gallery") == list(range(117, 187, 3))
    page.click("text=Highest")
    assert gallery(page, "#object-gallery")[:2] == [237, 234]
    bars = page.locator("[data-group]")
    assert sum(int(each.split()[0]) for each in bars.all_text_contents()) == len(rows(tmp_path / "out/objects.csv"))
    bars.first.focus()
    for key in "End", "ArrowLeft", "Enter":
        page.keyboard.press(key)
    assert gallery(page, "#object-gallery") == [231, 234]
    page.locator(".thumbnail").last.press("Enter")
    expect(page.locator("dialog #caption strong")).to_have_text("9")
    assert chosen(page)["c1_mean"] == "234"
    page.keyboard.press("Escape")
    with page.expect_download() as saving:
        page.locator("#object-plots >> text=Save as SVG").first.click()
    assert saving.value.path().read_bytes() == (tmp_path / "out/plots/histogram_c1_mean.svg").read_bytes()


@pytest.fixture(scope="module")
def movie(tmp_path_factory):
    """One cell moves right, and divides after frame 3. Another stays where it is."""
    folder = tmp_path_factory.mktemp("movie")
    frames = [squares((26, 10 + 3 * t, 1), side=14) for t in range(4)]
    frames += [squares((21 - t, 22 + t, 1), (35 + t, 22 + t, 3)) for t in range(4)]
    labels = np.array(frames) + squares((26, 70, 2), side=14)
    save(folder / f"in/{NAME}.tif", np.uint16(200) * (labels > 0), "TYX")
    save(folder / f"labels/{NAME}.tif", labels, "TYX")
    return measure_files([folder / "in"], folder / "labels", folder / "out", MeasureSettings(track=True)).report


def test_a_time_lapse_has_frames_colours_by_track_and_a_lineage(movie, visit):
    page = visit(movie)
    assert "Objects, summed over frames\n20\n" in page.inner_text(".numbers")
    first = outline(page, 10, 30)
    assert len(set(first)) > 1  # It is no grey of the image.
    page.fill("#frame", "2")
    assert outline(page, 16, 30) == first != outline(page, 70, 30)
    mother = choose(page, 22, 32)["track"]
    expect(page.locator("#lineage h3")).to_have_text(f"Lineage of track {mother}")
    branches = [each.split(", ")[1] for each in page.locator("#lineage g title").all_text_contents()]
    assert branches == ["frames 4 to 7", "frames 0 to 3", "frames 4 to 7"]
    page.locator("#lineage g").first.press("Enter")
    expect(page.locator("#caption")).to_contain_text("t = 4")
    assert chosen(page)["parent_track"] == mother


def test_the_doubtful_links_are_shown_one_by_one_from_the_least_sure(movie, visit, tmp_path, monkeypatch, rows):
    monkeypatch.setattr(lineage, "DOUBTFUL", 1.1)  # so that every link is
    inputs = [movie.parents[1] / "in"], movie.parents[1] / "labels"
    page = visit(measure_files(*inputs, tmp_path, MeasureSettings(track=True)).report)
    links = [row for row in rows(tmp_path / "tracks.csv") if row["link_confidence"]]
    links.sort(key=lambda row: float(row["link_confidence"]))
    expect(page.locator("#doubt")).to_have_text("18 doubtful links")
    for button, at in ("#doubt-on", 0), ("#doubt-on", 1), ("#doubt-back", 0), ("#doubt-back", 17):
        page.click(button)
        assert (chosen(page)["track"], page.input_value("#frame")) == (links[at]["track"], links[at]["frame"])
        assert page.inner_text("#doubt").startswith(f"{at + 1} of 18: track {links[at]['track']}")


DOSES = [0, 1, 3, 10, 30, 100, 300, 1000]
DRUG = "a compound with a name far too long for the side of any plot </svg><b>"


@pytest.fixture(scope="module")
def plate(tmp_path_factory):
    """Three wells to a dose, on a curve with an EC50 of 20. Only one well has a third time point."""
    folder, layout = tmp_path_factory.mktemp("plate"), ["well,drug,dose,sample"]
    for row, (letter, sample) in enumerate(zip("ABCD", "1112", strict=True)):
        for column, dose in enumerate(DOSES if sample == "1" else DOSES[:1], 1):
            value, n_frames = 100 + 2 * row + round(800 * dose / (dose + 20)), 2 + (sample == "2")
            save(folder / f"in/{letter}{column}.tif", [squares((20, 20, value))] * n_frames, "TYX")
            save(folder / f"labels/{letter}{column}.tif", [squares((20, 20, 1))] * n_frames, "TYX")
            layout.append(f"{letter}{column},{DRUG},{dose} nM,{sample}")
    (folder / "in/D2.tif").write_bytes(b"II*\0 cut")
    (folder / "map.csv").write_text("\n".join([*layout, f"D2,{DRUG},0 nM,2"]))
    controls = "0 nM,1", "1000 nM,1"
    asked = {"pattern": r"(?P<well>[A-H]\d)", "plate_map": folder / "map.csv", "controls": controls}
    settings = MeasureSettings(**asked, track=True, track_distance=5, workers=1)
    return measure_files([folder / "in"], folder / "labels", folder / "out", settings).report


def luminance(css):
    values = np.array(css[4:-1].split(","), float) / 255
    return np.where(values <= 0.04045, values / 12.92, ((values + 0.055) / 1.055) ** 2.4) @ [0.2126, 0.7152, 0.0722]


def test_a_plate_opens_at_a_usual_time_and_its_wells_lead_to_their_images(plate, visit):
    page = visit(plate)
    page.select_option("#plate-column", "median_c1_mean")
    assert page.input_value("#plate-time") == "1"
    wells = page.locator(".well").evaluate_all("all => all.map(w => [w.innerText, w.style.background, w.style.color])")
    assert [text for text, *_ in wells[:4]] == ["100", "138", "204", "367"]
    back, text = np.array([list(map(luminance, each[1:])) for each in wells[: len(DOSES)]]).T
    assert (np.diff(back) < 0).all()
    assert ((np.maximum(back, text) + 0.05) / (np.minimum(back, text) + 0.05)).min() >= 4.5
    page.locator(".well").first.focus()
    for key in "ArrowDown", "ArrowRight", "Enter":
        page.keyboard.press(key)
    expect(page.locator("dialog #caption strong")).to_have_text("B2, t = 1")


def test_conditions_are_printed_plotted_in_full_and_lead_to_their_objects(plate, visit):
    page = visit(plate)
    page.select_option("#plate-column", "median_c1_mean")
    table = {name.removeprefix(DRUG): numbers[:3] for name, *numbers in cells(page, "#conditions")}
    assert [row[1:4] for row in cells(page, "#motility") if ", 10 nM" in row[0]] == [["3", "0", "\N{EN DASH}"]]
    assert table[", 10 nM, 1"] == ["369", "2", "3"]
    page.click("#conditions >> text=, 10 nM")
    assert gallery(page, "#well-gallery") == [367, 369, 371]
    words = "".join(ElementTree.parse(plate.parent / "plots/conditions_median_c1_mean_t1.svg").getroot().itertext())
    assert all(f"{DRUG},0nM,{sample}".replace(" ", "") in words.replace(" ", "") for sample in "12")
    (plot := page.locator("[aria-label*='median_c1_mean by dose']")).wait_for()
    dots = plot.locator("circle").evaluate_all("all => all.map(dot => dot.cx.baseVal.value)")
    zero, one, _, ten, _, hundred = dots[1:18:3]
    assert zero < one
    assert ten - one == pytest.approx(hundred - ten, abs=0.2)


def test_the_fitted_curve_runs_through_its_wells_and_its_numbers_are_those_of_the_tables(plate, visit, rows):
    page = visit(plate)
    page.select_option("#plate-column", "median_c1_mean")
    (fit,) = (row for row in cells(page, "#curve-table") if row[1])
    assert float(fit[1].removesuffix(" nM")) == pytest.approx(20, abs=0.3)
    (plot := page.locator("[aria-label*='median_c1_mean by dose']")).wait_for()
    lines = plot.locator("polyline").evaluate_all("all => all.map(line => [...line.points].map(at => [at.x, at.y]))")
    dots = plot.locator("circle").evaluate_all("all => all.map(dot => [dot.cx.baseVal.value, dot.cy.baseVal.value])")
    x, y = np.transpose(dots[4:24:3])  # the middle well of each dose above 0
    assert np.interp(x, *np.transpose(max(lines, key=len))) == pytest.approx(y, abs=1)
    (written,) = (
        row
        for row in rows(plate.parent / "comparisons.csv")
        if (row["t"], row["measurement"], row["dose"]) == ("1", "median_c1_mean", "10 nM")
    )
    (shown,) = (row for row in cells(page, "#conditions") if ", 10 nM" in row[0])
    assert (shown[4], float(shown[7])) == ("267", pytest.approx(float(written["p_adjusted"]), rel=0.05))


@pytest.mark.parametrize("name", ["plate", "movie"])
def test_on_a_phone_the_page_fits_and_no_text_shrinks_or_number_breaks(name, request, visit):
    page = visit(request.getfixturevalue(name), PHONE)
    expect(page.locator("#object-plots svg").first).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE
    assert page.locator("b, img[src=x]").count() == 0
    assert page.locator("nav").evaluate("nav => nav.scrollWidth <= nav.clientWidth")
    sizes = (
        "all => all.map(text => parseFloat(getComputedStyle(text).fontSize) * text.ownerSVGElement.getScreenCTM().a)"
    )
    assert min(page.locator("svg text").evaluate_all(sizes)) >= 11
    lines = "all => all.map(cell => (r => (r.selectNodeContents(cell), r.getClientRects().length))(new Range()))"
    assert max(page.locator("td.count, .numbers dd").evaluate_all(lines)) == 1


def test_a_large_screen_is_cut_to_whole_plates_and_says_so(predict, visit, tmp_path, monkeypatch):
    monkeypatch.setattr(plate_view, "MOST_WELLS", 5)
    monkeypatch.setattr(plate_view, "MOST_NUMBERS", 20)
    for name in "p_A1", "p_A2", "q_A1", "q_A2", "r_A1", "r_A2":
        save(tmp_path / f"in/{name}.tif", squares((20, 20, 200)))
    page = visit(predict(pattern=r"(?P<plate>[pqr])_(?P<well>A\d)"))
    expect(page.locator(".plate h3")).to_have_text(["Plate p", "Plate q"])
    assert "only 4 of 6 wells and 5 of" in page.inner_text("#experiment .notice")
    assert len(cells(page, "#list")) == 6
