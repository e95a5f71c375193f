"""Compartments, spots and stains, on synthetic experiments with known answers."""

import numpy as np
import pandas as pd
import pytest
import tifffile
from scipy import ndimage
from scipy.spatial import KDTree, distance
from skimage.color import rgb_from_hdx, rgb_from_hed

import rulesight


def cells_on_a_grid(rng, shape=(400, 480), pitch=80, radii=(10, 28)):
    """Give the labels of the nuclei, and those of their cells."""
    grid = np.stack(np.meshgrid(*(np.arange(pitch / 2, side, pitch) for side in shape)), -1).reshape(-1, len(shape))
    away, nearest = KDTree(grid + rng.uniform(-6, 6, grid.shape)).query(np.moveaxis(np.indices(shape), 0, -1))
    return tuple((nearest + 1) * (away < radius) for radius in radii)


def uneven(kind, shape):
    y, x = np.indices(shape) / np.reshape(shape, (2, 1, 1))
    return {
        "slope": 100 + 300 * x + 100 * y,
        "vignette": 500 * np.cos(np.hypot(y - 0.45, x - 0.55)) ** 4,
        "glow": 100 + 300 * np.exp(-((y - 0.3) ** 2 + (x - 0.6) ** 2) / 0.18),
    }[kind]


@pytest.mark.parametrize("kind", ["slope", "vignette", "glow"])
@pytest.mark.parametrize("more", [{}, {"cells": 1}])
def test_the_ratio_of_nucleus_to_ring_is_within_3_percent_under_an_uneven_background(kind, more):
    rng = np.random.default_rng(0)
    nuclei, cells = cells_on_a_grid(rng)
    ratios, ground = rng.uniform(0.5, 3, nuclei.max() + 1), uneven(kind, nuclei.shape)
    image = rng.poisson(ground + 200 * np.where(nuclei, ratios[nuclei], cells > 0)).astype(np.uint16)
    found = rulesight.measure(image, nuclei, ring=4, background=True, **more)
    assert found.table["c1_ratio"].to_numpy() == pytest.approx(ratios[1:], rel=0.03)
    assert found.background == pytest.approx([ground.mean()], rel=0.01)
    assert rulesight.measure(image, nuclei, ring=4).table["c1_ratio"].to_numpy() != pytest.approx(ratios[1:], rel=0.1)


@pytest.mark.parametrize("steps", [(1, 1), (3, 1, 1)])
def test_a_ring_has_its_width_and_never_enters_a_neighbour_or_its_ring(steps):
    labels = np.zeros((9, 20, 30)[-len(steps) :], int)
    labels[..., 8:12, 8:12], labels[..., 8:12, 12:16] = 5, 9
    if len(steps) == 3:
        labels[:4] = labels[5:] = 0
    beyond = ndimage.distance_transform_edt(labels == 0, steps) > 3
    image = np.where((labels > 0) | beyond, 1000, np.where(np.indices(labels.shape)[-1] < 12, 10, 20))
    assert rulesight.measure(image, labels, ring="3um", pixel_size=steps).table["ring_c1_mean"].tolist() == [10, 20]


@pytest.mark.parametrize(
    ("shape", "pitch", "radii"), [((300, 300), 75, (9, 25)), ((300, 300), 50, (9, 27)), ((50, 100, 100), 50, (7, 17))]
)
def test_cells_of_any_brightness_grow_to_their_edges_and_keep_the_labels_of_their_nuclei(shape, pitch, radii):
    rng = np.random.default_rng(0)
    nuclei, cells = cells_on_a_grid(rng, shape, pitch, radii)
    stain = np.append(0, rng.uniform(40, 200, cells.max()))[cells]
    image = np.stack([500.0 * (nuclei > 0), 50 + stain]) + rng.normal(0, 5, (2, *shape))
    found, size = rulesight.measure(image, 3 * nuclei, cells=2), "area_px" if len(shape) == 2 else "volume_vox"
    assert np.mean((found.cells == 3 * cells)[(cells > 0) | (found.cells > 0)]) > 0.9
    assert (found.table[f"cell_{size}"] == found.table[f"cytoplasm_{size}"] + found.table[size]).all()
    assert found.table["cytoplasm_c1_mean"].abs().max() < 1


