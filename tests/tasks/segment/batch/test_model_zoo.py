from pathlib import Path

import bioimageio.core
import numpy as np
import pytest

import rulesight
from rulesight.tasks.segment.learn.networks.run_model import Model
from rulesight.tasks.segment.settings import SegmentConfig
from rulesight.training import Engine

STORED = Path(__file__).parents[3] / "product/stored"


def untrained(out, **settings):
    config = SegmentConfig(images="none", out=out, diameter=(6, 10), objects="tiled", walls="dark", **settings)
    with Engine(config := config.completed()) as engine:
        engine.start(config, "")
        engine.save_model(Model(config).stored())
    return out


@pytest.mark.parametrize("kind", ["format-1", "format-3", "rgb", "stacks"])
def test_an_export_passes_the_tests_of_the_model_zoo(kind, cli, tmp_path):
    if kind == "stacks":
        run = untrained(tmp_path / "run", evidence="network", ndim=3, pixel_um=1, z_step_um=2, network={"widths": [4]})
    else:
        run = STORED / ("format-4/segment.model" if kind == "rgb" else f"{kind}/segment/run")
    cli("segment", "export", run, "--out", tmp_path / "model.zip", *["--rgb"] * (kind == "rgb"))
    summary = bioimageio.core.test_model(tmp_path / "model.zip")
    assert summary.status == "passed", summary.format()


@pytest.mark.parametrize(("objects", "zoom"), [("bright", 1), ("dark", 3)])
def test_the_exported_network_finds_objects_at_the_images_own_scale(objects, zoom, discs, cli, tmp_path):
    image, labels = (np.kron(each, np.ones((zoom, zoom), int))[:-5, :-11] for each in discs(16))
    image = image if objects == "bright" else 1200 - image
    rulesight.train(image, diameter=(14 * zoom, 26 * zoom), objects=objects, steps=1).save(tmp_path / "model")
    cli("segment", "export", tmp_path / "model", "--out", tmp_path / "model.zip")
    sample = bioimageio.core.predict(model=tmp_path / "model.zip", inputs=image[None, None].astype(np.float32))
    found = np.asarray(sample.members["maps"].data)[0, 0] > 0.5
    assert (found & (labels > 0)).sum() / (found | (labels > 0)).sum() > 0.8


def test_what_cannot_be_exported_is_refused_and_no_file_is_lost(cli, tmp_path):
    export, grey = ("segment", "export", "--out", tmp_path / "model.zip"), STORED / "format-1/segment/run"
    assert "in place of a network" in cli(*export, untrained(tmp_path / "run", evidence="filters"), code=2)
    assert "not of 'segment'" in cli(*export, STORED / "format-1/locate/run", code=2)
    assert "Leave out --rgb" in cli(*export, grey, "--rgb", code=2)
    assert "ends in .zip" in cli("segment", "export", grey, "--out", tmp_path / "model", code=2)
    (tmp_path / "model.zip").write_text("mine")
    assert "--overwrite" in cli(*export, grey, code=2)
    assert (tmp_path / "model.zip").read_text() == "mine"
