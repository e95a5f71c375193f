"""Folders on a network share, which may grant no locks and sync no folders."""

import errno
import os
import stat

import pytest

from rulesight.config import TrainConfig
from rulesight.runs.results import results_folder
from rulesight.runs.writer import RunWriter

fcntl = pytest.importorskip("fcntl")


class ToyConfig(TrainConfig):
    task = "toy"


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP])
def test_runs_and_results_are_written_on_a_share(code, tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", refuse)
    monkeypatch.setattr(os, "fsync", lambda file: stat.S_ISDIR(os.fstat(file).st_mode) and refuse())
    RunWriter(ToyConfig(out=tmp_path / "run"), "data").close()
    assert (tmp_path / "run/run.json").exists()
    for text in "old", "new":
        with results_folder(tmp_path / "out", True, (), lambda: 1) as folder:
            (path := folder.file("a.txt")).parent.mkdir(exist_ok=True)
            path.write_text(text)
        assert (tmp_path / "out/a.txt").read_text() == text