@pytest.mark.parametrize("tile", [[], ["--tile", 120]])
def test_the_ready_model_outlines_the_cell_round_each_nucleus(tile, cli, tmp_path):
    rng = np.random.default_rng(0)
    nuclei, cells = cells_on_a_grid(rng, (160, 240), radii=(10, 24))
    light = 100 + ndimage.gaussian_filter([900.0 * (nuclei > 0), 400.0 * (cells > 0)], (0, 1, 1))
    tifffile.imwrite(tmp_path / "a.tif", rng.poisson(light).astype("u2"), imagej=True, metadata={"axes": "CYX"})
    asked = "--channel", 1, "--cells", 2, "--diameter", 15, 28, "--objects", "bright", "--no-report", *tile
    cli("segment", "find", tmp_path / "a.tif", *asked, "--out", out := tmp_path / "out")
    table = pd.read_csv(out / "objects.csv")
    assert table["cell_area_px"].tolist() == pytest.approx([np.pi * 24**2] * 6, rel=0.15)
    found_nuclei, found_cells = (tifffile.imread(out / kind / "a.tif") for kind in ("labels", "cells"))
    assert np.array_equal(found_cells * (found_nuclei > 0), found_nuclei)


def test_a_flat_field_evens_out_the_heights_of_spots_and_makes_none_of_the_noise_in_dim_corners():
    y, x = np.indices((384, 384))
    gain = 1 - 0.8 * (np.hypot(y - 192, x - 192) / 272) ** 2
    light = 200 + sum(2000 * np.exp(-((y - at) ** 2 + (x - at) ** 2) / 3.2) for at in (20, 100, 192))
    image = np.random.default_rng(0).normal(light * gain, 10)
    found = rulesight.measure(image, 0 * y, spots=1, spot_diameter=3, flat_field=gain)
    assert found.spots["height"].tolist() == pytest.approx([2000 * gain.mean()] * 3, rel=0.1)


def test_a_nucleus_without_a_stained_cell_stays_itself():
    nuclei, _ = cells_on_a_grid(rng := np.random.default_rng(0), (160, 160))
    assert np.array_equal(rulesight.measure(rng.poisson(100, nuclei.shape), nuclei, cells=1).cells, nuclei)


def spots_at(places, shape, sigma):
    profiles = [
        np.exp(-((np.arange(side) + 0.5 - at[:, None]) ** 2) / (2 * each**2))
        for side, at, each in zip(shape, places.T, sigma, strict=True)
    ]
    return np.einsum("sy,sx->yx" if len(shape) == 2 else "sz,sy,sx->zyx", *profiles, optimize=True)


@pytest.mark.parametrize(
    ("shape", "steps", "diameter"), [((400, 480), (1, 1), 3), ((400, 480), (1, 1), 6), ((24, 160, 160), (2, 1, 1), 4)]
)
def test_spots_at_five_times_the_noise_are_found_between_pixels_also_in_bright_nuclei(shape, steps, diameter):
    rng = np.random.default_rng(0)
    nuclei = np.broadcast_to(cells_on_a_grid(rng, shape[-2:], radii=(26,))[0], shape)
    places = rng.uniform(2, np.subtract(shape, 2), (900, len(shape)))
    places = places[~np.tril(distance.cdist(places * steps, places * steps) < 3 * diameter, -1).any(1)]
    # The edge is 3 to 6 times as high as these spots. On its slope they make no peak, and look like a bumpy outline.
    # Brighter spots at an edge have a test of their own.
    depth = ndimage.distance_transform_edt(nuclei > 0) - ndimage.distance_transform_edt(nuclei == 0)
    depth = depth[*places.astype(int).T] / diameter
    places = places[(depth < -2) | (depth > 1.5)]
    ground = 100 + 300 * ndimage.gaussian_filter(1.0 * (nuclei > 0), 1)
    light = ground + 5 * np.sqrt(ground) * spots_at(places, shape, diameter / 2.355 / np.array(steps))
    found = rulesight.measure(rng.poisson(light), nuclei, spots=1, spot_diameter=diameter, pixel_size=steps)
    misses = distance.cdist(places, found.spots[["z_px", "y_px", "x_px"][-len(shape) :]]).min(1)
    assert 2 * (misses < 2).sum() / (len(places) + len(found.spots)) > 0.95
    assert np.median(misses) < 0.35
    counts = np.bincount(nuclei[*places.astype(int).T], minlength=nuclei.max() + 1)[1:]
    assert np.abs(found.table["n_spots"] - counts).sum() <= 0.05 * counts.sum() + 1


