"""Photographs and class masks enter, and upright RGB arrays leave, for `fewshot`, `enhance` and `locate`.

`photo` reads one, `classes` the list of classes, and `masks` their labels. `geotiff` reads a map's place and areas.
`planes` reads microscope files with all their channels, which `channels` scales to a photograph. `regions` makes a mask
from some classes of a class map.
"""

from rulesight.io.photos.classes import IGNORE, Classes, hex_of, read_classes
from rulesight.io.photos.masks import Mask, Pair, coloured, digest_files, find_pairs, resized_mask, write_mask
from rulesight.io.photos.photo import Photo, photo_from_array, read_photo, to_bytes, upright_boxes, write_photo
