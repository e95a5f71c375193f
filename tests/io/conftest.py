import pytest

from rulesight.io.images.lazy import Failure, LazyImage
from rulesight.io.listing.catalogue import catalogue


@pytest.fixture(scope="session")
def sources():
    """List a file or a folder whose images are all usable."""

    def list_sources(path, **options) -> list[LazyImage]:
        entries = catalogue([path], **options).entries
        assert [entry.message for entry in entries if isinstance(entry, Failure)] == []
        return entries

    return list_sources


@pytest.fixture(scope="session")
def failure():
    """Return the message for a file that fails when it is listed."""

    def message(path, **options) -> str:
        (entry,) = catalogue([path], **options).entries
        assert isinstance(entry, Failure)
        assert entry.message.startswith(str(path))
        assert "\n" not in entry.message
        return entry.message

    return message
