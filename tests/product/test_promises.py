"""A program that follows the manual keeps working. See "Two promises" in CONTRIBUTING.md."""

import argparse
import dataclasses
import inspect
import re
from pathlib import Path
from pkgutil import resolve_name

import rulesight
from rulesight.cli.parser import build_parser
from rulesight.config import Settings

SURFACE = Path(__file__).with_name("surface.txt")
PREDICTORS = {
    "segment.predictor:SegmentPredictor": "segment.predictor:Segmentation",
    "fewshot.predictor:FewshotPredictor": "fewshot.predictor:ClassMap",
    "enhance.predictor:EnhancePredictor": "enhance.predictor:Enhancement",
    "locate.predictor:LocatePredictor": "locate.predictor:Boxes",
    "forecast.tables.predictor:TablePredictor": "forecast.cases:Forecasts",
    "forecast.level5.predictor:RasterPredictor": "forecast.cases:Forecasts",
}


def describe(name, value):
    """Yield a line for each thing that a program may rely on, so that an addition changes no line."""
    yield name
    if isinstance(value, type) and issubclass(value, Settings):
        for key, field in value.model_fields.items():
            if isinstance(field.default, Settings):
                yield from describe(f"{name}.{key}", type(field.default))
            else:
                yield f"{name}.{key}" + " required" * field.is_required()
        if name.count(".") == 1:
            for method in "from_toml", "to_toml", "replace":
                yield from describe(f"{name}.{method}", getattr(value, method))
    elif isinstance(value, type) and issubclass(value, Exception):
        yield from (f"{name} is a {base.__name__}" for base in value.__mro__[1:-2])
    elif isinstance(value, type):
        fields = [field.name for field in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
        yield from (f"{name}.{key}" for key in [*fields, *vars(value)] if not key.startswith("_"))
    elif inspect.isroutine(value):
        for place, each in enumerate(inspect.signature(value).parameters.values()):
            default = "" if each.default is each.empty else f"={each.default!r}"
            yield f"{name}({each.name}{default}) {each.kind.description}" + f" {place}" * (
                each.kind < each.KEYWORD_ONLY
            )


def flags_of(parser):
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                yield from flags_of(command)
        elif action.dest != "help":
            shown = action.metavar if isinstance(action.metavar, str) else ""
            choices = shown.strip("{}").split(",") if shown.startswith("{") else action.choices or ()
            for flag in action.option_strings or [action.metavar or action.dest]:
                yield f"{parser.prog} {flag} takes {1 if action.nargs is None else action.nargs}"
                yield from (f"{parser.prog} {flag} {choice}" for choice in choices if isinstance(choice, str))


def surface():
    lines = set(flags_of(build_parser()))
    for module in rulesight, rulesight.rules:
        for name in module.__all__:
            lines.update(describe(f"{module.__name__}.{name}", getattr(module, name)))
    for places in PREDICTORS.items():
        predictor, result = (resolve_name(f"rulesight.tasks.{place}") for place in places)
        lines.update(describe(f"{predictor.__name__}.predict", predictor.predict), describe(result.__name__, result))
    lines.update(
        describe("SegmentPredictor.save", resolve_name("rulesight.tasks.segment.predictor:SegmentPredictor").save)
    )
    lines.update(describe("Measurement", resolve_name("rulesight.tasks.segment.measure:Measurement")))
    manual = (Path(__file__).parents[2] / "docs/own-rules.md").read_text(encoding="utf-8")
    # Of `Objects`, only what the manual describes is public.
    return {line for line in lines if ".Objects." not in line or re.search(rf"[`.]{line.split('.')[-1]}[`(]", manual)}


def test_no_public_name_argument_or_flag_is_lost_and_each_new_one_is_listed():
    released, current = set(SURFACE.read_text().splitlines()), surface()
    assert sorted(released - current) == [], "Restore these, or give the upgrade step in CHANGELOG.md and drop them."
    assert sorted(current - released) == [], f"If these are meant to be public, add them to {SURFACE.name}."
