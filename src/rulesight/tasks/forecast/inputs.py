"""The tables and stores that the user's paths stand for."""

from collections.abc import Iterable
from pathlib import Path

from rulesight.errors import InputError
from rulesight.tasks.forecast.level5.store import is_store

_TABLE_SUFFIXES = ".txt", ".csv", ".tsv"


def list_inputs(paths: Iterable[Path]) -> list[Path]:
    """A folder that is no store stands for the tables and stores in it."""
    found = []
    for path in paths:
        if not path.exists():
            raise InputError(f"{path} does not exist. Check the path.")
        if not path.is_dir() or is_store(path):
            found.append(path)
            continue
        inside = [
            each for each in sorted(path.glob("[!.]*")) if each.suffix.lower() in _TABLE_SUFFIXES or is_store(each)
        ]
        if not inside:
            raise InputError(f"{path} holds no Level 5 store and no {', '.join(_TABLE_SUFFIXES)} file. Name the files.")
        found += inside
    return list({path.resolve(): path for path in found}.values())
