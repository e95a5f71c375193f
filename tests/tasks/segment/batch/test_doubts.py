"""Doubtful images, by the threshold's trust, which is an object's brightness over 200, plus 0.25."""

import re

import numpy as np
import pytest
import tifffile
from skimage import data

from rulesight.tasks.segment.batch.run import predict_files
from rulesight.tasks.segment.find import find_in_files
from rulesight.tasks.segment.settings.find import FindSettings
from rulesight.tasks.segment.settings.options import PredictOptions


@pytest.fixture
def predict(tmp_path, predictor):
    def run(fields, **options):
        for name, pixels in fields.items():
            tifffile.imwrite(tmp_path / f"{name}.tif", pixels, imagej=True, metadata={"axes": "CYX"[-pixels.ndim :]})
        paths = [tmp_path / f"{name}.tif" for name in fields]
        return predict_files(predictor, paths, tmp_path / "out", PredictOptions(**options))

    return run


def square(value, side=11):
    return np.pad(np.full((side, side), value, np.uint8), 20)


def test_a_doubtful_image_is_flagged_and_named_before_any_other_warning(predict, rows, tmp_path):
    result = predict({"blank": square(0), "clear": square(200), "dim": square(52)})
    found = [(row["status"], row["trust"], row["flags"]) for row in rows(tmp_path / "out/images.csv")]
    assert found == [("blank", "", ""), ("ok", "1", ""), ("ok", "0.51", "doubtful")]
    assert [row["confidence"] for row in rows(tmp_path / "out/objects.csv")] == ["1", "0.26"]
    first, _ = result.warnings
    assert first.startswith("The outlines are doubtful in 1 of 3 images: dim (trust 0.51).")
    assert [flag in first for flag in ("--diameter", "segment train", "--channel")] == [False, True, False]
    page = result.report.read_text()
    assert page.index("are doubtful in") < page.index("Images segmented")


def test_a_wrong_size_is_named_with_the_diameters_to_try(tmp_path):
    tifffile.imwrite(tmp_path / "coins.tif", data.coins())
    settings = FindSettings(diameter=(6, 14), objects="bright", report=False)
    warning = find_in_files(settings, [tmp_path / "coins.tif"], tmp_path / "out", "cpu", print).warnings[0]
    low, high = re.search(r"The likely cause is the size: .* --diameter (\d+) (\d+)", warning).groups()
    assert 20 < int(low) < 45 < int(high) < 90


def test_a_further_channel_is_named_as_a_cause_and_keeps_its_place_before_later_columns(predict, rows, tmp_path):
    result = predict({"a": square(200), "b": np.stack([square(52), square(9)])}, channel="1", report=False)
    assert "--channel" in result.warnings[0]
    one, two = rows(tmp_path / "out/objects.csv")
    assert list(two)[24:33] == [f"c{n}_{name}" for n in "12" for name in ("mean", "min", "max", "sum")] + ["confidence"]
    assert [(row["c2_mean"], row["confidence"]) for row in (one, two)] == [("", "1"), ("9", "0.26")]


def test_the_empty_tiles_of_a_slide_do_not_lower_its_trust(predict, rows, tmp_path):
    predict({"slide": np.pad(square(200), (0, 500), constant_values=5)}, tile=128, report=False)
    assert float(rows(tmp_path / "out/images.csv")[0]["trust"]) == pytest.approx(1, abs=1e-3)
