"""The run folder: its files, its lock, its checkpoints and its trackers."""

from rulesight.runs.folder import RunFolder, RunInfo

__all__ = ["RunFolder", "RunInfo"]
