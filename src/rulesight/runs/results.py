"""The folder that `predict` writes to. It lists our files, so that no other file is ever replaced."""

import json
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import AcquireReturnProxy, FileLock, Timeout

from rulesight.atomic import PARTIAL_PREFIX, write_atomically
from rulesight.errors import RunError
from rulesight.runs.folder import INFO
from rulesight.runs.writer import writing_to

PARTS = ".rulesight"
WAITING = Path(PARTS, "new")  # where results wait until they are complete, if they replace earlier ones
_RECORD = Path(PARTS, "files.jsonl")


class ResultsFolder:
    def __init__(self, out: Path, earlier: set[Path]) -> None:
        self._out, self._earlier = out, earlier
        self._place = out / WAITING if earlier else out
        self.lines: list[str] = []  # of the record

    def file(self, name: str) -> Path:
        """Give the path to write a result to, and note it as ours."""
        path, target = self._place / name, self._out / name
        if path.exists() or (target.exists() and target not in self._earlier):
            raise RunError(f"{target} is an input or another program's file, and is kept. Choose another --out.")
        self.lines.append(json.dumps(name) + "\n")
        if not self._earlier:
            _add_to_record(self._out, self.lines[-1:])
        return path


def _add_to_record(out: Path, lines: Iterable[str]) -> None:
    with writing_to(out), (out / _RECORD).open("a", encoding="ascii") as record:
        record.writelines(lines)


def replace_results(out: Path, earlier: Iterable[Path]) -> None:
    """Put the files that wait in the place of the earlier ones."""
    waiting = out / WAITING
    targets = {out / path.relative_to(waiting): path for path in waiting.rglob("*") if path.is_file()}
    # These go first, because on Windows and macOS `A.png` would name the new `a.png` too.
    for path in set(earlier) - targets.keys():
        path.unlink(missing_ok=True)
    for target, path in targets.items():
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(path, target)
    shutil.rmtree(waiting)


def check_results_out(out: Path) -> None:
    if out.exists() and not out.is_dir():
        raise RunError(f"{out} is a file. Give --out a folder.")
    if (out / INFO).exists():
        raise RunError(f"{out} is a run folder, whose own results are kept. Choose another --out.")


def lock_results(out: Path) -> AcquireReturnProxy:
    """Take the folder's lock, which a `with` block on the result gives back."""
    (out / PARTS).mkdir(parents=True, exist_ok=True)
    try:
        return FileLock(out / PARTS / "lock", blocking=False).acquire()
    except Timeout:
        raise RunError(f"Another prediction is using {out}. Wait for it, or give another --out.") from None


@contextmanager
def results_folder(
    out: Path, overwrite: bool, inputs: Iterable[Path], n_done: Callable[[], int]
) -> Iterator[ResultsFolder]:
    """Hold `out` for one call. Our earlier results are replaced when it ends well, with at least one input done."""
    with ExitStack() as stack:
        with writing_to(out):
            check_results_out(out)
            if not overwrite and any(path.name != PARTS for path in out.glob("*")):
                raise RunError(f"{out} is not empty. Choose another --out, or add --overwrite.")
            stack.enter_context(lock_results(out))
            shutil.rmtree(out / WAITING, ignore_errors=True)
            earlier = _earlier_results(out)
            if read := {path.resolve() for path in earlier} & {path.resolve() for path in inputs}:
                raise RunError(f"--overwrite would delete the input {min(read)}. Choose another --out.")
            if not earlier:
                (out / _RECORD).write_bytes(b"")
        try:
            yield (folder := ResultsFolder(out, earlier))
        except BaseException:
            shutil.rmtree(out / WAITING, ignore_errors=True)
            raise
        if earlier and n_done():
            _add_to_record(out, folder.lines)  # After a kill, the old files and the new are all known as ours.
            with writing_to(out):
                replace_results(out, earlier)
            write_atomically(out / _RECORD, "".join(folder.lines).encode())
        shutil.rmtree(out / WAITING, ignore_errors=True)


def _earlier_results(out: Path) -> set[Path]:
    """List our files, and remove the unfinished ones that a killed call left among them."""
    record = out / _RECORD
    ours = set(record.read_text("ascii", "replace").splitlines()) if record.exists() else set()
    # Only files found in the folder are removed, so no line of the record can lead out of it.
    found = {json.dumps(path.relative_to(out).as_posix()): path for path in out.rglob("*")}
    folders = {line.rpartition("/")[0] for line in ours}
    for line, path in found.items():
        if path.name.startswith(PARTIAL_PREFIX) and line.rpartition("/")[0] in folders and path.is_file():
            path.unlink()
    return {found[line] for line in ours & found.keys()}
