from pathlib import Path
from typing import Literal

import pytest
from pydantic import Field

from rulesight.cli.flags import add_config_flags, config_from_flags, given_flags
from rulesight.cli.parser import Parser, build_parser
from rulesight.config import FileOnly, Positional, Settings, TrainConfig
from rulesight.errors import ConfigError


class Phase(Settings):
    steps: int = 1
    learning_rate: float = Field(default=0.1, description="Falls by 100%.")
    widths: tuple[int, ...] = (8, 16)


class Example(TrainConfig):
    images: Positional[tuple[Path, ...]]
    diameter: tuple[float, float]
    objects: Literal["bright", "dark"] | None = None
    warm_start: Phase = Phase(steps=50)
    rules: FileOnly[tuple[Phase, ...]] = ()


@pytest.fixture
def parser() -> Parser:
    parser = Parser()
    add_config_flags(parser, Example)
    return parser


def test_flags_reach_nested_fields_in_any_order(parser: Parser) -> None:
    argv = "--out run --diameter 1 2.5 a b --warm-start.widths 4 2 --no-tensorboard --resume --objects dark"
    assert config_from_flags(parser.parse_args(argv.split()), Example) == Example(
        out="run",
        images=["a", "b"],
        diameter=(1, 2.5),
        objects="dark",
        warm_start=Phase(steps=50, widths=(4, 2)),
        tensorboard=False,
        resume=True,
    )


def test_only_the_given_flags_override_the_file(parser: Parser, tmp_path: Path) -> None:
    stored = Example(out="old", images=[tmp_path], diameter=(1, 2), seed=4, bf16=True, warm_start={"steps": 7})
    (tmp_path / "c.toml").write_text(stored.to_toml())
    argv = ["--config", str(tmp_path / "c.toml"), "--out", "new", "--warm-start.learning-rate", "1e-3"]
    expected = stored.replace(out="new", warm_start=Phase(steps=7, learning_rate=0.001))
    assert config_from_flags(parser.parse_args(argv), Example) == expected


def test_all_that_is_missing_is_named_as_on_the_command_line(parser: Parser) -> None:
    with pytest.raises(ConfigError, match="Give --out and IMAGES and --diameter"):
        config_from_flags(parser.parse_args([]), Example)


def test_help_shows_descriptions_and_the_defaults_in_force_but_no_file_only_field(parser: Parser) -> None:
    text = " ".join(parser.format_help().split())
    assert "--warm-start.steps N (default: 50)" in text
    assert "Falls by 100%. (default: 0.1)" in text
    assert "--objects {bright,dark}" in text
    assert "--rules" not in text


@pytest.mark.parametrize(
    ("command", "name", "count"),
    [("find", "pixel-size", 3), ("train", "network.widths", 5), ("find", "spots", 2), ("find", "spots", 1)],
)
def test_a_flag_takes_as_many_values_as_its_setting_allows(command, name, count):
    values = ["1", "2", "3", "4", "5"][:count]
    given = given_flags(build_parser().parse_args(["segment", command, "images", f"--{name}", *values, "--out", "out"]))
    for key in name.replace("-", "_").split("."):
        given = given[key]
    assert given == values
