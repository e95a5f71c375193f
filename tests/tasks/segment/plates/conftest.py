import csv

import pytest

from rulesight.io.exchange.tables import write_table
from rulesight.tasks.segment.answer import Results
from rulesight.tasks.segment.plates.experiment import Experiment, Place
from rulesight.tasks.segment.plates.plate_map import read_plate_map


@pytest.fixture
def experiment(tmp_path):
    """Answer for images given as plate, well, the objects' ratios or None for a failure, and perhaps a time point."""

    def run(images, plate_map=None, controls=(), rounds=None):
        (path := tmp_path / "map.csv").write_text(plate_map or "", "utf-8")
        ids = [f"{'-0'[number % 2]}{number}" for number in range(len(images))]  # text that looks like numbers
        places = [
            Place(name, *image[:2], rounds and rounds[at])
            for at, (name, image) in enumerate(zip(ids, images, strict=True))
        ]
        made = Experiment(places, plate_map and read_plate_map(path), controls)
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
        return made.answer(Results(tmp_path, tmp_path))

    return run


@pytest.fixture
def table(tmp_path):
    """Give the cells of some columns of a written table, row by row."""

    def read(name, columns):
        rows = csv.DictReader((tmp_path / f"{name}.csv").read_text("utf-8").splitlines())
        return [[row[column] for column in columns.split()] for row in rows]

    return read
