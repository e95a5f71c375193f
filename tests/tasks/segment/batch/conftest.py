"""A threshold in place of a trained model, so that the right results can be worked out on paper."""

import csv
import os
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import ndimage

from rulesight import SegmentConfig
from rulesight.errors import InputError
from rulesight.io.images.lazy import pick_channel
from rulesight.tasks.segment.model.segmenter import Outlines


class Threshold:
    """Objects are the parts above 50. Their scores are their brightness over 200. A pixel of 13 kills the process."""

    device, stamp = "cpu", "threshold"

    def __init__(self, path):
        self.path, self.calls = path, 0
        self.config = SegmentConfig(images="a", out=path, diameter=(8, 20), seed=3, ndim=2)

    def set(self, **changes):
        self.config = self.config.replace(**changes)

    @property
    def folder(self):
        curves = {"evidence": {"loss": [(1, 0.9), (2, 0.4)], "val/score": [(2, 0.7)]}, "policy": {"alpha": [(1, 1)]}}
        info = SimpleNamespace(seed=0, versions={"torch": "2.0"})
        return SimpleNamespace(path=self.path, info=info, read_curves=lambda: curves)

    def cells_round(self, *_):
        return None

    def segment(self, source):
        self.calls += 1
        grey = pick_channel(source.image, source.channel).pixels[..., 0]
        if min(grey.shape[-2:]) < 4:
            raise InputError("is too small.")
        if grey.flat[0] == 13:
            os._exit(1)
        labels, count = ndimage.label((grey > 50) & (True if source.region is None else source.region))
        fit = np.minimum(ndimage.mean(grey, labels, np.arange(1, count + 1)) / 200, 1)
        blank = not grey.any() if source.exposure is None else source.exposure.levels is None
        trust = np.nan if blank else np.minimum(fit + 0.25, 1).sum() / max(count, 1)
        return Outlines(labels, fit, fit - 0.1, blank, fit, trust)


@pytest.fixture
def predictor(tmp_path):
    return Threshold(tmp_path / "run")


@pytest.fixture(scope="session")
def rows():
    def read(path):
        with path.open(encoding="utf-8", newline="") as file:
            return list(csv.DictReader(file))

    return read
