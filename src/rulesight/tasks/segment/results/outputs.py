"""The files in an output folder, and the rules for replacing earlier ones."""

from pathlib import Path

from rulesight.errors import RunError
from rulesight.io.discovery import ImageFile, Listing
from rulesight.io.labels import is_written_labels
from rulesight.tasks.segment.results.field import IMAGES_HEADER, OBJECTS_HEADER

OBJECTS, IMAGES, REPORT = "objects.csv", "images.csv", "report.html"
# Text near the start of each file, by which we know it for ours.
SIGNATURES = {OBJECTS: OBJECTS_HEADER, IMAGES: IMAGES_HEADER, REPORT: '<meta name="generator" content="rulesight">'}


def labels_path(out: Path, file: ImageFile) -> Path:
    return out / "labels" / f"{file.id}.tif"


def clear_outputs(out: Path, listing: Listing, *, overwrite: bool) -> None:
    """Make sure that `out` can take the results. With `overwrite`, remove our earlier results and nothing else."""
    try:
        if not out.exists():
            return
        if not out.is_dir():
            raise RunError(f"{out} is a file. Give --out a folder.")
        if not overwrite and any(out.iterdir()):
            raise RunError(f"{out} is not empty. Choose another --out, or pass --overwrite to replace its results.")
        earlier = _earlier_outputs(out, listing)
        for target in [out / name for name in SIGNATURES] + [labels_path(out, file) for file in listing.files]:
            if target not in earlier and target.exists():
                raise RunError(f"{target} is an input or another program's file, and is kept. Choose another --out.")
        for path in earlier:
            path.unlink()
    except OSError as error:
        raise RunError(f"Cannot use {error.filename}: {error.strerror}. Choose another --out.") from error


def _earlier_outputs(out: Path, listing: Listing) -> set[Path]:
    ours = [path for path in out.glob("labels/**/*.tif") if is_written_labels(path)]
    for name, signature in SIGNATURES.items():
        if (out / name).is_file():
            with (out / name).open("rb") as file:
                if signature.encode() in file.read(1024):
                    ours.append(out / name)
    inputs = {file.path.resolve() for file in listing.files}
    return {path for path in ours if path.resolve() not in inputs}
