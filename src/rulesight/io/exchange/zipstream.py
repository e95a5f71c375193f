"""Write a ZIP archive in constant memory. The standard library keeps a record of every entry until it closes."""

import shutil
import struct
import zlib
from typing import IO

_VERSION = 45  # the first with 64-bit counts and offsets
_DEFLATE = 8
_DATE = 0x21  # 1 January 1980, so that equal contents give equal files
_MAX_16, _MAX_32 = 2**16 - 1, 2**32 - 1


class ZipStream:
    """Takes any number of small entries. Their directory waits in the empty file `spool` until `finish`."""

    def __init__(self, file: IO[bytes], spool: IO[bytes]) -> None:
        self._file, self._spool = file, spool
        self._n_entries = 0

    def add(self, name: str, content: bytes) -> None:
        encoded, packed, offset = name.encode("ascii"), zlib.compress(content, 1, wbits=-15), self._file.tell()
        sizes = len(packed), len(content), len(encoded)
        shared = struct.pack("<5H3IH", _VERSION, 0, _DEFLATE, 0, _DATE, zlib.crc32(content), *sizes)
        self._file.write(b"PK\3\4" + shared + bytes(2) + encoded + packed)
        extra = struct.pack("<2HQ", 1, 8, offset) if offset >= _MAX_32 else b""
        place = struct.pack("<4H2I", len(extra), 0, 0, 0, 0, min(offset, _MAX_32))
        self._spool.write(b"PK\1\2" + struct.pack("<H", _VERSION) + shared + place + encoded + extra)
        self._n_entries += 1

    def finish(self, comment: bytes) -> None:
        start, size, count = self._file.tell(), self._spool.tell(), self._n_entries
        self._spool.seek(0)
        shutil.copyfileobj(self._spool, self._file)
        if count >= _MAX_16 or start + size >= _MAX_32:
            self._file.write(
                b"PK\6\6" + struct.pack("<Q2H2I4Q", 44, _VERSION, _VERSION, 0, 0, count, count, size, start)
            )
            self._file.write(b"PK\6\7" + struct.pack("<IQI", 0, start + size, 1))
        count, size, start = min(count, _MAX_16), min(size, _MAX_32), min(start, _MAX_32)
        self._file.write(b"PK\5\6" + struct.pack("<4H2IH", 0, 0, count, count, size, start, len(comment)) + comment)
