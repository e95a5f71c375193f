"""Say how a batch's results were made: every setting, and a paragraph for a paper."""

import json
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from rulesight.config import Settings, with_paths_as
from rulesight.tasks.batch import counted
from rulesight.tasks.segment.batch.finished import Finished
from rulesight.tasks.segment.settings import Appearance
from rulesight.tasks.segment.settings.lengths import number_of
from rulesight.tasks.segment.settings.selection import named_classes

Setting = tuple[str, str, bool]  # its name, its value, and whether that differs from the default

_STAINS = {"he": "haematoxylin and eosin", "hdab": "haematoxylin and DAB"}
_LOOKS = {"bright": "bright ", "dark": "dark ", "tiled": "densely packed "}
_SHAPES = {"round": "round ", "convex": "convex ", "rod": "rod-shaped "}
_BY_TABLE = {
    "growth.csv": "Objects were linked into tracks and lineages by choosing the likeliest links, gaps and divisions "
    "together (integer programming with HiGHS), with costs fitted to each time-lapse without annotations.",
    "conditions.csv": "Objects were summarised by well, and conditions are given as the mean and SD over wells.",
    "comparisons.csv": "Each condition was compared with its negative control by Welch's t-test on wells (by a pooled "
    "t-test for a single well, and over several plates by a linear model with the plate as a block), with Holm's "
    "correction across conditions and Hedges' g as the effect size.",
    "curves.csv": "Dose responses were fitted to wells by least squares with a four-parameter logistic curve, and 95% "
    "intervals of the EC50 are from the profile likelihood.",
    "zprime.csv": "The separation of the controls was expressed as Z'.",
}


def _text(value: Any) -> str:
    if isinstance(value, Path):
        return value.absolute().name
    if isinstance(value, Settings):
        return json.dumps(with_paths_as(_text, value.model_dump()), ensure_ascii=False)
    if isinstance(value, tuple | list):
        return ", ".join(map(_text, value)) or "none"
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "not given" if value is None else f"{value:.10g}" if isinstance(value, float) else str(value)


def _settings(settings: Settings, prefix: str = "") -> Iterator[Setting]:
    for name, field in type(settings).model_fields.items():
        if isinstance(value := getattr(settings, name), Settings):
            yield from _settings(value, f"{prefix}{name}.")
        elif not field.exclude:
            yield prefix + name, _text(value)[:2000], value != field.default


def settings_in_effect(batch: Finished) -> list[Setting]:
    """List them wherever they came from: flags, a config file, a run, or a look at the images."""
    config, own = batch.config, batch.options
    rows = {row[0]: row for row in _settings(config if config and batch.is_training else own)}
    if config:
        inherited = {"diameter", *Appearance.model_fields, *(name for name, value in own if value is None)}
        rows |= {row[0]: row for row in _settings(config) if row[0] in inherited}
        rows["rules"] = *rows["rules"][:2], config.rules != config.replace(rules=()).completed().rules
    return sorted(rows.values(), key=lambda row: not row[2])


def _length(length: float | str) -> str:
    return f"{number_of(length):g} µm" if isinstance(length, str) else f"{length:g} pixels"


def _listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def _model_name(batch: Finished) -> str:
    if batch.folder and (config := batch.config):
        taught = [words for words, given in (("outlines or dots", config.labels), ("counts", config.counts)) if given]
        return "a model trained with it" + (f" on {' and on '.join(taught)}" if taught else "")
    return "a ready model pretrained with it" if getattr(batch.options, "model", None) else "its ready model"


def _outlining(batch: Finished, diameters: str) -> Iterator[str]:
    options, config, tool = batch.options, batch.config, f"rulesight {version('rulesight')}"
    if options.project or (config and config.project):
        yield "Stacks were flattened by maximum projection."
    if config is None:
        yield f"Objects were taken from label images, and measured with {tool}."
    else:
        kind, where = "Cells" if options.nuclei else "Objects", ""
        if channel := options.channel or config.channel:
            where = f" in channel {channel}"
        if options.nuclei:
            where += f", with their nuclei in channel {options.nuclei},"
        look = _LOOKS.get(config.objects or "", "") + _SHAPES.get(config.shape, "")
        yield f"{kind}{where} were segmented with {tool}, using {_model_name(batch)}."
        yield f"The model was set to {look}objects of {diameters} in diameter."
    if options.region:
        yield "Only the given regions were analysed."
    if options.drop:
        yield f"Objects flagged as {' or '.join(options.drop)} were removed."
    if options.keep:
        yield f"The results were restricted to {_listed(options.keep)}."


def _measuring(batch: Finished) -> Iterator[str]:
    options = batch.options
    if options.flat_field:
        yield "Uneven illumination was corrected by a flat field."
    if options.background:
        yield "A background, estimated away from all objects, was subtracted from the intensities."
    if options.cells:
        yield f"A cell was outlined round each object in channel {options.cells}."
    if options.ring:
        yield f"Ratios are an object's mean intensity over that of a ring round it, {_length(options.ring)} wide."
    if options.spots:
        channels, widths = _listed(options.spots), " to ".join(map(_length, options.spot_diameter or ()))
        yield f"Spots with a width of {widths} were detected in channel{'s' * (len(options.spots) > 1)} {channels}."
    if options.stains:
        yield f"The optical densities of {_STAINS[options.stains]} were separated by colour deconvolution."
    if classes := [f"{each.name or 'positive'} if {each.test}" for each in named_classes(options.positive)]:
        yield f"Objects were classed as {_listed(classes)}."


def methods_paragraph(batch: Finished, diameters: str, *, has_frames: bool) -> str:
    """Take the stated diameters in words, if a model drew the outlines."""
    tally, (what, within) = batch.tally, ("outline", "frame") if has_frames else ("object", "image")
    compared = [words for name, words in _BY_TABLE.items() if (batch.results.folder / name).exists()]
    total = f"The results cover {counted(tally.n_objects, what)} in {counted(tally.n_images, within)}."
    return " ".join([*_outlining(batch, diameters), *_measuring(batch), *compared, total])
