"""An image file together with the files that the user gave beside it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rulesight.errors import InputError
from rulesight.io.discovery import ImageFile, pair_files
from rulesight.io.images import Image, read_image
from rulesight.io.labels import read_labels
from rulesight.tasks.segment.options import Reading


@dataclass(frozen=True)
class Input:
    """An image, and maps of its spatial shape."""

    image: Image
    boundaries: NDArray[Any] | None = None
    superpixels: NDArray[np.integer] | None = None
    labels: NDArray[np.integer] | None = None


class Reader:
    """Reads listed images. A missing companion file is named when the reader is made, before any work."""

    def __init__(
        self, files: Sequence[ImageFile], options: Reading, labels: Path | None = None, *, some_labels: bool = False
    ) -> None:
        """With `some_labels`, one label file is enough."""
        self.options = options
        self._boundaries = pair_files(files, options.boundaries, "boundary map") if options.boundaries else {}
        self._superpixels = pair_files(files, options.superpixels, "superpixels") if options.superpixels else {}
        self.label_paths = pair_files(files, labels, "labels", partly=some_labels) if labels else {}

    def read(self, file: ImageFile) -> Input:
        """Raise an InputError that names the file at fault."""
        image = read_image(file.path, axes=self.options.axes, pixel_size=self.options.pixel_size)
        shape = image.pixels.shape[:-1]
        axes = "ZYX" if len(shape) == 3 else None

        def read_map(paths: dict[str, Path], *, of_labels: bool) -> NDArray[Any] | None:
            if (path := paths.get(file.id)) is None:
                return None
            values = read_labels(path, axes) if of_labels else read_image(path, axes=axes).pixels.mean(-1, np.float32)
            if values.shape != shape:
                raise InputError(
                    f"{path} has shape {values.shape}, but its image has shape {shape}. "
                    "Export it at the size of the image."
                )
            return values

        return Input(
            image,
            read_map(self._boundaries, of_labels=False),
            read_map(self._superpixels, of_labels=True),
            read_map(self.label_paths, of_labels=True),
        )