@pytest.mark.parametrize("kind", ["plain", "dim", "blurred", "padded", "uneven"])
def test_a_blank_megapixel_has_under_one_false_spot(kind):
    rng, shape = np.random.default_rng(1), (1400, 1400)
    image = rng.poisson({"dim": 2, "uneven": uneven("glow", shape) ** 2 / 100}.get(kind, 100), shape).astype(float)
    image = ndimage.gaussian_filter(image, 0.8 * (kind == "blurred"))
    image[:, : 900 * (kind == "padded")] = 0
    assert len(rulesight.measure(image, np.zeros(shape, int), spots=1, spot_diameter=3).spots) <= 1


@pytest.mark.parametrize(
    ("stains", "vectors", "second"), [("he", rgb_from_hed, "eosin_od"), ("hdab", rgb_from_hdx, "dab_od")]
)
@pytest.mark.parametrize(("dtype", "white"), [("u1", 255), ("u2", 4095), ("u2", 65535), ("f4", 1)])
def test_the_densities_of_mixed_stains_come_back_at_any_bit_depth(stains, vectors, second, dtype, white):
    densities, labels = (
        np.array([(0, 0), (0.6, 0), (0.3, 0.5), (0.2, 0.1)]),
        np.arange(4).repeat(5) * np.ones((5, 1), int),
    )
    light = white * 10 ** -(densities @ (vectors[:2] / np.linalg.norm(vectors[:2], axis=1, keepdims=True)))
    image = (light if white == 1 else light.round()).astype(dtype)[labels]
    table = rulesight.measure(image, labels, stains=stains, positive=f" {second.upper()} >= 0.2").table
    assert table[["hematoxylin_od", second]].to_numpy() == pytest.approx(densities[1:], abs=0.01)
    assert table["positive"].tolist() == [0, 1, 0]


