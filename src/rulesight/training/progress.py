"""Messages and progress: moving bars on a terminal or in a notebook, and a plain line every few seconds elsewhere."""

import html
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from functools import partial
from importlib import import_module
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.text import Text

SECONDS_BETWEEN_LINES = 3.5
_SECONDS_BETWEEN_REDRAWS = 0.25

OnNote = Callable[[str], object]
OnProgress = Callable[[str, int, int], object]
_watchers: ContextVar[tuple[OnNote | None, OnProgress | None]] = ContextVar("watchers", default=(None, None))


@contextmanager
def watch(on_note: OnNote | None = None, on_progress: OnProgress | None = None) -> Iterator[None]:
    """Within a `with` block, send this thread's messages and progress to your functions, and not to standard error.

    Args:
        on_note: Takes one line.
        on_progress: Takes the name of the work, the steps done and their total, which is 0 if they cannot be counted.
            If it raises an exception, the work ends with that exception.

    Examples:
        >>> import rulesight, skimage
        >>> with rulesight.watch(on_note=print):
        ...     result = rulesight.find(skimage.data.coins(), diameter=(35, 70))  # doctest: +ELLIPSIS
        The objects look bright...
    """
    token = _watchers.set((on_note, on_progress))
    try:
        yield
    finally:
        _watchers.reset(token)


class _NotebookBar:
    """One line of a cell's output, which is redrawn. It needs no widgets."""

    def __init__(self) -> None:
        self._handle: Any = None
        self._title, self._drawn = "", 0.0

    def __call__(self, title: str, done: int, total: int) -> None:
        if title == self._title and time.monotonic() - self._drawn < _SECONDS_BETWEEN_REDRAWS:
            return
        self._title, self._drawn = title, time.monotonic()
        steps = f' value="{done}" max="{total}"' * bool(total)
        self._draw(f"<progress{steps}></progress> {html.escape(title)}" + f" {done}/{total}" * bool(total))

    def clear(self) -> None:
        self._title = ""
        self._draw("")

    def _draw(self, content: str) -> None:
        bundle = {"text/html": content, "text/plain": self._title}
        if self._handle is None:
            self._handle = import_module("IPython.display").display(bundle, raw=True, display_id=True)
        else:
            self._handle.update(bundle, raw=True)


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
        self._on_note, self._on_progress = _watchers.get()
        if self._on_progress is None and self._console.is_jupyter and not quiet:
            self._on_progress = _NotebookBar()

    @contextmanager
    def _watched(self, on_progress: OnProgress, title: str) -> Iterator[Callable[[int, int], Any]]:
        try:
            on_progress(title, 0, 0)
            yield partial(on_progress, title)
        finally:
            if isinstance(on_progress, _NotebookBar):
                on_progress.clear()

    def note(self, text: str) -> None:
        """Print one line. Line breaks and control characters, which file names may hold, are escaped."""
        self._written = time.monotonic()
        line = "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)
        (self._on_note or self._console.print)(line)

    @contextmanager
    def status(self, text: str, *, announce: bool = True) -> Iterator[None]:
        """Show that work without countable steps is under way. Unannounced, it enters a log only if it is slow."""
        if self._on_progress:
            with self._watched(self._on_progress, text):
                yield
            return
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
        if self._console.is_interactive or self._on_progress or self._on_note:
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
        if self._on_progress:
            with self._watched(self._on_progress, title) as on_progress:
                yield on_progress
            return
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
