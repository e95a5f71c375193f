import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import jinja2
import numpy as np
import pytest

from rulesight.tasks.segment import batch as results
from rulesight.tasks.segment.report import plate_view

NAME = "</script><img src=x>"
PROBE = """<script>
const all = selector => [...document.querySelectorAll(selector)], choice = all("select")[0], seen = {};
for (const name of ["objects_per_image", "plate map: drug"]) {
  choice.value = name;
  choice.onchange();
  seen[name] = all("td[title]").map(cell => [cell.textContent, cell.title, cell.className, cell.style.background,
                                             cell.style.color]);
}
document.body.textContent = JSON.stringify({...seen, images: all("img").length, text: document.body.innerText,
  dots: all("#conditions circle").length, x: all("#doses circle").map(dot => dot.cx.baseVal.value)});
</script>"""


def luminance(colour):
    values = np.array(re.findall(r"\d+", colour), float) / 255
    return np.where(values <= 0.04045, values / 12.92, ((values + 0.055) / 1.055) ** 2.4) @ [0.2126, 0.7152, 0.0722]


def test_a_browser_draws_legible_plates_and_doses_with_names_as_text(experiment, tmp_path):
    if (browser := shutil.which("chromium")) is None:
        pytest.skip("chromium is not installed")
    names = [f"{row}{column}" for row in "ABCD" for column in range(1, 7)]
    images = [("p2", well, [1] * count) for count, well in enumerate(names)]
    images += [("p10", "A1", [1] * 5), ("p10", "A1", None), ("p10", "A2", None), ("p10", "slide", [1])]
    doses = dict(zip(names[1:], [0, 1, 10, 100], strict=False))
    plate_map = "well,drug,dose\n" + "".join(f"{well},{NAME},{doses.get(well, '')}\n" for well in [*names, "slide"])
    answer = experiment(images, plate_map)
    loader = jinja2.FileSystemLoader(Path(results.__file__).with_name("templates"))
    template = jinja2.Environment(loader=loader, autoescape=True).get_template(answer.template)
    (page := tmp_path / "page.html").write_text("\ufeff" + template.render(answer=answer.shown()) + PROBE, "utf-8")
    flags = "--headless --disable-gpu --no-first-run --disable-background-networking --disable-component-update"
    flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [browser, *flags.split(), f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom", page.as_uri()]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", check=True, timeout=120).stdout
    seen = json.loads(html.unescape(re.search(r"<body>(.*)</body>", dom, re.S)[1]))

    *cells, partly, lost = seen["objects_per_image"]
    assert [cell[0] for cell in cells] == list(map(str, range(24)))
    back, text = np.array([list(map(luminance, cell[3:])) for cell in cells]).T
    assert (np.diff(back) < 0).all()
    assert ((np.maximum(back, text) + 0.05) / (np.minimum(back, text) + 0.05)).min() >= 4.5
    assert (partly[0], partly[2], partly[3]) == ("5", "lost", cells[5][3])
    assert (lost[0], lost[2]) == ("\N{MULTIPLICATION SIGN}", "lost")
    assert (seen["plate map: drug"][0][0], seen["images"]) == (NAME, 0)
    assert "Not on a standard plate: slide" in seen["text"]
    assert seen["dots"] == 25  # an empty well and a failed one have no ratio
    zero, one, ten, hundred = seen["x"]
    assert zero < one
    assert ten - one == pytest.approx(hundred - ten)


def test_a_large_screen_is_cut_to_whole_plates_and_the_columns_that_matter(experiment, monkeypatch):
    monkeypatch.setattr(plate_view, "MOST_WELLS", 5)
    monkeypatch.setattr(plate_view, "MOST_NUMBERS", 20)
    view = experiment([(plate, well, [1], t) for plate in "pqr" for well in ("A1", "A2") for t in (0, 1)]).shown()[
        "view"
    ]
    assert ([plate["name"] for plate in view["plates"]], view["times"]) == (["p", "q"], [1])
    assert sum(np.size(values) for _, values in view["columns"]) == 20
    assert view["first"] in dict(view["columns"])
    assert view["left_out"][0] == "4 of 6 wells"
