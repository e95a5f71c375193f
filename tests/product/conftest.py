import os
import shutil

import numpy as np
import pytest
from PIL import Image
from skimage.data import coins

import rulesight
from rulesight.tasks.enhance import demo as enhance
from rulesight.tasks.fewshot import demo as fewshot
from rulesight.tasks.forecast import demo as forecast
from rulesight.tasks.locate import demo as locate

# Every task, and each of its other methods that has learners of its own.
CASES = "segment", "ready", "fewshot", "seggpt", "enhance", "gan", "locate", "forecast", "raster"


@pytest.fixture(params=CASES)
def case(request):
    return request.param


@pytest.fixture(scope="session")
def configs(tmp_path_factory, tiny, write_store):
    """Give each case the settings of a training that takes about a second, on generated data."""
    root, shared = tmp_path_factory.mktemp("cases"), {"steps": 4, "tensorboard": False, "device": "cpu"}
    (root / "discs").mkdir()
    Image.fromarray(coins()).save(root / "coins.png")  # objects enough for some to be held out
    rng, (y, x) = np.random.default_rng(0), np.indices((72, 72)) % 36 - 18
    for number in range(3):
        image = 30 + 150 * (np.hypot(y, x) < 9 + number) + rng.normal(0, 3, y.shape)
        Image.fromarray(image.astype(np.uint8)).save(root / "discs" / f"{number}.png")
    segment = {"network": {"scenes": 8, "widths": (8, 8)}, "policy": {"scenes": 8, "width": 8}}
    seggpt = {"chooser": tiny("dinov2"), "validation_samples": 4}
    dusk = {"backbone": tiny("resnet"), "head": {"width": 8}, "images": 4, "reinforce": {"max_passes": 2}} | shared
    gan = {"enhancer": "gan", "policy": "count", "gan": {"width": 2, "crop": 64, "batch": 2}}
    raster = {"model": "resnet18_gru", "history": 2, "future": 5, "raster": {"size": 32, "hidden": 8, "batch": 4}}
    configs = {
        "segment": rulesight.SegmentConfig(images=root / "discs", diameter=(16, 28), out=root, **segment, **shared),
        "ready": rulesight.SegmentConfig(
            images=root / "coins.png", diameter=(35, 70), objects="bright", out=root, **shared
        ),
        "fewshot": fewshot.demo_config(root / "views", 56, backbone=tiny("dinov2"), **shared),
        "seggpt": fewshot.demo_config(
            root / "tiles", 24, model="seggpt", backbone=tiny("seggpt"), seggpt=seggpt, **shared
        ),
        "enhance": enhance.demo_config(root / "hills", (32, 48), **dusk),
        "gan": enhance.demo_config(root / "hills", (32, 48), **gan, **dusk),
        "locate": locate.demo_config(root / "shapes", 10, backbone=tiny("dinov2"), q={"head_start": 8}, **shared),
        "forecast": forecast.demo_config(root / "walkers", 20, tracks={"width": 16}, **shared),
        "raster": rulesight.ForecastConfig(
            data=[write_store(root / "cars.zarr")], out=root, backbone=tiny("resnet"), **raster, **shared
        ),
    }
    return {name: config.replace(out=root / "runs" / name) for name, config in configs.items()}


@pytest.fixture(scope="session")
def config_files(configs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("configs")
    for name, config in configs.items():
        (folder / f"{config.task}.{name}.toml").write_text(config.to_toml())
    return folder


@pytest.fixture
def train(case, configs, config_files, cli, tmp_path):
    """Train the case from the command line, into `tmp_path`/run."""

    def run(*flags, **expected):
        task = configs[case].task
        config = config_files / f"{task}.{case}.toml"
        return cli(task, "train", "--config", config, "--out", tmp_path / "run", *flags, **expected)

    return run


@pytest.fixture
def predict(case, configs, cli, tmp_path):
    """Apply a run to the case's training inputs."""

    def run(folder, *flags, **expected):
        config = configs[case]
        inputs = next(getattr(config, key) for key in ("images", "data", "dark") if key_holds_paths(config, key))
        inputs = [inputs] if isinstance(inputs, os.PathLike) else inputs
        return cli(
            config.task, "predict", folder, *inputs, "--out", tmp_path / "out", "--overwrite", *flags, **expected
        )

    def key_holds_paths(config, key):
        return isinstance(getattr(config, key, None), os.PathLike | tuple)

    return run


@pytest.fixture
def finished(case, configs, tmp_path):
    """Give a copy of the case's unbroken run, at `tmp_path`/run."""
    if not configs[case].out.exists():
        rulesight.train(configs[case])
    return shutil.copytree(configs[case].out, tmp_path / "run")
