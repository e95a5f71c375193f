"""What all benchmarks share: the folders, timed commands and Markdown tables."""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[1]
DATA = Path(os.environ.get("RULESIGHT_DATA", ROOT.parent / "shared" / "data"))
WORK = Path(os.environ.get("RULESIGHT_WORK", ROOT / "benchmarks" / "results"))


def run_command(*words: object, threads: int | None = None) -> tuple[float, float]:
    """Give the seconds and the peak gigabytes of one call of rulesight."""
    environment = os.environ | ({"OMP_NUM_THREADS": str(threads)} if threads else {})
    began = time.perf_counter()
    command = [sys.executable, "-m", "rulesight", *map(str, words)]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL, env=environment).pid, 0)
    if status:
        raise SystemExit(f"Failed: {words}")
    return time.perf_counter() - began, usage.ru_maxrss / 1e6


def train_once(out: Path, *words: object, threads: int | None = None) -> dict:
    """Train unless that is done. Give the seconds, gigabytes and threads that it took."""
    record = out.with_name(f"{out.name}.json")
    if not record.exists():
        seconds, gigabytes = run_command(*words, "--out", out, "--overwrite", threads=threads)
        threads = threads or os.environ.get("OMP_NUM_THREADS")
        record.write_text(json.dumps({"seconds": seconds, "gigabytes": gigabytes, "threads": threads}))
    return json.loads(record.read_text())


def cost_text(cost: dict) -> str:
    return f"{cost['seconds'] / 60:.1f} min, {cost['gigabytes']:.2f} GB, threads: {cost['threads'] or 'all'}"


def print_tables(description: str | None, *tables: Callable[[], None]) -> None:
    """Print those that the command line names, or all."""
    WORK.mkdir(parents=True, exist_ok=True)
    by_name = {table.__name__: table for table in tables}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--tables", nargs="*", choices=list(by_name), default=list(by_name))
    for name in parser.parse_args().tables:
        by_name[name]()


def spread(values: Iterable[float], digits: int = 3) -> str:
    values = np.array(values)
    mean = f"{values.mean():.{digits}f}"
    return mean if len(values) == 1 else f"{mean} ({values.min():.{digits}f} to {values.max():.{digits}f})"


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*cells: str) -> None:
    print()
    row(*cells)
    print("|---" * len(cells) + "|")


def show(name: str, cells: list) -> list:
    """Print a row with its floats to three places, and give the cells back."""
    row(name, *(f"{cell:.3f}" if isinstance(cell, float) else cell for cell in cells))
    return cells


def with_means(rows: list[list]) -> None:
    row("**mean**", *(f"{np.mean(each):.3f}" if isinstance(each[0], float) else "" for each in zip(*rows, strict=True)))
