"""Photographs and class masks enter, and upright RGB arrays leave, for `fewshot`, `enhance` and `locate`.

`photo` reads one. `classes` reads their names, `masks` their labels, `pairs` a data set, and `geotiff` a map's place.
"""

from rulesight.io.photos.classes import IGNORE, Classes, hex_of, read_classes
from rulesight.io.photos.masks import Mask, coloured, resized_mask, write_mask
from rulesight.io.photos.pairs import Pair, digest_files, find_pairs
from rulesight.io.photos.photo import Photo, photo_from_array, read_photo, to_bytes, upright_boxes, write_photo
