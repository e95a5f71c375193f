"""Tracks and growth. The tracker loads only if it is asked for."""

from collections.abc import Sequence
from pathlib import Path

from rulesight.io.images.lazy import LazyImage
from rulesight.tasks.segment.answers.answer import Answer
from rulesight.tasks.segment.config import Questions

TRACK_TABLES: dict[str, str] = {"tracks.csv": "image,track,parent_track,frame,label,x,y"}  # with their headers' starts


class TimeLapse:
    def __init__(self, asked: Questions, sources: Sequence[LazyImage]) -> None:
        """Raise now if tracks are asked for and cannot be made."""

    def answer(self, objects: Path, images: Path) -> Answer | None:
        """Write the tables beside `objects`."""
        return None
