import json
from pathlib import Path
from typing import Any, ClassVar

import pytest

from rulesight.config import Settings, TrainConfig
from rulesight.errors import RunError
from rulesight.runs.writer import RunWriter


class Phase(Settings):
    steps: int = 1
    rate: float = 0.1


class ToyConfig(TrainConfig):
    task: ClassVar[str] = "toy"
    images: tuple[Path, ...] = (Path("images"),)
    phase: Phase = Phase()
    rules: tuple[Phase, ...] = (Phase(),)


def claim(out: Path, fingerprint: str = "data", **settings: Any) -> RunWriter:
    return RunWriter(ToyConfig(out=out, **settings), fingerprint)


def touch(folder: Path, *names: str) -> None:
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def listing(folder: Path) -> set[str]:
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*")} - {".lock"}


def test_a_second_run_is_refused_until_the_first_ends(tmp_path: Path) -> None:
    first = claim(tmp_path)
    for flag in ("resume", "overwrite"):
        with pytest.raises(RunError, match="Another training is using"):
            claim(tmp_path, **{flag: True})
    first.close()
    with pytest.raises(RunError, match="not empty"):
        claim(tmp_path)
    claim(tmp_path, resume=True).close()


def test_resume_starts_a_run_where_there_is_none(tmp_path: Path) -> None:
    claim(tmp_path / "new", resume=True).close()
    assert listing(tmp_path / "new") == {"config.toml", "run.json"}


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"fingerprint": "other"}, "the data"),
        ({"seed": 1}, "seed (was 0, now 1)"),
        ({"phase": {"rate": 0.2}}, "phase.rate (was 0.1, now 0.2)"),
        ({"rules": [{"rate": 0.2}]}, "rules[0].rate (was 0.1, now 0.2)"),
        ({"val": "held"}, "val (was None, now held)"),
    ],
)
def test_resume_names_what_changed_and_touches_nothing(tmp_path: Path, changes: dict[str, Any], named: str) -> None:
    claim(tmp_path).close()
    before = (tmp_path / "config.toml").read_bytes()
    with pytest.raises(RunError) as caught:
        claim(tmp_path, resume=True, **changes)
    assert f"changes to {named}." in str(caught.value)
    assert (tmp_path / "config.toml").read_bytes() == before


def test_resume_allows_other_places_devices_and_lengths(tmp_path: Path) -> None:
    claim(tmp_path / "a").close()
    moved = (tmp_path / "a").rename(tmp_path / "b")
    writer = claim(moved, resume=True, images=["x"], device="cpu", tensorboard=False, steps=9, phase={"steps": 3})
    writer.close()
    assert writer.folder.read_config(ToyConfig).steps == 9


def test_overwrite_removes_the_runs_own_files_and_no_others(tmp_path: Path) -> None:
    writer = claim(tmp_path)
    writer.rewind("a", 0)
    touch(tmp_path, "checkpoints/a/checkpoint.pt", "tensorboard/a/events.out.tfevents.1", "model.safetensors")
    touch(tmp_path, "during.txt")
    writer.expect_results()
    touch(tmp_path, "report.html", "objects.csv", "labels/a.tif", "labels/deep/b.tif")
    writer.close()
    touch(tmp_path, "labels/mine.tif", "checkpoints/notes.txt")

    writer = claim(tmp_path, overwrite=True, seed=1)
    touch(writer.folder.path, "model.safetensors")
    writer.expect_results()
    writer.close()
    foreign = {"during.txt", "labels", "labels/mine.tif", "checkpoints", "checkpoints/notes.txt"}
    assert listing(tmp_path) == {"config.toml", "run.json", "model.safetensors", *foreign}


def test_overwrite_stays_inside_the_folder_whatever_run_json_lists(tmp_path: Path) -> None:
    claim(tmp_path / "run").close()
    touch(tmp_path, "outside.txt")
    info = tmp_path / "run/run.json"
    info.write_text(json.dumps({**json.loads(info.read_text()), "results": ["../outside.txt"]}))
    claim(tmp_path / "run", overwrite=True).close()
    assert (tmp_path / "outside.txt").exists()


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("labels/truth.tif", {"overwrite": True}, "would write over its labels"),
        ("config.toml", {"overwrite": True}, r"would write over its config\.toml"),
        ("run.json", {"overwrite": True}, "rulesight did not write it"),
        ("notes.txt", {"resume": True}, r"has no run\.json"),
    ],
)
def test_a_folder_of_other_peoples_files_is_protected(
    tmp_path: Path, name: str, settings: dict[str, bool], message: str
) -> None:
    touch(tmp_path, name)
    before = listing(tmp_path)
    with pytest.raises(RunError, match=message):
        claim(tmp_path, **settings)
    assert listing(tmp_path) == before


def test_overwrite_spares_the_run_that_init_starts_from(tmp_path: Path) -> None:
    claim(tmp_path).close()
    with pytest.raises(RunError, match="--init"):
        claim(tmp_path, overwrite=True, init=tmp_path)


def test_a_folder_that_cannot_be_made_is_named(tmp_path: Path) -> None:
    touch(tmp_path, "file")
    with pytest.raises(RunError, match=r"Cannot write .*file"):
        claim(tmp_path / "file" / "run")
