import csv

import pytest

from rulesight.io.exchange.tables import write_table
from rulesight.tasks.segment.plates.experiment import Experiment
from rulesight.tasks.segment.settings import Questions


@pytest.fixture
def experiment(tmp_path):
    """Answer for images given as plate, well, the objects' ratios or None for a failure, and perhaps a time point."""

    def run(images, plate_map=None, controls=None):
        (path := tmp_path / "map.csv").write_text(plate_map or "", "utf-8")
        asked = Questions(plate_map=path if plate_map else None, controls=controls)
        ids = [f"{'-0'[number % 2]}{number}" for number in range(len(images))]  # text that looks like numbers
        made = Experiment(asked, [(name, *image[:2]) for name, image in zip(ids, images, strict=True)])
        columns = "image t label x_px diameter_px diameter_um flags c1_ratio n_spots positive"
        with (
            write_table(tmp_path / "objects.csv", columns.split()) as objects,
            write_table(tmp_path / "images.csv", ["image", "t", "n_objects", "pixel_x_um", "status"]) as fields,
        ):
            for name, (_, _, ratios, *t) in zip(ids, images, strict=True):
                known = {"image": name, "t": sum(t)}
                fields.add(known | ({"status": "failed"} if ratios is None else {"n_objects": len(ratios)}))
                for ratio in ratios or ():
                    flags = "border;large" * (ratio > 50)
                    values = {"diameter_px": ratio, "c1_ratio": ratio, "n_spots": ratio, "positive": int(ratio > 2)}
                    objects.add(known | values | {"label": 1, "x_px": 5, "flags": flags})
        return made.answer(*(tmp_path / f"{name}.csv" for name in ("objects", "images", "wells")))

    return run


@pytest.fixture
def table(tmp_path):
    """Give the cells of some columns of a written table, row by row."""

    def read(name, columns):
        rows = csv.DictReader((tmp_path / f"{name}.csv").read_text("utf-8").splitlines())
        return [[row[column] for column in columns.split()] for row in rows]

    return read
