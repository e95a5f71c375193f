"""Photographs and class masks enter, and upright RGB arrays leave, for `fewshot`, `enhance` and `locate`.

`photo` reads one, and `nodata` finds its gaps. `class_lists` reads the `classes`, `masks` their labels, and `pairs` a
data set. `geotiff` reads a map's place, from which `ground` works out areas. `planes` reads microscope files with
all their channels, which `channels` scales to a photograph. `regions` makes a mask from some classes of a class map.
"""

from rulesight.io.photos.class_lists import read_classes
from rulesight.io.photos.classes import IGNORE, Classes, hex_of
from rulesight.io.photos.masks import Mask, coloured, resized_mask, write_mask
from rulesight.io.photos.pairs import Pair, digest_files, find_pairs
from rulesight.io.photos.photo import Photo, photo_from_array, read_photo, to_bytes, upright_boxes, write_photo
