"""Reading metrics.jsonl. Each line is an object with `stage`, `step` and the scalars of that step."""

import json
from pathlib import Path
from typing import Any

from rulesight.errors import RunError

Curves = dict[str, dict[str, list[tuple[int, float]]]]


def read_rows(path: Path) -> list[dict[str, Any]]:
    """Read the whole lines of the file; none if it is absent."""
    try:
        # What follows the last line break is empty, or a line that a kill cut short.
        *lines, _ = path.read_bytes().split(b"\n")
        return [{**row, "stage": str(row["stage"]), "step": int(row["step"])} for row in map(json.loads, lines)]
    except FileNotFoundError:
        return []
    except OSError as error:
        raise RunError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, KeyError, TypeError, RecursionError):
        raise RunError(f"{path} is damaged. Delete it to go on without the earlier curves.") from None


def read_curves(path: Path) -> Curves:
    """Group the rows by stage and by scalar."""
    curves: Curves = {}
    for row in read_rows(path):
        stage, step = row.pop("stage"), row.pop("step")
        for name, value in row.items():
            curves.setdefault(stage, {}).setdefault(name, []).append((step, value))
    return curves
