"""The report's data, in parts. As many as fit go into the page, and the others lie in a folder beside it."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rulesight.io.report.plots import Drawing

FILES, PLOTS = "report_files", "plots"


@dataclass(frozen=True)
class Parts:
    """A part is a script, since a page that is opened from disk may load nothing else that it can read."""

    out: Path
    batch: str  # tells this batch's parts from those of another, should a page be put beside the wrong folder

    def _path(self, name: str) -> Path:
        return self.out / FILES / f"{name}.js"

    def _start(self, name: str) -> str:
        return f'rulesightPart("{self.batch}","{name}",'

    def write(self, name: str, content: Any) -> None:
        # Without "<", no text of the user's can end the element in which a part is embedded.
        text = json.dumps(content, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
        (path := self._path(name)).parent.mkdir(exist_ok=True)
        path.write_text(f"{self._start(name)}{text})", "ascii")

    def plot(self, name: str, drawing: Drawing, **behind: Any) -> str:
        """Write a plot as a file for slides, and as a part with what lies behind its marks. Give the part's name."""
        name, svg = re.sub(r"[^\w-]", "_", name).encode()[:150].decode(errors="ignore"), drawing.svg()
        (self.out / PLOTS).mkdir(exist_ok=True)
        (self.out / PLOTS / f"{name}.svg").write_text(svg, "utf-8")
        part = name.encode("punycode").decode().removesuffix("-")
        self.write(part, {"file": f"{name}.svg", "svg": svg, **behind})
        return part

    def take(self, names: Iterable[str], budget: int) -> dict[str, str]:
        """Move parts out of the folder in this order, passing over those that the bytes left do not hold."""
        taken = {}
        for name in names:
            if budget < 2000:
                break
            with suppress(FileNotFoundError):  # It has been taken, or its worker died.
                if (size := (path := self._path(name)).stat().st_size + 60) <= budget:
                    taken[name] = path.read_text("ascii")[len(self._start(name)) : -1]
                    budget -= size
                    path.unlink()
        with suppress(OSError):
            (self.out / FILES).rmdir()
        return taken
