"""The command line: flags to configs, messages and exit codes."""