def grid(pitch, radius, side=384):
    y, x = np.indices((side, side))
    away = np.hypot(y % pitch - pitch / 2, x % pitch - pitch / 2)
    return away, (y // pitch * 99 + x // pitch + 1) * (away <= radius)


@pytest.mark.parametrize(("pitch", "reach", "wave"), [(128, 40, 0), (96, 38, 0), (64, 16, 60), (48, 22, 20)])
def test_wide_cytoplasm_is_not_taken_for_the_ground_and_a_wavy_ground_is_followed(pitch, reach, wave):
    (away, nuclei), (y, x) = grid(pitch, 8), 2 * np.pi * np.indices((384, 384)) / 384
    light = 200 + wave * np.sin(x) * np.cos(y) + 100 * (away <= reach) + 100 * (nuclei > 0)
    found = rulesight.measure(np.random.default_rng(0).normal(light, 3), nuclei, background=True, ring=3)
    assert found.table["c1_ratio"].to_numpy() == pytest.approx(2, rel=0.03)


@pytest.mark.parametrize(("radius", "diameter", "depth"), [(10, 5, 1), (6, 3, 1), (9, 3, 30)])
def test_the_rims_of_small_smooth_nuclei_are_no_spots(radius, diameter, depth):
    away = np.hypot(grid(48, radius, 144)[0], np.arange(depth)[:, None, None] - depth // 2).squeeze()
    image = np.random.default_rng(0).poisson(20 + ndimage.gaussian_filter(200.0 * (away <= radius), 1))
    assert len(rulesight.measure(image, away <= radius, spots=1, spot_diameter=diameter).spots) <= 1


@pytest.mark.parametrize("ground", ["a bright speck", "single photons", "clipped", "no noise"])
def test_spots_are_counted_on_an_awkward_ground(ground):
    rng, light = np.random.default_rng(0), np.exp(-(grid(64, 0)[0] ** 2) / 3.2)
    image = {
        "a bright speck": rng.normal(100 + 20 * light, 3) + np.pad([[1e5]], (3, 380)),
        "single photons": rng.poisson(0.05 + 6 * light),
        "clipped": rng.normal(30 * light - 6, 3).clip(0),
        "no noise": (100 + 50 * light).round(),
    }[ground]
    assert 36 <= len(rulesight.measure(image, np.zeros(image.shape, int), spots=1, spot_diameter=3).spots) <= 37


Y, X = np.indices((200, 200)) + 0.5
AWAY = np.hypot(Y - 100, X - 100)
LATTICE = np.array([(40 * row + 20, 40 * column + 20.3) for row, column in np.ndindex(5, 5)])


def foci(width, places=LATTICE):
    return spots_at(np.array(places), Y.shape, [width / 2.355] * 2)


def spots_in(light, labels=0 * Y, diameter=3, most=None):
    image = np.random.default_rng(0).poisson(light).clip(0, most)
    return rulesight.measure(image, labels.astype(int), spots=1, spot_diameter=diameter).spots


@pytest.mark.parametrize("depth", [3, 1.5, 0, -5])
def test_spots_twice_as_high_as_the_edge_of_a_nucleus_are_found_on_it_and_beside_it(depth):
    turns = np.arange(12) * np.pi / 6
    places = 100 + (60 - depth) * np.c_[np.sin(turns), np.cos(turns)]
    light = 100 + 300 * ndimage.gaussian_filter(1.0 * (AWAY < 60), 1) + 600 * foci(3, places)
    assert len(spots_in(light, AWAY < 60)) == 12


@pytest.mark.parametrize("height", [300, 3000])
@pytest.mark.parametrize("line", ["slanted", "short", "crossing", "ring", "rim"])
def test_fibres_and_stained_rims_are_no_spots(line, height):
    away = {
        "slanted": (Y - 0.6 * X - 30) / 1.17,
        "short": np.hypot(Y - 100, np.maximum(np.abs(X - 100) - 40, 0)),
        "crossing": np.minimum(np.abs(Y - 100), np.abs(X - 100)),
        "ring": AWAY - 15,
        "rim": AWAY - 58,
    }[line]
    assert spots_in(100 + 100 * (AWAY < 60) + height * np.exp(-(away**2) / 3.2), AWAY < 60).empty


@pytest.mark.parametrize("diameter", [2, 3, 5])
def test_hot_pixels_of_any_height_are_no_spots(diameter):
    light = np.full(Y.shape, 200.0)
    light[10::20, 10::20] += np.geomspace(60, 40000, 100).reshape(10, 10)
    assert spots_in(light, diameter=diameter).empty


@pytest.mark.parametrize(("size", "contrast"), [(1.3, 0.1), (1.3, 0.25), (0.8, 0.2), (2.5, 0.15)])
def test_the_grain_of_chromatin_is_no_spots_and_hides_no_foci(size, contrast):
    nuclei = grid(50, 20, 200)[1]
    grain = ndimage.gaussian_filter(np.random.default_rng(1).normal(size=Y.shape), size)
    light = 100 + ndimage.gaussian_filter(1000.0 * (nuclei > 0), 1) * (1 + contrast * grain / grain.std()).clip(0)
    assert len(spots_in(light, nuclei)) <= 2  # in 16 nuclei
    places = [(50 * row + 22, 50 * column + 29) for row, column in np.ndindex(4, 4)]
    assert 16 <= len(spots_in(light + 12000 * contrast * foci(3, places), nuclei)) <= 18


@pytest.mark.parametrize(("pitch", "height"), [(8, 200), (7, 200), (7, 600)])
def test_foci_that_fill_a_nucleus_are_not_taken_for_its_grain(pitch, height):
    rows = pitch * (np.arange(-5, 6) + np.arange(-5, 6)[:, None] * np.exp(1j * np.pi / 3))
    places = 100 + np.c_[rows.real[abs(rows) < 17], rows.imag[abs(rows) < 17]]
    assert len(spots_in(50 + 100 * (AWAY < 20) + height * foci(3, places), AWAY < 20)) >= 0.9 * len(places)


@pytest.mark.parametrize(("width", "height"), [(3, 5000), (3, 50000), (6, 5000), (9, 150)])
def test_burnt_out_and_large_foci_count_once(width, height):
    assert len(spots_in(20 + height * foci(width), most=255)) == len(LATTICE)


def test_spots_in_a_range_of_sizes_have_their_width_area_and_light_and_wider_ones_are_left_out():
    widths = np.resize([3, 5, 7, 13], len(LATTICE))
    light = 200 + 400 * sum(foci(width, LATTICE[widths == width]) for width in set(widths))
    found = spots_in(light, diameter=(3, 7))
    true = widths[KDTree(LATTICE).query(found[["y_px", "x_px"]])[1]]
    assert sorted(true) == sorted(widths[widths < 13])
    assert found["diameter_px"].to_numpy() == pytest.approx(true, rel=0.15)
    assert found["area_px"].to_numpy() == pytest.approx(np.pi * true**2 / 4, rel=0.25, abs=2)  # whole pixels
    assert found["sum"].to_numpy() == pytest.approx(400 * 2 * np.pi * (true / 2.355) ** 2, rel=0.15)


@pytest.mark.parametrize("depth", [1, 15])
def test_spots_in_two_channels_are_paired_one_to_one(depth):
    shape, labels = (depth, 60, 120), np.ones((depth, 60, 1), int) * np.repeat([4, 9], 60)
    flat = [(15, 15), (15, 45), (45, 30), (30, 90)], [(16, 15.5), (15, 45), (45, 50), (45, 100), (12, 75)]
    places = [np.c_[np.full(len(each), depth / 2), each] for each in flat]
    image = np.random.default_rng(0).poisson([50 + 400 * spots_at(each, shape, [1.3] * 3) for each in places])
    found = rulesight.measure(image.squeeze(), labels.squeeze(), spots=(1, 2), spot_diameter=3)
    counts = found.table[["n_spots", "n_spots_a", "n_spots_b", "n_colocalised"]]
    assert counts.to_numpy().tolist() == [[6, 3, 3, 2], [3, 1, 2, 0]]
    assert found.spots.groupby("channel")["colocalised"].sum().tolist() == [2, 2]
    pearson = [np.corrcoef(image[:, labels == label])[0, 1] for label in (4, 9)]
    assert found.table["pearson"].tolist() == pytest.approx(pearson)


def test_manders_coefficients_are_the_shares_of_overlap_whatever_the_offset():
    image = np.full((2, 20, 40), 500)
    image[0, 5:15, :20] += 300
    image[1, 5:15, 15:25] += 80
    table = rulesight.measure(image, np.ones((20, 40), int), spots=(1, 2), spot_diameter=3).table
    assert table[["manders_a", "manders_b"]].to_numpy()[0] == pytest.approx([0.25, 0.5])


@pytest.mark.parametrize("reach", [30, 35, 39])  # cells on 69, 87 and 96% of the field
@pytest.mark.parametrize("slope", [0, 0.3])
def test_in_a_monolayer_the_background_is_the_bare_ground_and_cells_reach_their_edges(reach, slope):
    (away, nuclei), rng = grid(64, 9, 256), np.random.default_rng(0)
    ground = 100 + slope * np.indices(away.shape)[1]
    image = rng.poisson(ground + ndimage.gaussian_filter(400.0 * (away < reach), 1) + 400 * (nuclei > 0))
    found = rulesight.measure(image, nuclei, background=True, ring=3, cells=1)
    assert found.background[0] == pytest.approx(ground.mean(), abs=8)  # 2% of the cytoplasm's height
    assert found.table["c1_ratio"].to_numpy() == pytest.approx(2, rel=0.05)
    assert found.table["cell_area_px"].to_numpy() == pytest.approx((away < reach).sum() / 16, rel=0.08)


def test_a_field_without_any_bare_ground_is_warned_of():
    nuclei = grid(64, 9, 256)[1]
    image = np.random.default_rng(0).poisson(500 + 400 * (nuclei > 0))
    assert "cover the whole field" in rulesight.measure(image, nuclei, background=True, ring=3).warnings[0]


def test_a_membrane_stain_gives_whole_cells():
    nuclei, cells = cells_on_a_grid(rng := np.random.default_rng(0), (240, 240), 48, (9, 99))
    walls = ndimage.gaussian_filter(1.0 * (ndimage.morphological_gradient(cells, 2) > 0), 1)
    found = rulesight.measure(rng.poisson(30 + 300 * walls), nuclei, cells=1)
    assert np.mean((found.cells == cells)[48:-48, 48:-48]) > 0.9


@pytest.mark.parametrize("shape", [(160, 160), (40, 80, 80)])
def test_cells_and_their_nuclei_have_one_table_whichever_were_outlined(shape):
    nuclei, cells = cells_on_a_grid(rng := np.random.default_rng(0), shape, 40, (6, 13))
    image = rng.poisson([20 + 400 * (nuclei > 0), 20 + 200 * (cells > 0) + 200 * (nuclei > 0)])
    inner, outer = (rulesight.measure(image[1], each).table for each in (nuclei, cells))
    grown, split = rulesight.measure(image, nuclei, cells=2).table, rulesight.measure(image, cells, nuclei=1).table
    for name in "diameter_px", "feret_max_px", "x_px", "circularity" if len(shape) == 2 else "sphericity":
        assert grown[f"cell_{name}"].to_numpy() == pytest.approx(outer[name], rel=0.12)
        assert split[f"nucleus_{name}"].to_numpy() == pytest.approx(inner[name], rel=0.12)
    assert split["c2_ratio"].to_numpy() == pytest.approx(420 / 220, rel=0.05)


@pytest.mark.parametrize("steps", [(1, 1, 1), (2, 1, 1)])
def test_balls_and_spheroids_have_their_surface_and_sphericity(steps):
    z, y, x = (np.indices((44 // steps[0], 44, 44)).T * steps - 21.7).T
    for long, surface in (10, 4 * np.pi * 100), (20, 2147.84):
        labels = 1 * ((z / long) ** 2 + (y / 10) ** 2 + (x / 10) ** 2 < 1)
        row = rulesight.measure(labels, labels, pixel_size=np.divide(steps, 2)).table.iloc[0]
        assert row["surface_area_um2"] == pytest.approx(surface / 4, rel=0.04)
        assert row["sphericity"] == pytest.approx(4 * np.pi * (100 * long) ** (2 / 3) / surface, rel=0.04)


@pytest.mark.parametrize("value", [0, 255, 90])
@pytest.mark.parametrize("kind", ["frame", "thin", "turned", "gap", "round"])
def test_objects_that_padding_cuts_are_flagged_and_no_others(kind, value):
    labels = grid(40, 12, 200)[1]
    is_padding = {
        "frame": np.maximum(np.abs(Y - 100), np.abs(X - 100)) > 78,
        "thin": X < 3,
        "turned": np.abs(Y - 100) + np.abs(X - 100) > 110,
        "gap": (Y > 100) & (X > 100),
        "round": AWAY > 95,
    }[kind]
    labels = np.roll(labels, -8 * (kind == "thin"), axis=1) * ~is_padding
    image = np.where(is_padding, value, np.random.default_rng(0).poisson(40 + 100 * (labels > 0))).astype(np.uint8)
    table = rulesight.measure(image, labels).table
    cut = set(labels[ndimage.binary_dilation(is_padding)]) - {0}
    assert cut
    assert set(table["label"][table["flags"].str.contains("border")]) == cut


def test_a_ground_without_noise_is_no_padding_and_a_cut_cell_flags_its_whole_nucleus():
    away, nuclei = grid(50, 7, 200)
    for light in nuclei > 0, away < 18:
        assert not rulesight.measure(200 * light, nuclei).table["flags"].str.contains("border").any()
    image = np.random.default_rng(0).poisson(50 + 200 * (away < 18))
    flags = rulesight.measure(image[:, 12:], nuclei[:, 12:], cells=1).table["flags"]
    assert flags.tolist() == ["border", "", "", ""] * 4


def section(glass, vectors, noise=0.005):
    """Give a slide on which nuclei have 0.5 of one stain, 0.4 of the other or both, with those densities."""
    labels = np.unique(grid(40, 12, 200)[1], return_inverse=True)[1]
    densities = np.vstack([(0, 0), np.resize([(0.5, 0), (0, 0.4), (0.5, 0.4)], (25, 2))])
    light = np.multiply(glass, 10 ** -(densities @ (vectors / np.linalg.norm(vectors, axis=1, keepdims=True))))
    return light[labels] * np.random.default_rng(0).normal(1, noise, (200, 200, 3)), labels, densities[1:]


@pytest.mark.parametrize(
    ("glass", "dtype"),
    [((225, 175, 148), "u1"), ((190, 200, 215), "u1"), ((4200,) * 3, "u2"), ((30000,) * 3, "u2"), ((1,) * 3, "f4")],
)
def test_densities_are_taken_against_the_glass(glass, dtype):
    image, labels, densities = section(glass, rgb_from_hdx[:2])
    found = rulesight.measure((image + 0.5 * (dtype != "f4")).astype(dtype), labels, stains="hdab")
    assert found.table[["hematoxylin_od", "dab_od"]].to_numpy() == pytest.approx(densities, abs=0.015)
    assert [found.slide[f"glass_{each}"] for each in ("red", "green", "blue")] == pytest.approx(glass, rel=0.01)


def test_white_padding_is_no_glass_and_a_field_full_of_tissue_takes_the_users():
    image, labels, densities = section((215, 205, 190), rgb_from_hdx[:2])
    padded = np.pad(image, [(30, 30), (30, 30), (0, 0)], constant_values=255).astype(np.uint8)
    assert rulesight.measure(padded, np.pad(labels, 30), stains="hdab").slide["glass_blue"] == pytest.approx(190, abs=2)
    tissue = (image * 10 ** (-0.2 * rgb_from_hdx[0])).round().astype(np.uint8)
    assert rulesight.measure(tissue, labels, stains="hdab").warnings
    table = rulesight.measure(tissue, labels, stains="hdab", glass=(215, 205, 190)).table
    assert table["hematoxylin_od"].to_numpy() == pytest.approx(densities[:, 0] + 0.2, abs=0.015)


@pytest.mark.parametrize("given", ["auto", "rows", "text"])
def test_stains_of_other_colours_are_parted_by_their_own_vectors(given):
    vectors = np.array([(0.74, 0.6, 0.3), (0.38, 0.6, 0.7)])
    image, labels, densities = section((240,) * 3, vectors)
    said = {"auto": "auto", "rows": vectors, "text": "0.74 0.6 0.3, 0.38 0.6 0.7"}[given]
    own, standard = (
        rulesight.measure(image.round().astype(np.uint8), labels, stains="hdab", stain_vectors=each).table
        for each in (said, None)
    )
    assert own[["hematoxylin_od", "dab_od"]].to_numpy() == pytest.approx(densities, abs=0.025)
    assert standard[["hematoxylin_od", "dab_od"]].to_numpy() != pytest.approx(densities, abs=0.05)
