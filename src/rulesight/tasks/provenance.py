"""How results were made, for the end of a report."""

import shlex
import sys
from datetime import datetime
from importlib.metadata import version
from pathlib import Path

from rulesight.io.report.html import without_folders
from rulesight.runs.folder import RunFolder


def provenance(folder: RunFolder | None) -> dict[str, object]:
    """Say how results were made. The ready model has no run folder."""
    command = shlex.join(
        [Path(sys.argv[0]).name.replace("__main__.py", "rulesight"), *map(without_folders, sys.argv[1:])]
    )
    facts: dict[str, object] = {"Command": command}
    if folder is not None:
        versions = ", ".join(f"{package} {number}" for package, number in folder.info.versions.items())
        facts |= {"Run": folder.path.resolve().name, "Seed": folder.info.seed, "Trained with": versions}
    return facts | {"Written": f"{datetime.now().astimezone():%Y-%m-%d %H:%M %Z} by rulesight {version('rulesight')}"}
