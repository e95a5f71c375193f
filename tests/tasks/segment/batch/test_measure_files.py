"""`segment measure`, and the same questions in `predict`, from files to files."""

import json
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import tifffile
from scipy import ndimage
from scipy.spatial import KDTree

from rulesight.cli.flags import given_flags
from rulesight.cli.parser import build_parser
from rulesight.tasks.segment.batch.run import predict_files
from rulesight.tasks.segment.batch.sources import FromFiles
from rulesight.tasks.segment.measuring.flat_field import Blocks, estimate
from rulesight.tasks.segment.settings import PredictOptions

ASKED = "--ring", 3, "--cells", "body", "--spots", 3, "--spot-diameter", 3, "--positive", "n_spots>0"


def write_field(folder, name="a", shape=(150, 200), seed=0):
    """Write nuclei, some of which touch, with their cells and some spots. Give the labels, which have gaps."""
    rng, places = np.random.default_rng(seed), np.moveaxis(np.indices(shape), 0, -1)
    centres = rng.uniform(0, shape, (30, len(shape)))
    away, nearest = KDTree(centres).query(places)
    labels = (7 * nearest + 100) * (away < 7)
    spots = 300 * np.exp(-(KDTree(centres[::2] + 1).query(places)[0] ** 2) / 3.2)
    image = rng.poisson(np.stack([10 + 150 * (away < 7), 20 + 200 * (away < 12), 50 + spots], -3)).astype(np.uint16)
    for part in "images", "labels":
        (folder / part).mkdir(exist_ok=True)
    names = {"axes": "ZCYX"[-image.ndim :], "Channel": {"Name": ["dna", "body", "foci"]}}
    tifffile.imwrite(folder / f"images/{name}.tif", image, ome=True, photometric="minisblack", metadata=names)
    tifffile.imwrite(folder / f"labels/{name}.tif", labels.astype(np.uint32), photometric="minisblack")
    return labels


@pytest.fixture
def measure(cli, tmp_path):
    def run(*flags, out="out", code=0):
        said = cli(
            "segment", "measure", tmp_path / "images", tmp_path / "labels", "--out", tmp_path / out, *flags, code=code
        )
        return said if code else tables_in(tmp_path / out)

    return run


def tables_in(out):
    found = {path.stem: pd.read_csv(path) for path in out.glob("*.csv")}
    by_place = {
        name: each.sort_values(["image", "x_px", "y_px"], ignore_index=True)
        for name, each in found.items()
        if "x_px" in each
    }
    return found | by_place


@pytest.mark.parametrize("shape", [(150, 200), (24, 70, 80)])
def test_labels_keep_their_numbers_and_tiles_on_workers_give_the_tables_of_the_whole(shape, measure, tmp_path):
    labels = write_field(tmp_path, shape=shape)
    whole = measure(*ASKED, "--geojson", "--truth", tmp_path / "labels")
    tiled = measure(*ASKED, "--tile", 48, "--workers", 2, "--no-report", out="tiled")
    assert sorted(whole["objects"]["label"]) == np.unique(labels)[1:].tolist()
    assert whole["objects"]["n_neighbours"].max() > 0
    assert whole["objects"]["n_spots"].sum() == whole["spots"]["label"].count() >= 12
    assert whole["images"]["positive_frac"][0] == pytest.approx((whole["objects"]["n_spots"] > 0).mean())
    grown = whole["objects"].filter(regex="^c(ell|ytoplasm)_").columns  # Each tile has its own level of the ground.
    pd.testing.assert_frame_equal(*(each["objects"].drop(columns=grown) for each in (whole, tiled)), rtol=0.02)
    pd.testing.assert_frame_equal(*(each["spots"].drop(columns="snr") for each in (whole, tiled)), rtol=1e-3)
    cells = [tifffile.imread(tmp_path / f"{out}/cells/a.tif") for out in ("out", "tiled")]
    assert np.mean(cells[0] != cells[1]) < 0.002
    assert np.array_equal(cells[1][labels > 0], labels[labels > 0])
    assert np.array_equal(tifffile.imread(tmp_path / "tiled/labels/a.tif"), labels)
    features = json.loads((tmp_path / "out/geojson/a.geojson").read_text())["features"]
    assert {int(each["properties"]["name"]) for each in features} == set(whole["objects"]["label"])


