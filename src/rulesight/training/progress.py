"""Messages and progress on standard error: moving bars on a terminal, and a plain line every few seconds elsewhere."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.text import Text

SECONDS_BETWEEN_LINES = 3.5


class _Count:
    """How far some work has come. What was done before a resume does not count towards the speed."""

    def __init__(self, title: str) -> None:
        self.title = title
        self.first: tuple[float, int] | None = None
        self.latest = 0.0, 0, 0

    def update(self, done: int, total: int) -> None:
        self.latest = time.monotonic(), done, total
        self.first = self.first or self.latest[:2]

    def line(self) -> str:
        now, done, total = self.latest
        if self.first is None or done == self.first[1]:
            return f"{self.title}: under way"
        left = (now - self.first[0]) / (done - self.first[1]) * (total - done)
        return f"{self.title}: {done}/{total}, {timedelta(seconds=round(left))} left"


class Display:
    """Shows text as it is: brackets and colons in a file's name are never read as markup."""

    def __init__(self, quiet: bool = False) -> None:
        self._console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True, quiet=quiet)
        self._written, self._lines = time.monotonic(), list[Callable[[], str]]()

    def note(self, text: str) -> None:
        """Print one line. Line breaks and control characters, which file names may hold, are escaped."""
        self._written = time.monotonic()
        self._console.print("".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text))

    @contextmanager
    def status(self, text: str, *, announce: bool = True) -> Iterator[None]:
        """Show that work without countable steps is under way. Unannounced, it enters a log only if it is slow."""
        if self._console.is_interactive:
            with self._console.status(Text(text)):
                yield
            return
        if announce:
            self.note(text)
        with self.heartbeat(text):
            yield

    @contextmanager
    def heartbeat(self, text: str | Callable[[], str]) -> Iterator[None]:
        """Write a line to a log whenever nothing has been written for a while. The innermost block's text is used."""
        if self._console.is_interactive:
            yield
            return
        began, ended = time.monotonic(), threading.Event()
        line = text if callable(text) else lambda: f"{text}: {time.monotonic() - began:.0f} s so far"

        def beat() -> None:
            while not ended.wait(SECONDS_BETWEEN_LINES / 8):
                if self._lines[-1] is line and time.monotonic() - self._written >= SECONDS_BETWEEN_LINES:
                    self.note(line())

        self._lines.append(line)
        (thread := threading.Thread(target=beat, daemon=True)).start()
        try:
            yield
        finally:
            ended.set()
            thread.join()
            self._lines.pop()

    @contextmanager
    def bar(self, title: str) -> Iterator[Callable[[int, int], None]]:
        """Yield a function that takes the count done and the total, and shows them with the time left."""
        if not self._console.is_interactive:
            count = _Count(title)
            with self.heartbeat(count.line):
                yield count.update
            return
        columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
        with Progress(
            *columns, TimeRemainingColumn(), "left", console=self._console, transient=True, refresh_per_second=4
        ) as progress:
            task = progress.add_task(title, total=None)

            def show(done: int, total: int) -> None:
                if progress.tasks[0].total is None:  # Steps done before a resume must not count towards the speed.
                    progress.reset(task, total=total, completed=done)
                progress.update(task, completed=done)

            yield show
