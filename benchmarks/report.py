"""What the report costs: its time beside that of the batch, its size, and the time until Chromium shows it."""

import shutil
import statistics
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from unittest import mock

import classical
import numpy as np
from harness import DATA, header, print_tables, row
from PIL import Image
from playwright.sync_api import sync_playwright

from rulesight.cli.main import main
from rulesight.tasks.segment.batch import run
from rulesight.tasks.segment.batch.finished import Finished

FIELDS = DATA / "nuclei_u2os" / "val"
FIND = "--diameter", 15, 45, "--objects", "bright"
_SHOWN = "() => document.querySelector('#caption strong') && document.querySelector('.plot svg') && performance.now()"


def multiply(batch: Finished, times: int) -> None:
    """Let each finished image stand for several, under other names, to spare measuring them all."""
    for table in batch.results.objects, batch.results.images:
        head, *lines = table.read_text().splitlines(keepends=True)
        table.write_text(head + "".join(f"{copy:03}_{line}" for copy in range(times) for line in lines))
    batch.fields[:] = [
        replace(field, entry=replace(field.entry, source=replace(field.entry.source, id=f"{copy:03}_{field.name}")))
        for copy in range(times)
        for field in batch.fields
    ]


def segment(out: Path, *words: object, times: int = 1) -> tuple[float, float]:
    """Give the CPU seconds of the report, with its imports, and those of all else. One process does the work."""
    write, spent = run._report, []

    def timed(path, batch):
        if times > 1:
            multiply(batch, times)
        began = time.process_time()
        write(path, batch)
        spent.append(time.process_time() - began)

    shutil.rmtree(out, ignore_errors=True)
    began = time.process_time()
    with mock.patch.object(run, "_report", timed):
        assert main(["segment", *map(str, words), "--out", str(out), "--workers", "1", "--threads", "1"]) == 0
    return spent[0], time.process_time() - began - spent[0]


def copies(folder: Path, count: int, side: int | None = None) -> Path:
    """Repeat the fields and their labels, or cut squares from them."""
    for kind in "images", "labels":
        (folder / kind).mkdir(parents=True)
        paths, rng = sorted((FIELDS / kind).iterdir()), np.random.default_rng(0)
        fields = [np.array(Image.open(path)) for path in paths]
        for number in range(count):
            pixels, target = fields[number % len(fields)], folder / kind / f"{number:05}.png"
            if side is None:
                shutil.copy(paths[number % len(paths)], target)
                continue
            top, left = (rng.integers(length - side) for length in pixels.shape[:2])
            Image.fromarray(pixels[top : top + side, left : left + side]).save(target, compress_level=1)
    return folder


def megabytes(out: Path) -> list[str]:
    beside = sum(path.stat().st_size for path in out.glob("report_files/*"))
    return [f"{size / 1e6:.1f}" for size in ((out / "report.html").stat().st_size, beside)]


def writing() -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch, paths = Path(name), sorted((FIELDS / "images").iterdir())
        out, many = scratch / "out", copies(scratch / "many", 100)
        jobs = {
            "`find`, one field": ("find", paths[0], *FIND),
            "`find`, 100 fields": ("find", many / "images", *FIND),
            "`measure`, 100 fields": ("measure", many / "images", many / "labels"),
        }
        results = {job: (*segment(out, *words), *megabytes(out)) for job, words in jobs.items()}
        classical.segment_files(paths[:1], (15, 45), scratch)  # for its imports
        began = time.process_time()
        classical.segment_files(paths, (15, 45), scratch)
        field = (time.process_time() - began) / len(paths)
    header("Batch", "The report, s", "In fields", "All else, s", "Added", "Page, MB", "Beside it, MB")
    for job, (report, rest, *sizes) in results.items():
        row(job, f"{report:.2f}", f"{report / field:.1f}", f"{rest:.1f}", f"{report / rest:.0%}", *sizes)


def opening() -> None:
    """Small images are the hardest for the browser, as the page then holds the most pictures."""
    with tempfile.TemporaryDirectory() as name, sync_playwright() as playwright:
        many, out = copies(Path(name) / "many", 250, 64), Path(name) / "out"
        report, _ = segment(out, "measure", many / "images", many / "labels", times=40)
        browser, seconds = playwright.chromium.launch(executable_path=shutil.which("chromium")), []
        for _ in range(3):
            page = browser.new_page()
            (tools := page.context.new_cdp_session(page)).send("Performance.enable", {"timeDomain": "threadTicks"})
            page.goto((out / "report.html").as_uri(), timeout=0)
            elapsed = page.wait_for_function(_SHOWN, timeout=0).json_value() / 1000
            metrics = {each["name"]: each["value"] for each in tools.send("Performance.getMetrics")["metrics"]}
            seconds.append((elapsed, metrics["ProcessTime"]))
            page.close()
        header("Batch", "The report, s", "Page, MB", "Beside it, MB", "Shown after, s", "Its CPU, s")
        shown = (f"{statistics.median(each):.1f}" for each in zip(*seconds, strict=True))
        row("10,000 images of 64 x 64", f"{report:.0f}", *megabytes(out), *shown)


if __name__ == "__main__":
    print_tables(__doc__, writing, opening)
