"""The commands and their flags."""

import difflib
import os
from argparse import SUPPRESS, ArgumentParser, HelpFormatter, _SubParsersAction
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn, get_args

from rulesight import __version__
from rulesight.cli.flags import OneOrTwo, add_config_flags, add_flags, section_of
from rulesight.cli.output import show
from rulesight.config import THREADS_HELP, Device
from rulesight.errors import ConfigError
from rulesight.tasks import TASKS, Task

_RUNNING = "Where should it run?"


class _Help(HelpFormatter):
    def _fill_text(self, text: str, width: int, indent: str) -> str:
        """Keep the lines of an example as they are."""
        fill = super()._fill_text
        return "\n".join(line if line.startswith("  ") else fill(line, width, indent) for line in text.split("\n"))

    def format_help(self) -> str:
        return super().format_help().replace("?:\n", "?\n")  # argparse puts a colon after every heading


class Parser(ArgumentParser):
    """Raises a one-line ConfigError where argparse would print its whole usage."""

    def __init__(self, **options: Any) -> None:
        # A script that shortened a flag would break when a later release adds a similar one.
        super().__init__(allow_abbrev=False, formatter_class=_Help, **options)

    def error(self, message: str) -> NoReturn:
        raise ConfigError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")

    def _print_message(self, message: str, file: Any = None) -> None:
        show(message, end="")  # argparse would pass over a failure to write the help.

    def _pinned(self, words: Sequence[str], *, spare_paths: bool) -> list[str]:
        """Tie a flag of one or two values to them, or argparse would give it the inputs that follow as well."""
        pinned, left = [], list(words)
        while left:
            word = left.pop(0)
            values: list[str] = []
            while isinstance(self._option_string_actions.get(word), OneOrTwo) and left and len(values) < 2:
                if left[0].startswith("-") or (values and spare_paths and _is_a_path(left[0])):
                    break
                values.append(left.pop(0))
            pinned += [f"{word}={value}" for value in values] or [word]
        return pinned

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        if args is None or (spared := self._pinned(args, spare_paths=True)) == list(args):
            return self._parse_all(args, namespace)
        try:
            return self._parse_all(spared, namespace)
        except ConfigError:  # A channel may have the name of some folder.
            if (greedy := self._pinned(args, spare_paths=False)) == spared:
                raise
            return self._parse_all(greedy, namespace)

    def _parse_all(self, args: Any, namespace: Any) -> Any:
        # Each command refuses its own leftovers, because only it knows which flag may have been meant.
        arguments, unknown = super().parse_known_args(args, namespace)
        if unknown:
            close = difflib.get_close_matches(unknown[0].partition("=")[0], self._option_string_actions, n=1)
            self.error(f"unknown argument {unknown[0]!r}" + (f" (did you mean {close[0]}?)" if close else ""))
        return arguments, unknown


def _is_a_path(word: str) -> bool:
    return os.path.lexists(word) or word.endswith(("/", os.sep))


def build_parser(words: Sequence[str] | None = None) -> Parser:
    """The parsed arguments hold `command`, the name of a function in `commands`, and for a task's command `task`.

    Given the `words` of a call, only the task that they name gets its flags, which spares importing the others.
    """
    parser = Parser(prog="rulesight", description="Vision models that learn from rules, rewards and a few examples.")
    parser.add_argument("--version", action="version", version=f"rulesight {__version__}")
    commands = parser.add_subparsers(required=True, title="commands", metavar="COMMAND")

    demo = _add_command(
        commands, "demo", "Show a task on a small example that needs no data of yours, and write a report."
    )
    demo.set_defaults(command="demo")
    demo.add_argument(
        "task", nargs="?", choices=list(TASKS), default="segment", help="The task to show. (default: %(default)s)"
    )
    demo.add_argument("--out", type=Path, metavar="DIR", help="The folder to write. (default: rulesight-demo[-TASK])")
    demo.add_argument("--steps", default=SUPPRESS, metavar="N", help="Steps of every stage, for the tasks that train.")
    demo.add_argument("--threads", type=int, metavar="N", help=THREADS_HELP)
    demo.add_argument("--seed", default=SUPPRESS, metavar="N", help="Their seed for all random draws.")

    view = _add_command(commands, "view", "Open images or results in napari, to find and correct objects there.")
    view.set_defaults(command="view")
    view.add_argument("paths", type=Path, nargs="*", metavar="PATH", help="Images, a folder of them, or of results.")

    for task in TASKS.values():
        command = _add_command(commands, task.name, task.summary)
        if words is None or task.name in words:
            _add_task(command, task)
    return parser


