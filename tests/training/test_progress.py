import queue
from types import SimpleNamespace

import pytest

from rulesight.training import progress
from rulesight.training.progress import Display


def test_the_time_left_follows_from_the_steps_since_a_resume(monkeypatch: pytest.MonkeyPatch) -> None:
    seconds = iter(range(100))
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: next(seconds)))
    count = progress._Count("fit")
    for done in range(50, 71):
        count.update(done, 100)
    assert count.line() == "fit: 70/100, 0:00:30 left"


def test_a_log_hears_of_slow_work_but_not_of_quick_work(
    monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str]
) -> None:
    monkeypatch.setenv("TTY_INTERACTIVE", "0")
    assert progress.SECONDS_BETWEEN_LINES * 9 / 8 < 5
    display = Display()
    with display.bar("quick") as show:
        show(1, 2)
    assert capsys.readouterr() == ("", "")
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", 0.01)
    heard, note = queue.Queue(), display.note
    monkeypatch.setattr(display, "note", lambda text: (note(text), heard.put(text)))
    with display.status("reading", announce=False):
        assert heard.get(timeout=60).startswith("reading: ")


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
