"""The folder of results of every task. It knows our files, so that no other file is ever replaced.

A call that replaces earlier results writes beside them, and its files take their place only when it ends well.
"""

import json
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from rulesight.atomic import PARTIAL_PREFIX, write_atomically
from rulesight.errors import RunError
from rulesight.runs.folder import INFO, PREVIEW
from rulesight.runs.locks import lock
from rulesight.runs.writer import writing_to

PARTS = ".rulesight"
WAITING = Path(PARTS, "new")  # where results wait until they are complete, if they replace earlier ones
_RECORD, _LOCK = Path(PARTS, "files.jsonl"), Path(PARTS, "lock")

Recognise = Callable[[Path], bool | None]
"""Tells by its content whether a file in the folder is ours. None leaves that to the folder's record."""


class ResultsFolder:
    """One call's hold on the folder `out`.

    Attributes:
        earlier: Our files of earlier calls.
        place: Where this call writes: `out`, or the folder in which results wait to replace the earlier ones.
    """

    def __init__(self, out: Path, recognise: Recognise | None = None, *, resume: bool = False) -> None:
        self.out, self.earlier, self._resume = out, _earlier_results(out, recognise), resume
        is_apart = (out / WAITING).exists() if resume else bool(self.earlier)
        self.place = out / WAITING if is_apart else out
        self._lines: list[str] = []  # of the record

    def is_free(self, name: str) -> bool:
        return self.out / name in self.earlier or not (self.out / name).exists()

    def check_free(self, name: str) -> None:
        if not self.is_free(name):
            raise self._in_the_way(name)

    def _in_the_way(self, name: str) -> RunError:
        what = "is an input or another program's file, and is kept"
        return RunError(f"{self.out / name} {what}. Choose another --out, or move the file.")

    def file(self, name: str) -> Path:
        """Give the path to write a result to, and note it as ours."""
        self.check_free(name)
        if not self._resume and (self.place / name).exists():  # Two results have one name, perhaps but for its case.
            raise self._in_the_way(name)
        self._lines.append(json.dumps(name) + "\n")
        if self.place == self.out:
            self._add_to_record(self._lines[-1:])
        return self.place / name

    def _add_to_record(self, lines: Iterable[str]) -> None:
        with writing_to(self.out):
            (self.out / PARTS).mkdir(exist_ok=True)
            with (self.out / _RECORD).open("a", encoding="ascii") as record:
                record.writelines(lines)

    def _finish(self) -> None:
        """Put the files that wait in the place of the earlier ones."""
        out, waiting = self.out, self.place
        if waiting != out:
            self._add_to_record(self._lines)  # After a kill, the old files and the new are all known as ours.
            _clear(out / PARTS, but={out / _LOCK, out / _RECORD, waiting})
            targets = {out / path.relative_to(waiting): path for path in waiting.rglob("*") if path.is_file()}
            # These go first, because on Windows and macOS `A.png` would name the new `a.png` too.
            remove_results(out, self.earlier - targets.keys())
            for target, path in targets.items():
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.move(path, target)
            shutil.rmtree(waiting)
        if waiting != out or self._resume:
            write_atomically(out / _RECORD, "".join(self._lines).encode())


@contextmanager
def results_folder(
    out: Path,
    overwrite: bool,
    inputs: Iterable[Path],
    n_done: Callable[[], int],
    *,
    resume: bool | None = None,
    recognise: Recognise | None = None,
) -> Iterator[ResultsFolder]:
    """Hold `out` for one call. Our earlier results are replaced when it ends well, with at least one input done.

    Args:
        resume: Whether to go on with the work in the folder. It is None for a task that cannot, whose unfinished
            results are dropped.
    """
    with ExitStack() as stack:
        with writing_to(out):
            _check_out(out, overwrite, resume)
            (out / PARTS).mkdir(parents=True, exist_ok=True)
            stack.enter_context(
                lock(out / _LOCK, f"Another prediction is using {out}. Wait for it, or give another --out.")
            )
            if not resume:
                shutil.rmtree(out / WAITING, ignore_errors=True)
            folder = ResultsFolder(out, recognise, resume=bool(resume))
            if read := {path.resolve() for path in folder.earlier} & {path.resolve() for path in inputs}:
                raise RunError(f"--overwrite would delete the input {min(read)}. Choose another --out.")
            if not resume and not folder.earlier:
                _clear(out / PARTS, but={out / _LOCK})
        try:
            yield folder
        except BaseException:
            _drop_waiting(out, unless_begun=resume is not None)
            raise
        if n_done():
            with writing_to(out):
                folder._finish()
        _drop_waiting(out, unless_begun=bool(resume))


def _check_out(out: Path, overwrite: bool, resume: bool | None) -> None:
    if out.exists() and not out.is_dir():
        raise RunError(f"{out} is a file. Give --out a folder.")
    if (out / INFO).exists():
        raise RunError(f"{out} is a run folder, whose own results are kept. Choose another --out.")
    is_used = any(path.name not in (PARTS, PREVIEW) for path in out.glob("*")) or any(out.glob(f"{PARTS}/*/*"))
    if is_used and not (overwrite or resume):
        flags = "--overwrite" if resume is None else "--resume or --overwrite"
        raise RunError(f"{out} is not empty. Choose another --out, or add {flags}.")


def _drop_waiting(out: Path, *, unless_begun: bool) -> None:
    """A replacing call that has only taken notes leaves the folder as it was."""
    waiting = out / WAITING
    if not (unless_begun and any(path.is_file() and path.parent != waiting / PARTS for path in waiting.rglob("*"))):
        shutil.rmtree(waiting, ignore_errors=True)


def _clear(folder: Path, but: set[Path]) -> None:
    for path in set(folder.iterdir()) - but:
        remove: Callable[[Path], None] = shutil.rmtree if path.is_dir() else Path.unlink
        remove(path)


def remove_results(out: Path, paths: Iterable[Path]) -> None:
    """Remove files, and the folders below `out` that this leaves empty."""
    for path in paths:
        path.unlink(missing_ok=True)
        with suppress(OSError):
            for folder in path.relative_to(out).parents[:-1]:
                (out / folder).rmdir()


def _earlier_results(out: Path, recognise: Recognise | None) -> set[Path]:
    """List our files, and remove the unfinished ones that a killed call left among them."""
    record = out / _RECORD
    recorded = set(record.read_text("ascii", "replace").splitlines()) if record.exists() else set()
    folders = {line.rpartition("/")[0] for line in recorded}
    earlier = set()
    # Only files found in the folder are removed, so no line of the record can lead out of it.
    for path in (each for top in out.glob("*") if top.name != PARTS for each in (top, *top.rglob("*"))):
        line = json.dumps(path.relative_to(out).as_posix())
        if path.name.startswith(PARTIAL_PREFIX):
            if line.rpartition("/")[0] in folders and path.is_file():
                path.unlink()
        elif (line in recorded if (verdict := recognise and recognise(path)) is None else verdict) and path.is_file():
            earlier.add(path)
    return earlier
