"""Photographs and class masks enter, and upright RGB arrays leave, for `fewshot`, `enhance` and `locate`.

`photo` reads one. `classes` reads their names, `masks` their labels, `pairs` a data set, and `geotiff` a map's place.
"""
