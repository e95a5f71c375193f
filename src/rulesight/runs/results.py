"""The folder that `predict` writes to. It lists our files, so that no other file is ever replaced."""

import json
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import AcquireReturnProxy, FileLock, Timeout

from rulesight.errors import RunError
from rulesight.runs.folder import INFO
from rulesight.runs.writer import writing_to

PARTS = ".rulesight"


class ResultsFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def file(self, name: str) -> Path:
        """Give the path to write a result to, and note it as ours."""
        path = self.path / name
        if path.exists():
            raise RunError(f"{path} is an input or another program's file, and is kept. Choose another --out.")
        with writing_to(self.path), (self.path / PARTS / "files.jsonl").open("a", encoding="ascii") as record:
            record.write(json.dumps(name) + "\n")
        return path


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
def results_folder(out: Path, overwrite: bool, inputs: Iterable[Path]) -> Iterator[ResultsFolder]:
    """Hold `out` for one call. With `overwrite`, remove our earlier results and nothing else."""
    record = out / PARTS / "files.jsonl"
    with ExitStack() as stack:
        with writing_to(out):
            check_results_out(out)
            if not overwrite and any(path.name != PARTS for path in out.glob("*")):
                raise RunError(f"{out} is not empty. Choose another --out, or add --overwrite.")
            stack.enter_context(lock_results(out))
            ours = set(record.read_text("ascii", "replace").splitlines()) if record.exists() else set()
            # Only files found in the folder are removed, so no line of the record can lead out of it.
            earlier = [path for path in out.rglob("*") if json.dumps(path.relative_to(out).as_posix()) in ours]
            if read := {path.resolve() for path in earlier} & {path.resolve() for path in inputs}:
                raise RunError(f"--overwrite would delete the input {min(read)}. Choose another --out.")
            for path in earlier:
                path.unlink()
            record.write_bytes(b"")
        yield ResultsFolder(out)
