"""Looking before the long work: `--dry-run` and `--preview`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from rulesight.errors import InputError, RunError
from rulesight.io.images.lazy import pick_channel
from rulesight.runs.folder import PREVIEW
from rulesight.tasks.segment.batch.run import list_images
from rulesight.tasks.segment.images.dataset import shuffled_time_points, with_geometry
from rulesight.tasks.segment.images.listed import ImageList, ListedImage, list_inputs, naming
from rulesight.tasks.segment.images.tiles import memory_need, plan_tiles
from rulesight.tasks.segment.images.working import check_fits, spacing_of
from rulesight.tasks.segment.learn.plan import plan_as_text
from rulesight.tasks.segment.report.preview import is_written_preview, window_round, write_preview
from rulesight.tasks.segment.settings import PredictOptions, SegmentConfig

_COLUMNS = ("ID", "Axes", "Shape", "Type", "Channels", "Pixel size, µm", "Diameters, px", "Tiles", "Memory, GB")


class Inspection:
    """The inputs of a training or, if `paths` and `options` are given, of a prediction with the run's `config`."""

    def __init__(
        self, config: SegmentConfig, paths: Sequence[Path] = (), options: PredictOptions | None = None
    ) -> None:
        self.is_training = options is None
        if options is None:
            inputs: ImageList = list_inputs(config.images, config, labels=config.labels, some_labels=True)
            config = with_geometry(config, inputs) if inputs.entries else config
        else:
            inputs = list_images(paths, options, config)
        self.config, self.skipped, self.failures = config, inputs.skipped, inputs.failures
        self.tile, self.entries = options.tile if options else None, []
        for entry in inputs.entries:
            try:
                with naming(entry):
                    check_fits(entry.source, config)
                self.entries.append(entry)
            except InputError as error:
                self.failures.append(str(error))

    def _diameters(self, entry: ListedImage) -> tuple[float, float]:
        scale, (low, high) = float(spacing_of(entry.source, self.config)[-1]), self.config.diameter_px
        return low / scale, high / scale

    def _row(self, entry: ListedImage) -> tuple[str, ...]:
        source, tiles = entry.source, plan_tiles(entry.source, self.config, self.tile)
        steps = " x ".join(f"{step:.4g}" for step in source.pixel_size or ())
        return (
            source.id,
            source.axes,
            "x".join(map(str, source.stored_shape)),
            source.dtype,
            ", ".join(source.channel_names) or str(source.n_channels),
            f"{steps} ({source.pixel_source})" if steps else "unknown",
            "{:.3g} to {:.3g}".format(*self._diameters(entry)),
            str(len(tiles)),
            f"{memory_need(source, self.config, tiles) / 1e9:.1f}",
        )

    def to_text(self) -> str:
        """List the images as their headers describe them, and what is left out."""
        rows = [_COLUMNS, *map(self._row, self.entries)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        lines += [f"Warning: {entry.source.id}: {text}" for entry in self.entries for text in entry.source.warnings]
        lines += [f"Skipped: {path} ({reason})" for path, reason in self.skipped]
        summary = f"Usable: {len(self.entries)}. Failed: {len(self.failures)}. Skipped: {len(self.skipped)}."
        lines.append(f"{summary} Memory is an estimate for each worker.")
        return "\n".join([*lines, "", plan_as_text(self.config)] if self.is_training else lines)

    def preview(self, count: int, out: Path) -> Path:
        """Draw the stated diameters on `count` fields, and give the picture's path."""
        if (out / PREVIEW).exists() and not is_written_preview(out / PREVIEW):
            raise RunError(f"{out / PREVIEW} is another program's file, and is kept. Choose another --out.")
        fields = []
        for entry, t in shuffled_time_points(self.entries, self.config.seed):
            source, diameters = entry.source, self._diameters(entry)
            window = window_round(list(np.divide(source.shape, 2)), source.shape, max(2048, int(6 * diameters[1])))
            try:
                image = source.read(t, window)
                with naming(entry):
                    pixels = pick_channel(image, entry.channel).pixels
            except InputError as error:
                self.failures.append(str(error))
                continue
            fields.append((source.id, pixels.reshape(pixels.shape[-3:]), diameters))
            if len(fields) == count:
                break
        if not fields:
            raise InputError(self.failures[0])
        write_preview(out / PREVIEW, fields)
        return out / PREVIEW
