"""Standard output, which may be full or closed."""

import os
import sys

from rulesight.errors import RunError


def show(text: str, end: str = "\n") -> None:
    if sys.stdout is None:
        raise RunError("Standard output is closed. Send it to a file or to the terminal.")
    try:
        print(text, end=end, flush=True)
    except OSError as error:
        # Python would try the unwritten text again as it exits, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise RunError(f"Cannot write to standard output: {error.strerror}. Send it elsewhere.") from None
