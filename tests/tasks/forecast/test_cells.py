"""The manual's way from a time-lapse to forecasts."""

import csv
import re
import shlex
from pathlib import Path

import numpy as np
import tifffile

MANUAL = Path(__file__).parents[3] / "docs/forecast.md"
FRAMES, CELLS, CENTRE, TURN = 24, 9, 56 + 56j, 0.12


def write_eddy(path, seed):
    """Bright cells drift round the centre in two rings. Give their places (CELLS, FRAMES + 6), as x + iy."""
    rng, (y, x) = np.random.default_rng(seed), np.indices((112, 112))
    starts = np.r_[20 * np.exp(2j * np.pi * np.arange(3) / 3), 42 * np.exp(2j * np.pi * np.arange(6) / 6)]
    places = CENTRE + starts[:, None] * np.exp(1j * (rng.uniform(0, 6) + TURN * np.arange(FRAMES + 6)))
    places += rng.normal(0, 0.2, (*places.shape, 2)) @ (1, 1j)
    distances = abs(places[:, :FRAMES, None, None] - (x + 1j * y)).min(0)
    movie = 30 + 150 * (6.5 - distances).clip(0, 1) + rng.normal(0, 3, distances.shape)
    path.parent.mkdir(exist_ok=True)
    tifffile.imwrite(path, movie.astype(np.uint8), imagej=True, metadata={"axes": "TYX"})
    return places


def test_the_manuals_commands_forecast_the_cells_of_a_time_lapse(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    places = write_eddy(tmp_path / "movies/eddy.tif", 0)
    section = MANUAL.read_text(encoding="utf-8").split("## Cells in a time-lapse")[1]
    for line in re.search(r"```text\n(.*?)```", section, re.DOTALL)[1].splitlines():
        words = shlex.split(line, comments=True)[1:]
        cli(*words, *["--steps", 300] * ("train" in words))

    rows = csv.DictReader(Path("futures/forecasts.csv").read_text().splitlines())
    ends = [float(row["x"]) + 1j * float(row["y"]) for row in rows if (row["mode"], row["step"]) == ("0", "6")]
    assert len(ends) == CELLS
    # Going straight on misses by 6 pixels in the inner ring, and by 12 in the outer.
    assert abs(np.array(ends)[:, None] - places[:, -1]).min(1).mean() < 2
    assert Path("futures/report.html").exists()
