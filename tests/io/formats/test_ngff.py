import shutil

import numpy as np
import pytest
import zarr

from rulesight.errors import InputError
from rulesight.io.listing.catalogue import catalogue

TCZYX = np.random.default_rng(0).integers(0, 4096, (2, 2, 3, 9, 11), dtype=np.uint16)
AXES = [
    {"name": "t", "type": "time", "unit": "minute"},
    {"name": "c", "type": "channel"},
    {"name": "z", "type": "space", "unit": "micrometer"},
    *({"name": name, "type": "space", "unit": "nanometer"} for name in "yx"),
]


def group(path, version, **metadata):
    if version == "0.4":
        return zarr.create_group(path, zarr_format=2, attributes=metadata)
    return zarr.create_group(path, zarr_format=3, attributes={"ome": {"version": version, **metadata}})


def write_image(path, array, version="0.5"):
    scale = {"type": "scale", "scale": [1.5, 1, 2, 500, 250][-array.ndim :]}
    multiscale = {"axes": AXES[-array.ndim :], "datasets": [{"path": "0", "coordinateTransformations": [scale]}]}
    image = group(path, version, multiscales=[multiscale], omero={"channels": [{"label": "DAPI"}, {"label": "GFP"}]})
    image.create_array("0", data=array, chunks=(1, 2, 3, 5, 6)[-array.ndim :])
    return path


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_an_image_gives_frames_windows_calibration_and_channel_names(tmp_path, sources, version):
    write_image(tmp_path / "x.ome.zarr", TCZYX, version)
    (source,) = sources(tmp_path)
    assert (source.id, source.n_time_points, source.channel_names, source.can_stream) == ("x", 2, ("DAPI", "GFP"), True)
    assert (source.pixel_size, source.interval) == ((2, 0.5, 0.25), 90)
    frame, window = np.moveaxis(TCZYX[1], 0, -1), np.s_[1:, 3:7, 4:9]
    assert np.array_equal(source.read(1).pixels, frame)
    assert np.array_equal(source.read(1, window).pixels, frame[window])


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_a_plate_gives_an_image_for_each_field_and_a_lost_well_fails_alone(tmp_path, version):
    plate, planes = tmp_path / "screen.zarr", TCZYX[0, 0]
    group(plate, version, plate={"name": "P7", "wells": [{"path": "A/1"}, {"path": "B/2"}]})
    group(plate / "B/2", version, well={"images": [{"path": "0"}, {"path": "1"}]})
    for field in range(2):
        write_image(plate / f"B/2/{field}", planes[field], version)
    lost, first, second = catalogue([plate]).entries
    assert (lost.well, first.id) == ("A1", "screen/B2_s1")
    assert lost.message.startswith(str(plate / "A/1"))
    assert (second.id, second.plate, second.well, second.site) == ("screen/B2_s2", "P7", "B2", "2")
    assert np.array_equal(second.read().pixels[..., 0], planes[1])


@pytest.mark.parametrize(
    ("paths", "wells"),
    [
        (["1/12", "11/2"], ["r01c12", "r11c02"]),
        (["0/0", "1/11"], ["r01c01", "r02c12"]),
        (["A1/1", "A/11", "A/AB", "AA/B"], ["A1_1", "A11", "A_AB", "AA_B"]),
    ],
)
def test_wells_stay_apart_however_rows_and_columns_are_named(tmp_path, sources, paths, wells):
    rows, columns = ([{"name": path.split("/")[part]} for path in paths] for part in (0, 1))
    plate = {"rows": rows, "columns": columns, "wells": [{"path": path} for path in paths]}
    group(tmp_path / "x.zarr", "0.5", plate=plate)
    for path in paths:
        group(tmp_path / "x.zarr" / path, "0.5", well={"images": [{"path": "0"}]})
        write_image(tmp_path / "x.zarr" / path / "0", TCZYX[0, 0, 0])
    assert {source.well for source in sources(tmp_path)} == set(wells)


@pytest.mark.parametrize(("version", "chunk"), [("0.4", "0/1.0.0.1.1"), ("0.5", "0/c/1/0/0/1/1")])
def test_a_missing_chunk_is_mentioned_where_it_is_read(tmp_path, sources, version, chunk):
    (write_image(tmp_path / "x.zarr", TCZYX, version) / chunk).unlink()
    (source,) = sources(tmp_path)
    assert source.read(0).warnings == source.read(1, np.s_[:, :5, :]).warnings == ()
    for image in source.read(1), source.read(1, np.s_[:, 4:6, 5:7]), sources(tmp_path, project="max")[0].read(1):
        assert "lacks chunk files, whose pixels read as 0." in image.warnings[0]


def test_a_missing_shard_that_reads_as_nan_is_named_as_the_cause(tmp_path, sources):
    path, plane = write_image(tmp_path / "x.zarr", TCZYX[0, 0, 0]), np.ones((8, 8), np.float32)
    zarr.create_array(path / "0", data=plane, chunks=(2, 2), shards=(4, 4), fill_value=np.nan, overwrite=True)
    assert sources(path)[0].read().warnings == ()
    (path / "0/c/1/0").unlink()
    with pytest.raises(InputError, match="lacks chunk files, whose pixels read as nan"):
        sources(path)[0].read()


def test_the_series_of_bioformats2raw_are_scenes(tmp_path, sources):
    group(tmp_path / "x.zarr", "0.4", **{"bioformats2raw.layout": 3})
    for series in range(2):
        write_image(tmp_path / f"x.zarr/{series}", TCZYX[0, 0, series], "0.4")
    _, second = sources(tmp_path)
    assert second.id == "x_s2"
    assert np.array_equal(second.read().pixels[..., 0], TCZYX[0, 0, 1])


def test_damaged_stores_and_bare_arrays_are_named(tmp_path, sources, failure):
    path = write_image(tmp_path / "x.zarr", TCZYX[0, 0, 0])
    chunk = path / "0/c/1/1"
    chunk.write_bytes(chunk.read_bytes()[:-5])
    with pytest.raises(InputError, match=r"x\.zarr is damaged"):
        sources(path)[0].read()
    shutil.rmtree(path / "0")
    assert "damaged" in failure(path)
    zarr.create_array(tmp_path / "bare.zarr", data=TCZYX)
    assert "no OME-Zarr" in failure(tmp_path / "bare.zarr")
