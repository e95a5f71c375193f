import json
import os
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import pytest

import rulesight
from rulesight import api
from rulesight.cli.main import main
from rulesight.config import TrainConfig
from rulesight.runs.writer import RunWriter
from rulesight.tasks import Task

TRAIN = ["segment", "train", "images", "--diameter", "15", "45", "--out", "run"]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("argv", "fragment"),
    [
        ([], "rulesight --help"),
        (["segmnt"], "segment"),
        (["segment"], "rulesight segment --help"),
        (["segment", "train"], "--diameter"),
        ([*TRAIN, "--diameter", "45", "15"], "diameter"),
        ([*TRAIN, "--diameter", "-5", "15"], "diameter"),
        ([*TRAIN, "--diameter", "nan", "15"], "diameter"),
        ([*TRAIN, "--diameter", "15"], "--diameter"),
        ([*TRAIN, "--steps", "many"], "'steps'"),
        ([*TRAIN, "--sed", "1"], "did you mean --seed?"),
        ([*TRAIN, "--resume", "--overwrite"], "exclude each other"),
        ([*TRAIN, "--config", "typo.toml"], "Did you mean 'seed'?"),
        ([*TRAIN, "--config", "absent.toml"], "absent.toml"),
        ([*TRAIN, "--out", "."], "not empty"),
        (["segment", "predict", "[red]:smile:[/x]\n", "a", "--out", "b"], r"[red]:smile:[/x]\n is not a run"),
        (["segment", "evaluate", ".", "data"], "no run.json"),
    ],
)
def test_a_wrong_call_gets_one_line_and_exit_code_2_and_writes_nothing(
    argv: list[str], fragment: str, tmp_path: Path, capsys: pytest.CaptureFixture[str]
) -> None:
    Path("typo.toml").write_text("sed = 1")
    assert main(argv) == 2
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert fragment in err
    assert [path.name for path in tmp_path.iterdir()] == ["typo.toml"]


@pytest.mark.parametrize(
    ("raised", "code", "fragment"), [(ZeroDivisionError, 3, "ZeroDivisionError"), (KeyboardInterrupt, 130, "--resume")]
)
def test_faults_and_interrupts_have_their_own_exit_codes(
    raised: type[BaseException],
    code: int,
    fragment: str,
    monkeypatch: pytest.MonkeyPatch,
    capsys: pytest.CaptureFixture[str],
) -> None:
    def train(config: TrainConfig) -> None:
        raise raised

    monkeypatch.setattr(api, "train", train)
    assert main(TRAIN) == code
    assert fragment in capsys.readouterr().err


def fake_run(monkeypatch: pytest.MonkeyPatch, result: SimpleNamespace) -> None:
    """Make a run whose prediction and evaluation both give `result`."""
    RunWriter(rulesight.SegmentConfig(images=["a"], diameter=(15, 45), out="run"), "data").close()
    load = Task.load

    def load_part(task: Task, part: Any) -> Any:
        return load(task, part) if part.endswith(("config", "options")) else lambda *arguments, **options: result

    monkeypatch.setattr(Task, "load", load_part)
    monkeypatch.setattr(api, "load", lambda path, device: None)


def test_a_skipped_input_gives_exit_code_1_and_leaves_only_json_on_standard_output(
    monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str]
) -> None:
    fake_run(monkeypatch, SimpleNamespace(failures=["b.png is cut short"], warnings=[], to_dict=lambda: {"f1": 0.5}))
    assert main(["segment", "evaluate", "run", "data", "--json"]) == 1
    out, err = capsys.readouterr()
    assert json.loads(out) == {"f1": 0.5}
    assert err == "Skipped: b.png is cut short\n"


@pytest.mark.parametrize(("good", "bad", "code", "lines"), [(1, 0, 0, 0), (1, 1, 1, 1), (0, 1, 2, 1), (0, 2, 2, 3)])
def test_predict_tells_some_failures_from_nothing_but_failures(
    good: int, bad: int, code: int, lines: int, monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str]
) -> None:
    fake_run(
        monkeypatch,
        SimpleNamespace(n_done=good, n_objects=0, failures=["x"] * bad, warnings=[], report=None, to_text=str),
    )
    assert main(["segment", "predict", "run", "images", "--out", "results"]) == code
    assert capsys.readouterr().err.count("\n") == lines


@pytest.mark.parametrize(
    ("argv", "code", "fragment"),
    [
        (["--version"], 0, f"rulesight {rulesight.__version__}"),
        (["--help"], 0, "demo"),
        (["segment", "train", "--help"], 0, "--diameter LO HI"),
        (["segment", "predict", "--help"], 0, "--no-report"),
        ([*TRAIN, "--out", "."], 2, ""),
    ],
)
def test_help_and_a_used_folder_wait_for_no_slow_import(argv: list[str], code: int, fragment: str) -> None:
    Path("notes.txt").touch()
    command = [sys.executable, "-X", "importtime", "-m", "rulesight", *argv]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == code
    assert fragment in done.stdout
    assert "pydantic" in imported
    assert not imported & {"torch", "scipy", "skimage"}


def test_the_demo_leaves_a_folder_of_other_files_alone(cli, tmp_path: Path) -> None:
    (tmp_path / "images").mkdir()
    assert "not empty" in cli("demo", "--out", tmp_path, code=2)
    assert [path.name for path in tmp_path.rglob("*")] == ["images"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
@pytest.mark.parametrize("redirection", [">/dev/full", ">&-", ""])
def test_a_full_or_closed_output_or_a_broken_pipe_ends_in_one_line(redirection: str) -> None:
    reader, writer = os.pipe()
    os.close(reader)
    command = ["sh", "-c", f'"$0" -m rulesight --version {redirection}', sys.executable]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True, timeout=60)
    os.close(writer)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 2
    assert "standard output" in line.lower()


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_running_out_of_memory_ends_in_one_line(library: str, cli, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(api, "train", lambda config: import_module(library).empty(2**58))
    (line,) = cli(*TRAIN, code=2).splitlines()
    assert "Out of memory" in line


def test_the_help_of_find_begins_with_an_example_and_groups_its_flags_by_question(capsys) -> None:
    with pytest.raises(SystemExit):
        main(["segment", "find", "--help"])
    top, *groups = re.split(r"\n(?=[A-Z].*\?\n)", capsys.readouterr().out)
    assert "\n  rulesight segment find nuclei/ --diameter" in top
    assert re.findall(r"\n  (--[\w-]+)", top) == ["--out", "--config"]
    assert "--diameter" in groups[0]
    assert max(group.count("\n  --") for group in groups) <= 15


def test_the_demo_outlines_the_coins_and_measure_takes_threads(cli, tmp_path: Path) -> None:
    cli("demo", "--out", tmp_path / "demo")
    found = tmp_path / "demo/images", tmp_path / "demo/found/labels"
    cli("segment", "measure", *found, "--out", tmp_path / "measured", "--threads", 1)
    assert len((tmp_path / "measured/objects.csv").read_bytes().splitlines()) == 1 + 24


@pytest.mark.parametrize(("task", "extra"), [("forecast", "train"), ("locate", "pretrained")])
def test_without_torch_a_command_that_needs_it_names_the_line_to_type(task, extra, tmp_path: Path) -> None:
    program = "import sys; sys.modules['torch'] = None; from rulesight.cli.main import main; sys.exit(main())"
    done = subprocess.run([sys.executable, "-c", program, task, "train", "x", "--out", tmp_path], capture_output=True)
    assert done.returncode == 2
    assert f'pip install ".[{extra}]"' in done.stderr.decode()
