import errno
from pathlib import Path

import pytest

from rulesight.atomic import atomic_path, write_atomically
from rulesight.errors import RunError


def test_a_write_makes_its_folders_and_an_ordinary_file(tmp_path: Path) -> None:
    target, ordinary = tmp_path / "a" / "b.txt", tmp_path / "ordinary"
    write_atomically(target, b"new")
    ordinary.touch()
    assert target.read_bytes() == b"new"
    assert target.stat().st_mode == ordinary.stat().st_mode
    assert list(target.parent.iterdir()) == [target]


def test_a_full_disk_is_named_and_leaves_only_the_old_file(tmp_path: Path) -> None:
    target = tmp_path / "b.txt"
    target.write_text("old")

    def write_half() -> None:
        with atomic_path(target) as temporary:
            temporary.write_text("ne")
            raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(RunError, match=r"b\.txt: No space left"):
        write_half()
    assert target.read_text() == "old"
    assert list(tmp_path.iterdir()) == [target]