def test_measuring_the_labels_of_predict_gives_its_columns_whether_it_worked_in_tiles_or_not(
    predictor, measure, tmp_path
):
    write_field(tmp_path)
    predictor.set(diameter=(10, 40))
    options = PredictOptions(channel="dna", ring=3, spots="foci", spot_diameter=3, tile=64, report=False)
    predict_files(predictor, [tmp_path / "images"], tmp_path / "found", options)
    (tmp_path / "found/labels/a.tif").replace(tmp_path / "labels/a.tif")
    found, measured = tables_in(tmp_path / "found"), measure("--ring", 3, "--spots", "foci", "--spot-diameter", 3)
    of_the_model = ["rule_fit", "confidence", "flags"]
    pd.testing.assert_frame_equal(
        *(each["objects"].drop(columns=of_the_model) for each in (found, measured)), rtol=0.01
    )


def test_a_dropped_object_takes_its_cell_and_spots_along_but_stays_a_neighbour(measure, tmp_path):
    write_field(tmp_path)
    every, kept = measure(*ASKED, "--no-report"), measure(*ASKED, "--drop", "border", out="kept")
    inner = every["objects"][every["objects"]["flags"].isna()].reset_index(drop=True)
    assert 0 < len(inner) < len(every["objects"])
    pd.testing.assert_frame_equal(inner.drop(columns="flags"), kept["objects"].drop(columns="flags"), check_dtype=False)
    assert set(tifffile.imread(tmp_path / "kept/cells/a.tif").flat) - {0} == set(inner["label"])
    assert set(kept["spots"]["cell"].dropna()) <= set(inner["label"])


def test_d10_d50_and_d90_of_squares_equal_a_calculation_by_hand(cli, tmp_path):
    labels = np.zeros((30, 200), np.uint8)
    for number, side in enumerate([4, 6, 8, 10, 20], 1):
        labels[2 : 2 + side, 30 * number : 30 * number + side] = number
    labels[:25, :25] = 6  # cut by the edge
    tifffile.imwrite(tmp_path / "a.tif", labels + 1, imagej=True, resolution=(2, 2), metadata={"unit": "um"})
    tifffile.imwrite(tmp_path / "b.tif", labels)
    cli("segment", "measure", tmp_path / "a.tif", tmp_path / "b.tif", "--out", tmp_path / "out")
    pooled = pd.read_csv(tmp_path / "out/sizes.csv").iloc[0].filter(like="_um")
    # The edge would cut large squares more often, so they count 1.23, 1.35, 1.50, 1.67 and 3.72 times.
    # The volumes are then as 79, 292, 766, 1671 and 29,795, of which a tenth is 3,260.
    assert pooled.tolist() == pytest.approx(np.array([4, 10, 20, 20, 20, 20]) * 0.5 * 2 / np.sqrt(np.pi))
    assert "Size distribution" in (tmp_path / "out/report.html").read_text()


def test_a_resume_measures_only_what_changed(measure, tmp_path, monkeypatch):
    for name in "ab":
        write_field(tmp_path, name)
    measure(*ASKED, "--no-report")
    write_field(tmp_path, "b", seed=1)
    fresh, piece, read = measure(*ASKED, "--no-report", out="fresh"), FromFiles.piece, []
    monkeypatch.setattr(
        FromFiles, "piece", lambda self, entry, *more: read.append(entry.source.id) or piece(self, entry, *more)
    )
    resumed = measure(*ASKED, "--no-report", "--resume")
    assert read == ["b"]
    assert all(fresh[name].equals(resumed[name]) for name in ("objects", "spots", "images", "sizes"))
    assert measure("--overwrite", "--no-report").keys() == {"objects", "images", "sizes"}
    assert not list(tmp_path.glob("out/cells/*"))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ((), "b.tif has shape (150, 199), but its image has shape (150, 200)"),
        (("--spots", "gfp", "--spot-diameter", 3), "'gfp' (it has 1: dna, 2: body, 3: foci). Choose one with --spots."),
        (("--positive", "c4_mean>1"), "'c4_mean', which is no measured column"),
        (("--drop", "small"), "needs a description"),
    ],
)
def test_a_request_that_cannot_be_met_is_refused_before_any_work(flags, message, measure, tmp_path):
    write_field(tmp_path)
    tifffile.imwrite(tmp_path / "labels/b.tif", write_field(tmp_path, "b")[:, 1:].astype(np.uint16))
    assert message in measure(*flags, code=2)
    assert not (tmp_path / "out").exists()


def test_a_table_of_the_users_own_under_one_of_our_names_is_kept(measure, tmp_path):
    write_field(tmp_path)
    measure("--no-report")
    for name in "sizes", "spots":
        (tmp_path / f"out/{name}.csv").write_text("mine\n1\n")
    assert measure("--no-report", "--overwrite")["sizes"].columns.tolist() == ["mine"]
    assert "spots.csv is an input or another program's file" in measure(*ASKED, "--overwrite", code=2)


