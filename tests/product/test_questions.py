"""The worked examples of the manual, on synthetic experiments with known answers."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile
from scipy import ndimage
from scipy.spatial import KDTree

PAGE = (Path(__file__).parents[2] / "docs/questions.md").read_text(encoding="utf-8")
PLACES = np.moveaxis(np.indices((240, 300)), 0, -1)
GRID = PLACES[30::60, 30::60].reshape(-1, 2)


@pytest.fixture
def ask(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    commands = [shlex.split(each.replace("\\\n", " ")) for each in re.findall("```sh\n(.*?)```", PAGE, re.DOTALL)]
    return lambda folder: cli(*next(words[1:] for words in commands if words[3] == folder))


def discs(centres, radii):
    away, nearest = KDTree(centres).query(PLACES)
    return 1.0 * (away < np.broadcast_to(radii, len(centres))[nearest])


def save(name, *channels, blur=0.6):
    Path(name).parent.mkdir(exist_ok=True)
    light = ndimage.gaussian_filter(np.squeeze(channels), blur, axes=(-2, -1))
    pixels = np.random.default_rng(list(name.encode())).poisson(light).astype(np.uint16)
    tifffile.imwrite(name, pixels, imagej=True, metadata={"axes": "CYX"[-pixels.ndim :]})


def test_the_drug_moves_the_protein_into_the_nucleus(ask):
    Path("layout.csv").write_text(re.search("```csv\n(.*?)```", PAGE, re.DOTALL)[1])
    nuclei, cells = discs(GRID[::2], 10), discs(GRID[::2], 20)
    for well, _, dose in pd.read_csv("layout.csv").to_numpy():
        save(f"plate/{well}_dna.tif", 50 + 500 * nuclei)
        save(f"plate/{well}_gfp.tif", 100 + PLACES[..., 1] + 300 * (cells + nuclei * (1 if dose else -0.5)), blur=0)
    ask("plate")
    conditions = pd.read_csv("moved/conditions.csv").set_index("treatment")
    assert conditions.filter(like="c2_ratio").iloc[:, 0].to_dict() == pytest.approx({"DMSO": 0.5, "drug": 2}, rel=0.05)


def test_each_nucleus_has_its_number_of_foci(ask):
    counts = np.arange(len(GRID)) % 7
    turns = np.exp(2j * np.pi * np.arange(6) / 6)
    foci = np.vstack(
        [centre + 8 * np.c_[turns.real, turns.imag][:count] for centre, count in zip(GRID, counts, strict=True)]
    )
    nuclei, spots = discs(GRID, 15), np.exp(-(KDTree(foci).query(PLACES)[0] ** 2) / 3)
    lone = np.exp(-(KDTree(GRID).query(PLACES)[0] ** 2) / 3)
    save("damage/a.tif", 50 + 500 * nuclei, 50 + 100 * nuclei + 150 * spots, 50 + 100 * nuclei + 200 * (spots + lone))
    ask("damage")
    objects = pd.read_csv("foci/objects.csv")
    assert objects["n_colocalised"].tolist() == counts[KDTree(GRID).query(objects[["y_px", "x_px"]])[1]].tolist()
    assert pd.read_csv("foci/images.csv")["positive_frac"][0] == np.mean(counts >= 5)


def test_wells_of_one_treatment_have_like_profiles(ask):
    Path("layout.csv").write_text(re.search("```csv\n(.*?)```", PAGE, re.DOTALL)[1])
    gain = 1 - (((PLACES - (120, 150)) / 300) ** 2).sum(-1)
    for number, (well, _, dose) in enumerate(pd.read_csv("layout.csv").to_numpy()):
        centres = GRID[number % 2 :: 2]
        grain = ndimage.gaussian_filter(np.random.default_rng(number).normal(size=gain.shape), 1.5)
        save(f"painted/{well}_dna.tif", gain * (1000 + 9000 * discs(centres, 10)))
        save(f"painted/{well}_mito.tif", gain * (1000 + 9000 * discs(centres, 22) * (1 + grain * (0.1 + dose / 20))))
    ask("painted")
    profiles = pd.read_csv("screen/profiles.csv").set_index("Metadata_treatment")
    contrast = profiles["Cytoplasm_Texture_Variance_mito_3_00_256"]
    assert len(profiles) == 6
    assert contrast["drug"].min() > contrast["DMSO"].max()
    assert profiles["Nuclei_Intensity_MeanIntensity_dna"].std() < 0.02 * 10000 / 65535


def test_the_section_has_its_share_of_positive_nuclei(ask):
    density = discs(GRID[1::4], 10)[..., None] * (0.2, 0.36, 0.45) + discs(GRID, 10)[..., None] * (0.36, 0.34, 0.15)
    density[discs(GRID[1::4], 10) > 0] -= (0.3, 0.28, 0.12)
    light = np.random.default_rng(0).normal((230, 215, 195) * 10**-density, 1.5)
    Path("slides").mkdir()
    tifffile.imwrite("slides/a.tif", light.round().astype(np.uint8), photometric="rgb")
    ask("slides")
    assert pd.read_csv("ki67/images.csv")["positive_frac"][0] == 0.25


def test_the_powder_has_its_d50(ask):
    radii = np.linspace(7, 19, len(GRID))
    save("powder/a.tif", 100 + 400 * discs(GRID, radii))
    ask("powder")
    assert pd.read_csv("grains/sizes.csv")["d50_um"][0] == pytest.approx(np.median(radii), rel=0.03)


def test_the_colony_has_its_doubling_time(ask):
    """Six cells divide every eight frames, which is four hours, each at a time of its own."""
    cells = [
        (np.array([y, x], float), age, 0)
        for age, (y, x) in zip((0, 1, 3, 4, 5, 7), PLACES[60::120, 50::100].reshape(-1, 2), strict=True)
    ]
    for frame in range(17):
        save(
            f"movie/colony_t{frame:03}.tif",
            50 + 500 * discs([each[0] for each in cells], [6.5 + each[1] / 4 for each in cells]),
        )
        grown = []
        for place, age, generation in cells:
            axis = np.eye(2)[generation % 2]
            if age == 7:
                grown += [(place + sign * 9 * axis, 0, generation + 1) for sign in (-1, 1)]
            else:
                home = PLACES[60::120, 50::100].reshape(-1, 2)
                outwards = np.sign(place - home[KDTree(home).query(place)[1]])
                grown.append((place + 0.6 * outwards, age + 1, generation))
        cells = grown
    ask("movie")
    assert pd.read_csv("growth/growth.csv").filter(regex="doubling.*_h").iloc[0, 0] == pytest.approx(4, rel=0.05)
    assert pd.read_csv("growth/tracks.csv")["parent_track"].nunique() == 18
