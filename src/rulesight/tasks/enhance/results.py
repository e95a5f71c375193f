"""What `predict` writes."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from rulesight.io.exchange.tables import write_table
from rulesight.io.listing.discovery import ImageFile, find_images
from rulesight.io.photos import Photo, coloured, read_photo, write_mask, write_photo
from rulesight.runs.folder import REPORT
from rulesight.runs.results import results_folder
from rulesight.tasks.batch import Outcome, Progress, Row, counted, spread, text_table, within_memory
from rulesight.tasks.enhance.config import PredictOptions
from rulesight.tasks.enhance.predictor import Enhancement, EnhancePredictor
from rulesight.tasks.enhance.scoring import TITLE
from rulesight.tasks.report import MOST_SHOWN, PICTURE_SIDE, Section, legend_of, write_report


def predict_files(
    predictor: EnhancePredictor, inputs: Sequence[Path], out: Path, options: PredictOptions, on_progress: Progress
) -> Outcome:
    files, classes, outcome = find_images(inputs).files, predictor.model.classes, Outcome()
    shown, pictures, tally = set(spread(files, MOST_SHOWN)), [], Counter[int]()

    def enhance(file: ImageFile) -> tuple[Photo, Enhancement]:
        with within_memory(file.path):
            photo = read_photo(file.path, may_be_dark=True)
            return photo, predictor.enhance(photo, options)

    with results_folder(out, options.overwrite, (file.path for file in files), lambda: outcome.n_done) as folder:
        with write_table(folder.file("passes.csv"), ["image", "passes"]) as table:
            for file, (photo, result) in outcome.each(files, enhance, on_progress):
                outcome.warnings += photo.warnings
                write_photo(folder.file(f"images/{file.id}.png"), result.image)
                write_mask(folder.file(f"labels/{file.id}.png"), result.labels, classes)
                table.add({"image": file.name, "passes": result.passes})
                tally[round(result.passes)] += 1
                if options.report and file in shown:
                    before, after = (each.thumbnail(PICTURE_SIDE) for each in (photo, Photo(result.image, 255)))
                    labels = coloured(result.labels, classes, after.shape)
                    pictures.append(
                        {
                            f"Before: {file.id}": before,
                            f"After, with passes: {result.passes:.2g}": after,
                            "Classes": labels,
                        }
                    )
        counts: list[Row] = [("Passes", "Images"), *sorted(tally.items())]
        outcome.text = f"Enhanced {counted(outcome.n_done, 'image')}.\n{text_table(counts)}"
        if options.report and outcome.n_done:
            sections = [
                Section("Passes", table=counts),
                Section("Before and after", pictures=pictures, legend=legend_of(classes)),
            ]
            write_report(folder.file(REPORT), TITLE, predictor.folder, outcome, sections)
            outcome.report = out / REPORT
    return outcome
