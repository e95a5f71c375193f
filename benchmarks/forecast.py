"""Accuracy of `forecast` on ETH/UCY and on the Level 5 test scene, and the speed and memory of reading stores."""

import json
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
from harness import DATA, WORK, cost_text, header, print_tables, row, train_once

import rulesight
from rulesight.tasks.forecast.config import EvaluateOptions
from rulesight.tasks.forecast.level5.loader import Samples
from rulesight.tasks.forecast.level5.raster import Rasteriser
from rulesight.tasks.forecast.level5.roads import read_roads
from rulesight.tasks.forecast.level5.store import Scene, Store
from rulesight.tasks.forecast.scoring import Comparison
from rulesight.tasks.forecast.tables.predictor import TablePredictor

PEOPLE, LEVEL5 = DATA / "eth_ucy", DATA / "l5"
SCENE, MAP = LEVEL5 / "single_scene.zarr", LEVEL5 / "golden" / "synthetic_map.pb"
SETTINGS = {"large512": (512, 0.2, 20), "small224": (224, 0.5, 10)}
TWO_CORES = "--raster.size 128 --raster.pixel 0.8 --history 10 --raster.batch 16"


def people() -> None:
    def pairs(values: np.ndarray) -> list[str]:
        return [f"{first:.3f} / {second:.3f}" for first, second in values.reshape(-1, 2)]

    def scores(predictor: TablePredictor, names: list[str]) -> dict[str, dict[str, float]]:
        comparison = Comparison(predictor.baselines)
        for name in names:
            for cases in predictor.cases(PEOPLE / name, EvaluateOptions(), print):
                comparison.add(cases)
        return comparison.means()

    columns = {
        "Best of 20": ("model", "ade_best", "fde_best"),
        "Fan of 20": ("fan", "ade_best", "fde_best"),
        "Precedents, best of 20": ("precedents", "ade_best", "fde_best"),
        "Most confident": ("model", "ade_top", "fde_top"),
        "Precedents, first": ("precedents", "ade_top", "fde_top"),
        "Tuned guess": ("tuned_guess", "ade_top", "fde_top"),
        "Constant velocity": ("constant_velocity", "ade_top", "fde_top"),
        "Best of 20, shown no precedents": ("unprecedented", "ade_best", "fde_best"),
        "Most confident, shown no precedents": ("unprecedented", "ade_top", "fde_top"),
        "Top confidence / how often that mode is best": ("model", "top_confidence", "top_is_best"),
    }
    header("Fold", *columns, "Training")
    results = []
    for fold, files in json.loads((PEOPLE / "splits.json").read_text())["folds"].items():
        run = WORK / f"forecast-{fold}"
        cost = train_once(run, "forecast", "train", *(PEOPLE / name for name in files["train_and_val"]))
        means = scores(predictor := rulesight.load(run), files["test"])
        # Published methods see only the eight frames of a window.
        predictor.config = predictor.config.replace(tracks=predictor.config.tracks.replace(precedents=0))
        means["unprecedented"] = scores(predictor, files["test"])["model"]
        results.append([means[name][key] for name, *keys in columns.values() for key in keys])
        row(fold, *pairs(np.array(results[-1])), cost_text(cost))
    row("**Mean**", *pairs(np.mean(results, 0)), "")


def raster_models() -> None:
    def cells(scores: dict[str, float]) -> tuple[str, str]:
        return f"{scores['nll']:,.1f}", f"{scores['ade_best']:.2f} / {scores['fde_best']:.2f}"

    choice = "NLL of the choosing tracks, at the start and after each epoch"
    header("Held-out tracks", "Samples", "NLL", "ADE / FDE, best mode", choice, "Training")
    for model in "baseline", "resnet18_gru":
        run = WORK / f"forecast-{model}"
        cost = train_once(run, "forecast", "train", SCENE, "--map", MAP, "--model", model, *TWO_CORES.split())
        scores, predictor = json.loads((run / "validation.json").read_text()), rulesight.load(run)
        history = ", ".join(f"{value:,.1f}" for _, value in predictor.folder.read_curves()["raster"]["val/nll"])
        row(f"`{model}`", scores["samples"], *cells(scores["model"]), history, cost_text(cost))
    for name, title in predictor.baselines.titles.items():
        if name in scores:
            row(title, scores["samples"], *cells(scores[name]), "", "")


def rasters() -> None:
    """The time covers reading the scene, finding its samples and their targets, and drawing each once."""
    recorded = json.loads((LEVEL5 / "golden" / "golden.json").read_text())["speed"]
    header(
        "Raster",
        "Samples per CPU second",
        "l5kit's recorded best",
        "Ratio",
        "Values unlike l5kit's",
        "Largest difference",
    )
    for name, setting in SETTINGS.items():
        rasteriser, golden = Rasteriser(*setting, read_roads(MAP)), np.load(LEVEL5 / "golden" / f"{name}_synthmap.npz")
        began, scene = time.process_time(), Scene(Store(SCENE), 0)
        scene.in_agent_frame(scene.valid_rows, np.arange(-setting[2], 51))
        for each in scene.valid_rows:
            rasteriser.draw(scene, each)
        rate, theirs = len(scene.valid_rows) / (time.process_time() - began), max(recorded[f"{name}_synthmap"])
        errors = abs(
            np.stack([rasteriser.draw(scene, each) for each in golden["agent_row"]]).astype(np.int16) - golden["image"]
        )
        row(
            f"{setting[0]} px",
            f"{rate:.0f}",
            theirs,
            f"{rate / theirs:.1f}",
            f"{np.mean(errors > 0):.4%}",
            f"{errors.max()} of 255",
        )


def repeated(store: Store, copies: int, folder: Path) -> Store:
    arrays = {
        "scenes": store.scenes,
        "frames": store.frames,
        "agents": store.agents,
        "traffic_light_faces": store.faces,
    }
    shifts = {
        f"{name.replace('frames', 'frame').replace('agents', 'agent')}_index_interval": len(arrays[name])
        for name in arrays
    }

    def moved(array, copy: int) -> np.ndarray:
        records = array.read(0, len(array))
        for field in shifts.keys() & records.dtype.names:
            records[field] += copy * shifts[field]
        return records

    for name, array in arrays.items():
        array.write_like(folder / name, (moved(array, copy) for copy in range(copies)))
    return Store(folder)


def memory() -> None:
    header("Scenes", "Samples", "Peak MB to find them all and read 200")
    for copies in 10, 100:
        with tempfile.TemporaryDirectory() as folder:
            store = repeated(Store(SCENE), copies, Path(folder))
            tracemalloc.start()
            samples = Samples(
                [(store, index) for index in range(copies)], lambda scene: scene.valid_rows, lambda *_: None
            )
            for number in np.random.default_rng(0).integers(len(samples), size=200):
                samples[number]
            row(copies, f"{len(samples):,}", f"{tracemalloc.get_traced_memory()[1] / 1e6:.1f}")
            tracemalloc.stop()


if __name__ == "__main__":
    print_tables(__doc__, people, raster_models, rasters, memory)
