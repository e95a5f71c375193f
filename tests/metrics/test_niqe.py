import csv

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import savemat
from scipy.ndimage import gaussian_filter
from scipy.stats import gennorm
from skimage import data

from rulesight.errors import InputError
from rulesight.io.photos.photo import read_photo
from rulesight.metrics.quality import NiqeModel, fit_asymmetric_gaussian, grey_levels, psnr, ssim


def test_the_published_scores_are_matched(public):
    folder = public("niqe_reference")
    model = NiqeModel.read(folder / "model/modelparameters.mat")
    rows = list(csv.DictReader((folder / "val/expected.tsv").read_text().splitlines(), delimiter="\t"))
    assert len(rows) == 5
    for row in rows:
        rgb = read_photo(folder / "val/images" / row["image"]).rgb()
        studio_range = np.rint(16 + np.tensordot([65.481, 128.553, 24.966], rgb, 1))
        score = model.score(grey_levels(rgb) if row["luma"] == "gray_full_range" else studio_range)
        assert score == pytest.approx(float(row["niqe"]), abs=0.25 if "3" in row["image"] else 0.01), row["image"]


@given(st.floats(0.6, 3), st.floats(0.5, 2))
def test_the_fit_recovers_the_shape_and_both_scales(shape, right):
    half = gennorm.ppf(np.linspace(0.5, 1, 20_001)[1:-1], shape)
    other = gennorm.ppf(np.linspace(0.5, 1, round(20_000 * right) + 1)[1:-1], shape)
    fitted = fit_asymmetric_gaussian(np.concatenate([-half, right * other])[None])
    assert np.ravel(fitted) == pytest.approx([shape, 1, right], rel=0.05)


def test_a_fitted_model_prefers_a_clean_image_to_its_noisy_and_blurred_copies():
    model = NiqeModel.fit(image.astype(float) for image in (data.brick(), data.grass(), data.gravel(), data.coins()))
    clean = data.camera().astype(float)
    noisy = np.rint(clean + np.random.default_rng(0).normal(0, 25, clean.shape))
    assert model.score(clean) < min(model.score(noisy), model.score(np.rint(gaussian_filter(clean, 3))))
    assert np.isnan([model.score(clean[:100, :191]), model.score(0 * clean)]).all()


def test_another_file_is_no_model(tmp_path):
    savemat(tmp_path / "short.mat", {"mu_prisparam": np.zeros((1, 3)), "cov_prisparam": np.eye(3)})
    (tmp_path / "text.mat").write_text("hello")
    for name in "short.mat", "text.mat":
        with pytest.raises(InputError, match=f"{name} is no NIQE model"):
            NiqeModel.read(tmp_path / name)


def test_psnr_and_ssim_of_flat_pictures():
    first, second = np.full((3, 16, 16), 0.2), np.full((3, 16, 16), 0.3)
    assert psnr(first, second) == pytest.approx(20)
    assert ssim(first, second) == pytest.approx((2 * 0.06 + 1e-4) / (0.13 + 1e-4))
