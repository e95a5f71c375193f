"""The errors that a user can cause and mend. Each message is one line that names the cause and the remedy."""


class RulesightError(Exception):
    """The base of every error that rulesight raises on purpose."""


class ConfigError(RulesightError):
    """A setting is unknown, missing, out of range or at odds with another."""


class InputError(RulesightError):
    """An input file, folder or array cannot be used."""


class RunError(RulesightError):
    """A run folder or an output folder cannot be read, written or resumed."""
