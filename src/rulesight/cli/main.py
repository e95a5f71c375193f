"""The entry point, which turns every outcome into a message and an exit code."""

import gc
import io
import sys
import traceback
from collections.abc import Sequence
from enum import IntEnum

from rulesight.cli.parser import build_parser
from rulesight.errors import RulesightError, is_out_of_memory
from rulesight.threads import wait_passively


class ExitCode(IntEnum):
    DONE = 0
    SOME_INPUTS_FAILED = 1
    WRONG_CALL = 2
    FAULT = 3
    INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command. Results go to standard output, and everything else to standard error."""
    can_resume, argv = False, sys.argv[1:] if argv is None else argv
    gc.set_threshold(50_000)  # Imports make many objects and no garbage.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A file name may not fit the terminal's encoding.
    try:
        arguments = build_parser(argv).parse_args(argv)
        command = arguments.command
        can_resume = command in ("train", "pretrain", "find") or (
            command == "predict" and "resume" in arguments.task.load("predict_options").model_fields
        )
        from rulesight.cli import commands  # After parsing, so that `--help` does not wait for it.

        wait_passively()
        failures = getattr(commands, command)(arguments)
    except RulesightError as error:
        _say(f"Error: {error}")
        return ExitCode.WRONG_CALL
    except KeyboardInterrupt:
        _say("Interrupted." + " To continue, repeat the command with --resume." * can_resume)
        return ExitCode.INTERRUPTED
    except Exception as error:
        if is_out_of_memory(error):
            _say("Error: Out of memory. Give smaller inputs, close other programs, or use a machine with more memory.")
            return ExitCode.WRONG_CALL
        traceback.print_exc(file=sys.stderr)
        _say("This is a fault in rulesight. Please report it, with the lines above.")
        return ExitCode.FAULT
    return ExitCode.SOME_INPUTS_FAILED if failures else ExitCode.DONE


def _say(text: str) -> None:
    from rulesight.training.progress import Display  # `--help` does not wait for rich either.

    Display().note(text)
