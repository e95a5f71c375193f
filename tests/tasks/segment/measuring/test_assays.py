"""Compartments, spots and stains, on synthetic experiments with known answers."""

import numpy as np
import pytest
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
    # Faint spots within two diameters of so bright an edge are partly missed, as the manual says.
    edges = ndimage.morphological_gradient(nuclei, 4 * diameter + 1) > 0
    places = places[~edges[*places.astype(int).T]]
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
