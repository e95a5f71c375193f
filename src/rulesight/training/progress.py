"""Messages and progress on standard error: moving bars on a terminal, and a few plain lines elsewhere."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.text import Text

SECONDS_BETWEEN_LINES = 20


class Display:
    """Shows text as it is: brackets and colons in a file's name are never read as markup."""

    def __init__(self, quiet: bool = False) -> None:
        self._console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True, quiet=quiet)

    def note(self, text: str) -> None:
        """Print one line. Line breaks and control characters, which file names may hold, are escaped."""
        self._console.print("".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text))

    @contextmanager
    def status(self, text: str) -> Iterator[None]:
        """Show that work without countable steps is under way."""
        if self._console.is_interactive:
            with self._console.status(Text(text)):
                yield
        else:
            self.note(text)
            yield

    @contextmanager
    def bar(self, title: str) -> Iterator[Callable[[int, int], None]]:
        """Yield a function that takes the count done and the total, and shows them with the time left."""
        if not self._console.is_interactive:
            yield self._plain_lines(title)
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

    def _plain_lines(self, title: str) -> Callable[[int, int], None]:
        last: tuple[float, int] | None = None

        def show(done: int, total: int) -> None:
            nonlocal last
            now = time.monotonic()
            last = last or (now, done)
            seconds, count = now - last[0], done - last[1]
            if seconds >= SECONDS_BETWEEN_LINES and count > 0:
                left = timedelta(seconds=round(seconds / count * (total - done)))
                self.note(f"{title}: {done}/{total}, {left} left")
                last = now, done

        return show
