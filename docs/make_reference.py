"""Write reference.md from the configs and the command line. Run it after a change to either."""

import argparse
import re
from collections.abc import Iterator
from pathlib import Path

from rulesight.cli.parser import build_parser
from rulesight.config import FILE_ONLY, Settings, TrainConfig
from rulesight.tasks import TASKS

INTRODUCTION = """# Reference

`docs/make_reference.py` generates this page from the configs. Each flag of `train` is also a key of a
[config file](training.md#config-files) and an argument of the task's config class.
"""
SHARED = {f"setting.{name}" for name in TrainConfig.model_fields} | {"config"}


def commands(parser: argparse.ArgumentParser) -> Iterator[argparse.ArgumentParser]:
    groups = [action for action in parser._actions if isinstance(action, argparse._SubParsersAction)]
    for command in groups[0].choices.values() if groups else ():
        yield from list(commands(command)) or [command]


def row(name: str, text: str) -> str:
    meaning, default = re.fullmatch(r"(.*?)(?: \((?:default: (.*)|(?=required).*)\))?", text).groups()
    return f"| `{name}` | {f'`{default}`' if default else 'required' * text.endswith('(required)')} | {meaning} |"


def flag_row(action: argparse.Action) -> str:
    values = action.metavar or ("{" + ",".join(action.choices) + "}" if action.choices else "")
    words = [*action.option_strings[:1], *([values] if isinstance(values, str) else values)]
    return row(" ".join(words).strip() + "..." * (action.nargs in ("*", "+")), action.help % vars(action))


def file_only_rows(settings: type[Settings]) -> list[str]:
    fields = settings.model_fields.items()
    return [row(name, f"Has no flag. {field.description}") for name, field in fields if FILE_ONLY in field.metadata]


def section(title: str, text: str, rows: list[str]) -> str:
    return "\n".join([f"## {title}", "", text, "", "| Argument | Default | Meaning |", "|---|---|---|", *rows, ""])


def reference() -> str:
    sections, shared = [], []
    for command in commands(build_parser()):
        _, *words = command.prog.split()
        actions = [action for action in command._actions if action.dest != "help"]
        extra = []
        if words[-1] == "train":
            shared = [action for action in actions if action.dest in SHARED]
            actions = [action for action in actions if action.dest not in SHARED]
            extra = file_only_rows(TASKS[words[0]].load("config"))
        elif words[-1] == "pretrain":
            actions = [action for action in actions if action.dest not in SHARED - {"setting.init"}]
        sections.append(section(" ".join(words), command.description.split("\n")[0], [*map(flag_row, actions), *extra]))
    common = section(
        "Every `train` and `pretrain`",
        "A switch that is on by default is turned off by `--no-NAME`.",
        list(map(flag_row, shared)),
    )
    return "\n".join([INTRODUCTION, common, *sections])


if __name__ == "__main__":
    Path(__file__).with_name("reference.md").write_text(reference(), encoding="utf-8")
