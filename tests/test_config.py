from pathlib import Path
from typing import Annotated, Any, Literal

import pytest
from pydantic import Field, field_validator

from rulesight.config import FileOnly, Positional, Settings, TrainConfig
from rulesight.errors import ConfigError


class Size(Settings):
    kind: Literal["size"] = "size"
    weight: float = 1


class Fill(Settings):
    kind: Literal["fill"] = "fill"
    floor: float = Field(default=0.5, lt=1)


class Phase(Settings):
    steps: int = 1
    rate: float = 0.1


class Example(TrainConfig):
    images: Positional[tuple[Path, ...]]
    diameter: tuple[float, float]
    phase: Phase = Phase(steps=50)
    rules: FileOnly[tuple[Annotated[Size | Fill, Field(discriminator="kind")], ...]] = ()

    @field_validator("diameter")
    @classmethod
    def _ordered(cls, diameter: tuple[float, float]) -> tuple[float, float]:
        if diameter[0] > diameter[1]:
            raise ValueError("give the smaller first")
        return diameter


def example(**changes: Any) -> Example:
    return Example(**{"out": "run", "images": ["a"], "diameter": (1, 2), **changes})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"sed": 1}, "Unknown setting 'sed'. Did you mean 'seed'?"),
        ({"phase": {"rat": 1}}, "Unknown setting 'phase.rat'. Did you mean 'rate'?"),
        ({"phase": {"xyz": 1}}, "Unknown setting 'phase.xyz'. Known here: steps, rate."),
        ({"rules": [{"kind": "fill", "flor": 0}]}, "Unknown setting 'rules[0].flor'. Did you mean 'floor'?"),
        ({"rules": [{"kind": "fill", "floor": 2}]}, "Bad value for 'rules[0].floor': input should be less than 1"),
        ({"phase": {"rate": float("nan")}}, "Bad value for 'phase.rate': input should be a finite number"),
        ({"diameter": (2, 1)}, "Bad value for 'diameter': give the smaller first."),
        ({"diameter": (2,)}, "The setting 'diameter[1]' is required."),
        ({"resume": True, "overwrite": True}, "Bad settings: resume and overwrite exclude each other"),
    ],
)
def test_a_bad_value_gives_one_line_that_names_its_key(changes: dict[str, Any], message: str) -> None:
    with pytest.raises(ConfigError) as caught:
        example(**changes)
    assert str(caught.value).startswith(message)
    assert "\n" not in str(caught.value)


def test_a_partly_given_group_keeps_the_defaults_of_its_field() -> None:
    assert example(phase={"rate": 0.5}).phase == Phase(steps=50, rate=0.5)


def test_replace_checks_the_new_values_and_keeps_the_rest() -> None:
    assert example(resume=True).replace(seed=3) == example(resume=True, seed=3)
    with pytest.raises(ConfigError, match="seed"):
        example().replace(seed=-1)


def test_a_stored_config_reads_back_without_the_flags_of_its_call(tmp_path: Path) -> None:
    config = example(out=tmp_path, images=[tmp_path], rules=[Fill(floor=0.2), Size()], overwrite=True)
    (tmp_path / "c.toml").write_text(config.to_toml(), encoding="utf-8-sig")
    assert Example.from_toml(tmp_path / "c.toml") == config.replace(overwrite=False)


def test_overrides_win_over_the_file_key_by_key(tmp_path: Path) -> None:
    (tmp_path / "c.toml").write_text(example(phase={"steps": 7}).to_toml())
    assert Example.from_toml(tmp_path / "c.toml", phase={"rate": 2}).phase == Phase(steps=7, rate=2)


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"seed = ", "not valid TOML"),
        (b"\xff\xfe", "not valid TOML"),
        (b"#" * (2**20 + 1), "1 MiB"),
        (b"a = " + b"[" * 40 + b"]" * 40, "32 levels"),
        (b"a = " + b"[" * 2000 + b"]" * 2000, "32 levels"),
        (b"a = [" + b"1," * 100_001 + b"]", "100,000 values"),
        (b"sed = 1", "Did you mean"),
    ],
    ids=["syntax", "encoding", "size", "depth", "recursion", "count", "key"],
)
def test_an_unusable_file_is_named(tmp_path: Path, content: bytes, reason: str) -> None:
    (tmp_path / "c.toml").write_bytes(content)
    with pytest.raises(ConfigError, match=reason) as caught:
        Example.from_toml(tmp_path / "c.toml")
    assert "c.toml" in str(caught.value)


def test_a_choice_may_be_typed_in_any_case_and_other_text_keeps_its_own():
    class Choices(Settings):
        one: Literal["dark", "bright"] | None = None
        many: tuple[Literal["small", "large"], ...] = ()
        name: str = ""

    assert dict(Choices(one="Dark", many=["LARGE"], name="Dark")) == {"one": "dark", "many": ("large",), "name": "Dark"}
