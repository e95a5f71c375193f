"""Segment files one after another, and write their labels, the two tables and the report."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from rulesight.errors import InputError
from rulesight.io.discovery import ImageFile, Listing, find_images
from rulesight.io.labels import write_labels
from rulesight.io.tables import write_table
from rulesight.tasks.segment.inputs import Input, Reader
from rulesight.tasks.segment.options import PredictOptions
from rulesight.tasks.segment.results.field import IMAGES_HEADER, OBJECTS_HEADER, Field, failed_image_row
from rulesight.tasks.segment.results.gallery import Gallery
from rulesight.tasks.segment.results.outputs import IMAGES, OBJECTS, REPORT, clear_outputs, labels_path
from rulesight.tasks.segment.results.tally import Tally

if TYPE_CHECKING:
    from rulesight.tasks.segment.predictor import Segmentation, SegmentPredictor


@dataclass(frozen=True)
class BatchResult:
    n_images: int  # segmented, so without the failures
    n_objects: int
    failures: list[str]  # one line for each image that gave no result
    warnings: list[str]
    report: Path | None


def predict_files(
    predictor: "SegmentPredictor",
    inputs: Sequence[Path],
    out: Path,
    options: PredictOptions | None = None,
    on_progress: Callable[[int, int], None] | None = None,
) -> BatchResult:
    """Segment the images among `inputs`, and write the results in `out`.

    Args:
        on_progress: Called with the number of images done and their total.

    Raises:
        InputError: An input is missing or holds no image, or two IDs clash. Nothing was written.
        RunError: `out` is used or cannot be written.
    """
    listing, options = find_images(inputs), options or PredictOptions()
    Reader(listing.files, options)  # Missing companion files are named before earlier results go.
    clear_outputs(out, listing, overwrite=options.overwrite)
    return write_results(predictor, listing, out, options, on_progress)


def write_results(
    predictor: "SegmentPredictor",
    listing: Listing,
    out: Path,
    options: PredictOptions,
    on_progress: Callable[[int, int], None] | None = None,
) -> BatchResult:
    """Do the work of `predict_files` for images that are already listed, whatever `out` holds."""
    diameter, reader, report = predictor.config.diameter, Reader(listing.files, options), options.report
    tally, gallery = Tally(diameter), Gallery(diameter[0], predictor.config.seed)
    with (
        write_table(out / OBJECTS, OBJECTS_HEADER.split(",")) as objects,
        write_table(out / IMAGES, IMAGES_HEADER.split(",")) as images,
    ):
        for done, file in enumerate(listing.files, start=1):
            try:
                source = reader.read(file)
                field = Field.measured(file, source.image, segment_file(predictor, file, source), diameter)
            except InputError as error:
                tally.failures.append(str(error))
                images.add(failed_image_row(file, str(error)))
            else:
                write_labels(labels_path(out, file), field.segmentation.labels, field.image.pixel_size)
                objects.add(field.object_rows(), field.n_objects)
                images.add(field.image_row())
                tally.add(field)
                if report:
                    gallery.add(field)
            if on_progress:
                on_progress(done, len(listing.files))
    if report:
        from rulesight.tasks.segment.results.report import (
            write_report,  # matplotlib takes longer to import than most batches
        )

        write_report(out / REPORT, predictor, tally, gallery, listing.skipped)
    return BatchResult(
        tally.n_images, tally.n_objects, tally.failures, tally.warnings(), out / REPORT if report else None
    )


def segment_file(predictor: "SegmentPredictor", file: ImageFile, source: Input) -> "Segmentation":
    """Segment what was read from a file. Every InputError names it."""
    try:
        return predictor.segment(source)
    except InputError as error:
        raise InputError(f"{file.path}: {error}") from error
    except MemoryError as error:
        raise InputError(f"{file.path} is too large to segment in memory. Crop it or split it into tiles.") from error
