"""Optional libraries, and what to tell a user who lacks one."""

from importlib import import_module

from rulesight.errors import ConfigError


def missing_extra(extra: str, *libraries: str) -> str | None:
    """Give the end of a sentence with the command that installs the extra, or None if its libraries import."""
    try:
        for library in libraries:
            import_module(library)
    except ImportError:
        return f'needs the extra "{extra}". Install it with `pip install ".[{extra}]"` in a checkout of rulesight.'
    return None


def require(subject: str, extra: str, *libraries: str) -> None:
    if advice := missing_extra(extra, *libraries):
        raise ConfigError(f"{subject} {advice}")
