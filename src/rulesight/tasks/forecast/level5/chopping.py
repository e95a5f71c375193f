"""Cutting every scene short, so that no forecast can have seen its truth."""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from rulesight.atomic import PARTIAL_PREFIX
from rulesight.errors import RunError
from rulesight.runs.writer import writing_to
from rulesight.tasks.batch import Outcome, counted
from rulesight.tasks.forecast.config import ChopOptions
from rulesight.tasks.forecast.level5.competition import write_truth
from rulesight.tasks.forecast.level5.store import Records, Scene, Store

_INTERVALS = "agent_index_interval", "traffic_light_faces_index_interval"


def chop(options: ChopOptions) -> Outcome:
    store, out = Store(options.store), options.out
    with writing_to(out):
        if out.is_file() or any(out.glob("*")):
            raise RunError(f"{out} is not empty. Choose another --out.")
        out.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=PARTIAL_PREFIX, dir=out) as name:
            count = _write_truth(store, Path(name), options)
            _write_store(store, Path(name) / "chopped.zarr", options.frames)
            for path in list(Path(name).iterdir()):
                path.rename(out / path.name)
    return Outcome(
        count,
        scores={"scenes": len(store), "agents": count},
        text=f"Chopped {counted(len(store), 'scene')}, with {counted(count, 'agent')} to score.\nResults: {out}",
    )


def _write_truth(store: Store, folder: Path, options: ChopOptions) -> int:
    masks = [np.zeros(0, bool)]
    with write_truth(folder / "truth.csv", options.future) as add:
        for scene in (Scene(store, index) for index in range(len(store))):
            rows, timestamp = scene.scored_rows(options.frames), int(scene.frames["timestamp"][options.frames - 1])
            keys = [(timestamp, track) for track in scene.agents["track_id"][rows].tolist()]
            add(keys, scene.follow(rows, np.arange(options.future) + 1)[0] - scene.centroids[rows, None])
            masks.append(np.isin(np.arange(scene.row_starts[options.frames]), rows))
    np.savez_compressed(folder / "mask.npz", mask := np.concatenate(masks))
    return int(mask.sum())


def _write_store(store: Store, folder: Path, length: int) -> None:
    def frames() -> Iterator[Records]:
        for index in range(len(store)):
            start = int(store.scenes.read(index, index + 1)["frame_index_interval"][0, 0])
            yield store.frames.read(start, start + length)

    def renumbered() -> Iterator[Records]:
        totals = dict.fromkeys(arrays, 0)
        for part in frames():
            for field in arrays:
                part[field] += totals[field] - part[field][0, 0]
                totals[field] = part[field][-1, 1]
            yield part

    arrays = {
        field: array for field, array in zip(_INTERVALS, (store.agents, store.faces), strict=True) if array is not None
    }
    scenes = store.scenes.read(0, len(store))
    scenes["frame_index_interval"] = length * (np.arange(len(store))[:, None] + (0, 1))
    store.scenes.write_like(folder / "scenes", [scenes])
    store.frames.write_like(folder / "frames", renumbered())
    for field, array in arrays.items():
        array.write_like(
            folder / array.folder.name, (array.read(part[field][0, 0], part[field][-1, 1]) for part in frames())
        )
    (folder / ".zgroup").write_text(json.dumps({"zarr_format": 2}))
    if (store.path / ".zattrs").exists():
        (folder / ".zattrs").write_bytes((store.path / ".zattrs").read_bytes())
