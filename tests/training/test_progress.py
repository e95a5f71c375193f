from types import SimpleNamespace

import pytest

from rulesight.training import progress
from rulesight.training.progress import Display


def test_a_log_gets_sparse_lines_with_the_time_left(
    monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str]
) -> None:
    monkeypatch.setenv("TTY_INTERACTIVE", "0")
    seconds = iter(range(100))
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: next(seconds)))
    with Display().bar("fit") as show:
        for done in range(50, 101):
            show(done, 100)
    assert capsys.readouterr() == ("", "fit: 70/100, 0:00:30 left\nfit: 90/100, 0:00:10 left\n")


def test_a_terminal_gets_a_bar_and_no_text_is_read_as_markup(
    monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str]
) -> None:
    for name, value in {"TTY_COMPATIBLE": "1", "TTY_INTERACTIVE": "1", "TERM": "xterm", "COLUMNS": "100"}.items():
        monkeypatch.setenv(name, value)
    display = Display()
    with display.status("[/status]"), display.bar("[/bar]") as show:
        show(3, 8)
        display.note("[/note] :smile:")
    out, err = capsys.readouterr()
    assert out == ""
    assert all(text in err for text in ("[/status]", "[/bar]", "3/8", "left", "[/note] :smile:"))