def _add_task(parser: Parser, task: Task) -> None:
    parser.set_defaults(task=task, dry_run=False, preview=None)
    commands = parser.add_subparsers(required=True, dest="command", title="commands", metavar="COMMAND")

    if task.ready:
        find = _add_command(commands, "find", (settings := task.resolve(task.ready.find_settings)).__doc__)
        find.usage = "%(prog)s INPUT... --diameter LO HI --out DIR [options]"
        find.description = f"{find.description}\n\n{task.ready.examples}"
        _add_inputs(find)
        add_config_flags(find, settings)
        _add_computing(find)
        _add_checks(find)

    if task.measuring:
        measure = _add_command(commands, "measure", (settings := task.resolve(task.measuring[0])).__doc__)
        measure.usage = "%(prog)s IMAGES... LABELS --out DIR [options]"
        measure.add_argument("inputs", type=Path, nargs="+", metavar="IMAGES", help="Files or folders.")
        measure.add_argument("labels", type=Path, metavar="LABELS", help="Their label images or outlines, named alike.")
        measure.add_argument("--out", type=Path, metavar="DIR", required=True, help="The folder for the results.")
        add_config_flags(measure, settings)
        _add_threads(measure)

    train = _add_command(commands, "train", "Train a model and write its run folder.")
    add_config_flags(train, task.load("config"))
    # With a flag for every setting, argparse's own usage line would fill the screen.
    inputs = " ".join(f"{each.metavar}{'...' * (each.nargs == '*')}" for each in train._get_positional_actions())
    train.usage = f"%(prog)s {inputs} --out PATH [options]"

    predict = _add_command(commands, "predict", "Apply a trained run to new inputs.")
    evaluate = _add_command(commands, "evaluate", "Score a trained run against labelled data.")
    for command in (predict, evaluate):
        command.add_argument("run", type=Path, metavar="RUN", help="The run folder of `train`, or a saved model.")
    predict.usage, evaluate.usage = "%(prog)s RUN INPUT... --out DIR [options]", "%(prog)s RUN DATA [options]"
    _add_inputs(predict)
    add_config_flags(predict, task.load("predict_options"))
    _add_computing(predict)
    for command in (train, predict) if task.inspection else ():
        _add_checks(command)
    evaluate.add_argument("data", type=Path, metavar="DATA", help=task.labelled_data)
    evaluate.add_argument("--json", action="store_true", help="Print the scores as JSON.")
    add_flags(evaluate, task.load("evaluate_options"))
    _add_computing(evaluate)
    if task.ready:
        pretrain = _add_command(commands, "pretrain", (settings := task.resolve(task.ready.pretrain_config)).__doc__)
        pretrain.usage = "%(prog)s --out PATH [options]"
        add_config_flags(pretrain, settings)
    for name, (options, function) in task.tools.items():
        tool = _add_command(commands, name, (settings := task.resolve(options)).__doc__)
        tool.set_defaults(command="tool", options=settings, function=function)
        tool.add_argument("--json", action="store_true", help="Print the figures as JSON.")
        add_flags(tool, settings)


def _add_inputs(command: Parser) -> None:
    command.add_argument("inputs", type=Path, nargs="+", metavar="INPUT", help="Files or folders.")
    command.add_argument("--out", type=Path, metavar="DIR", help="The folder for the results. (required)")


def _add_computing(command: Parser) -> None:
    section_of(command, _RUNNING).add_argument(
        "--device", choices=get_args(Device), default="auto", help="Where to compute. (default: %(default)s)"
    )
    _add_threads(command)


def _add_threads(command: Parser) -> None:
    section_of(command, _RUNNING).add_argument("--threads", type=int, metavar="N", help=THREADS_HELP)


def _add_checks(command: Parser) -> None:
    checks = command.add_argument_group("Is it set up right?", "Look at the inputs, and stop.")
    checks.add_argument("--dry-run", action="store_true", help="List the images as they would be read, and any stages.")
    checks.add_argument(
        "--preview",
        type=int,
        choices=range(1, 37),
        metavar="N",
        help="Draw the diameters on N fields, in OUT/preview.png.",
    )


def _add_command(commands: "_SubParsersAction[Parser]", name: str, summary: str) -> Parser:
    return commands.add_parser(name, help=summary, description=summary)
