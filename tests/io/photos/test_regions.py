import numpy as np
import pytest
import tifffile
from PIL import Image

from rulesight.errors import InputError
from rulesight.io.listing.catalogue import catalogue
from rulesight.io.listing.companions import companions
from rulesight.io.photos import Classes, write_mask
from rulesight.io.photos.geotiff import Georeference, write_geotiff
from rulesight.io.photos.planes import read_plane
from rulesight.io.photos.regions import class_region

CLASSES = Classes(("stroma", "Tumör", "2", "fat"))
VALUES = np.random.default_rng(0).integers(4, size=(6, 9), dtype=np.uint8)


def image_at(path, orientation=1):
    tifffile.imwrite(path, VALUES, extratags=[(274, 3, 1, orientation)])
    return catalogue([path]).entries[0]


def region(image, masks, *names):
    return class_region(companions([image], masks, "region mask", shared=True)[image.id], image, names)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_an_upright_map_gives_its_class_on_the_pixels_as_stored(tmp_path, orientation):
    image = image_at(tmp_path / "a.tif", orientation)
    write_mask(tmp_path / "maps/a.png", np.ascontiguousarray(read_plane(image).pixels[..., 0]), CLASSES)
    found, window = region(image, tmp_path / "maps", "tumör"), (slice(1, 4), slice(2, 9))
    found.check_shape()
    assert np.array_equal(found.labels(), VALUES == 1)
    assert np.array_equal(found.labels(0, window), VALUES[window] == 1)


def test_a_maps_geotiff_names_its_classes_and_does_not_clash_with_its_png(tmp_path):
    image = image_at(tmp_path / "a.tif")
    write_mask(tmp_path / "maps/a.png", VALUES, CLASSES)
    write_geotiff(tmp_path / "maps/a.tif", VALUES, CLASSES, Georeference([], None))
    for masks in "maps", "maps/a.tif":
        assert np.array_equal(region(image, tmp_path / masks, "stroma", "3").labels(), VALUES % 3 == 0)


def test_another_programs_mask_takes_numbers(tmp_path):
    image = image_at(tmp_path / "a.tif")
    Image.fromarray(VALUES).save(tmp_path / "mask.png")
    assert np.array_equal(region(image, tmp_path / "mask.png", "2").labels(), VALUES == 2)
    with pytest.raises(InputError, match=r"mask\.png does not name its classes"):
        region(image, tmp_path / "mask.png", "fat")