def test_it_loads_neither_torch_nor_a_model(tmp_path):
    write_field(tmp_path)
    script = "import sys; from rulesight.cli.main import main; main(sys.argv[1:]); "
    script += "assert not {'torch', 'onnxruntime', 'pandas'} & set(sys.modules)"
    words = "segment", "measure", tmp_path / "images", tmp_path / "labels", "--out", tmp_path / "out", *ASKED
    subprocess.run([sys.executable, "-c", script, *map(str, words)], check=True)
    assert "Measurement report" in (tmp_path / "out/report.html").read_text()


def test_masks_beside_their_images_pair_with_them_and_no_image_is_its_own_labels(cli, tmp_path):
    labels, folder = write_field(tmp_path), tmp_path / "images"
    assert "has no labels" in cli("segment", "measure", folder, folder, "--out", tmp_path / "out", code=2)
    assert "its own labels" in cli("segment", "measure", folder, folder / "a.tif", "--out", tmp_path / "out", code=2)
    tifffile.imwrite(folder / "a_cp_masks.tif", (labels * (labels == labels.max())).astype(np.uint16))
    cli("segment", "measure", folder, folder, "--out", tmp_path / "out", "--no-report")
    assert tables_in(tmp_path / "out")["objects"][["image", "label"]].to_numpy().tolist() == [["a", labels.max()]]


def test_a_stopped_overwrite_is_not_ended_by_a_resume_with_fewer_images(measure, cli, tmp_path, monkeypatch):
    for name in "ab":
        write_field(tmp_path, name)
    measure("--no-report")
    with monkeypatch.context() as patch:
        pieces = iter([FromFiles.piece, lambda *_: signal.raise_signal(signal.SIGINT)])
        patch.setattr(FromFiles, "piece", lambda *arguments: next(pieces)(*arguments))
        measure("--overwrite", "--ring", 2, code=130)
    words = tmp_path / "images/a.tif", tmp_path / "labels", "--out", tmp_path / "out", "--resume"
    assert "lacks 1 of its images" in cli("segment", "measure", *words, code=2)
    assert (tmp_path / "out/labels/b.tif").exists()
    assert "c1_ratio" in measure("--resume", "--ring", 2, "--no-report")["objects"]


@pytest.mark.parametrize("damaged", [0, 1])
def test_a_damaged_file_of_one_frame_fails_alone(damaged, cli, tmp_path):
    for t in range(3):
        write_field(tmp_path, f"a_t{t}")
    (tmp_path / f"images/a_t{damaged}.tif").write_bytes(b"")
    words = tmp_path / "images", tmp_path / "labels", "--out", tmp_path / "out", "--pattern", r"_t(?P<t>\d)"
    assert f"a_t{damaged}.tif" in cli("segment", "measure", *words, code=1)
    assert (pd.read_csv(tmp_path / "out/images.csv")["status"] == "failed").tolist() == [t == damaged for t in range(3)]


def test_masks_that_are_taken_for_images_are_warned_of(predictor, tmp_path):
    for name in "a", "a_masks":
        tifffile.imwrite(tmp_path / f"{name}.tif", np.pad(np.full((10, 10), 200, np.uint8), 10))
    assert "such as a_masks" in predict_files(predictor, [tmp_path], tmp_path / "out").warnings[0]


@pytest.mark.parametrize(
    ("words", "spots", "widths"),
    [
        ("--spots 3 --spot-diameter 3 images", ("3",), (3,)),
        ("--spot-diameter 3 5 --spots foci images/", ("foci",), (3, 5)),
        ("--spot-diameter 3 --spots 2 foci images", ("2", "foci"), (3,)),
        ("images --spots dna labels --spot-diameter 1um 0.3um", ("dna", "labels"), ("0.3um", "1um")),
    ],
)
def test_flags_of_one_or_two_values_leave_the_inputs_alone(words, spots, widths, tmp_path, monkeypatch):
    write_field(tmp_path)
    monkeypatch.chdir(tmp_path)
    arguments = build_parser().parse_args(["segment", "find", *words.split()])
    options = PredictOptions(**given_flags(arguments))
    assert ([each.name for each in arguments.inputs], options.spots, options.spot_diameter) == (
        ["images"],
        spots,
        widths,
    )


@pytest.mark.parametrize("offset", [0, 300])
def test_a_flat_field_from_the_batch_or_from_a_picture_makes_equal_objects_equally_bright(offset, measure, tmp_path):
    places = np.moveaxis(np.indices((144, 192)), 0, -1)
    gain = 1 - 0.5 * (((places - (60, 110)) / 135) ** 2).sum(-1)
    for part in "images", "labels":
        (tmp_path / part).mkdir()
    for seed in range(8):
        rng = np.random.default_rng(seed)
        away, nearest = KDTree(rng.uniform(0, gain.shape, (20, 2))).query(places)
        image = offset + rng.poisson(gain * (200 + 2000 * (away < 6)))
        tifffile.imwrite(tmp_path / f"images/{seed}.tif", image.astype(np.uint16))
        tifffile.imwrite(tmp_path / f"labels/{seed}.tif", ((nearest + 1) * (away < 6)).astype(np.uint8))
    tifffile.imwrite(tmp_path / "flat.tif", (9000 * gain).astype(np.uint16))

    def scatter(*flags):
        means = measure("--background", "--no-report", "--overwrite", *flags)["objects"]["c1_mean"]
        return means.std() / means.mean()

    assert scatter() > 0.1
    assert scatter("--flat-field", "auto") < 0.025
    assert scatter("--flat-field", tmp_path / "flat.tif", "--tile", 100) < 0.025
    for seed in range(2, 8):
        (tmp_path / f"images/{seed}.tif").unlink()
    assert "4 fields or more" in measure("--flat-field", "auto", "--overwrite", code=2)


def test_the_rest_of_a_subtracted_ground_makes_no_flat_field():
    rng, places, fields = np.random.default_rng(0), np.moveaxis(np.indices((240, 240)), 0, -1), []
    for _ in range(6):
        away = KDTree(rng.uniform(0, 240, (40, 2))).query(places)[0]
        fields.append(Blocks.of(rng.poisson(0.5 + places[..., 1] / 80 + 200 * (away < 5))))
    assert estimate(fields)[0] == pytest.approx(1, abs=0.05)


def test_tiles_full_of_tissue_share_the_glass_of_their_slide(measure, tmp_path):
    labels = write_field(tmp_path)
    density = 0.3 * (np.indices(labels.shape)[1] < 140) + 0.4 * (labels > 0)
    light = (230, 220, 200) * 10 ** (-density[..., None] * (0.65, 0.704, 0.286))
    image = np.random.default_rng(0).normal(light, 1).round().astype(np.uint8)
    tifffile.imwrite(tmp_path / "images/a.tif", image, photometric="rgb")
    found = measure("--stains", "hdab", "--tile", 64, "--no-report")
    assert found["objects"].query("x_px < 130")["hematoxylin_od"].to_numpy() == pytest.approx(0.7, abs=0.02)
    assert found["images"]["glass_blue"][0] == pytest.approx(200, abs=1)


def test_the_nuclei_of_given_cells_get_label_files_and_columns(measure, tmp_path):
    labels = write_field(tmp_path)
    away, nearest = ndimage.distance_transform_edt(labels == 0, return_indices=True)
    tifffile.imwrite(tmp_path / "labels/a.tif", (labels[*nearest] * (away < 4)).astype(np.uint16))
    objects = measure("--nuclei", "dna", "--spots", 3, "--spot-diameter", 3, "--no-report")["objects"]
    assert np.mean(tifffile.imread(tmp_path / "out/nuclei/a.tif") == labels) > 0.98
    assert (objects["nucleus_area_px"] + objects["cytoplasm_area_px"]).equals(objects["area_px"])
    assert objects["nucleus_n_spots"].sum() >= 12


def test_a_file_that_lacks_a_channel_leaves_its_columns_empty(tmp_path, cli):
    labels = np.zeros((40, 40), np.uint8)
    labels[10:25, 10:25] = 1
    light = {"DAPI": 100, "GFP": 50, "RFP": 20}
    for folder in "images", "labels":
        (tmp_path / folder).mkdir()
    for name, stains in {"a": [*light], "b": [*light], "c": ["DAPI", "RFP"]}.items():
        pixels = np.stack([5 + labels * light[stain] for stain in stains])
        metadata = {"axes": "CYX", "Channel": {"Name": stains}}
        tifffile.imwrite(tmp_path / f"images/{name}.tif", pixels, ome=True, photometric="minisblack", metadata=metadata)
        tifffile.imwrite(tmp_path / f"labels/{name}.tif", labels)
    command = "segment", "measure", tmp_path / "images", tmp_path / "labels", "--out"
    cli(*command, tmp_path / "out", "--background", "--ring", 2, "--profile", "--positive", "c2_mean>10")
    objects, images = (pd.read_csv(tmp_path / f"out/{name}.csv") for name in ("objects", "images"))
    assert objects["c3_mean"].tolist() == [20, 20, 20]
    assert objects["c2_mean"].fillna(-1).tolist() == [50, 50, -1]
    assert objects.filter(regex="c2_|GFP").iloc[2].isna().all()
    assert objects.filter(like="absent").empty
    assert objects["positive"].isna().tolist() == [False, False, True]
    assert images["c2_background"].isna().tolist() == [False, False, True]
    assert "has no channel '2'" in cli(*command, tmp_path / "spots", "--spots", 2, "--spot-diameter", 3, code=2)
