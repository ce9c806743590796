"""A line of text in a NIfTI-1 header extension, which ITK passes over but cannot write."""

import gzip
import shutil
import struct
from collections.abc import Iterator
from pathlib import Path

from brainseg.core import limits

_HEADER_BYTES, _OFFSET_AT, _COMMENT_CODE = 348, 108, 6


def compress_with_comment(plain: Path, comment: str, path: Path) -> None:
    """`plain` is an uncompressed file that ITK has just written."""
    with plain.open("rb") as source, path.open("wb") as file:
        header = bytearray(source.read(_HEADER_BYTES))
        source.seek(int(struct.unpack_from("f", header, _OFFSET_AT)[0]))
        content = comment.encode() + bytes(16 - (len(comment) + 8) % 16)
        extension = struct.pack("4Bii", 1, 0, 0, 0, len(content) + 8, _COMMENT_CODE) + content
        struct.pack_into("f", header, _OFFSET_AT, _HEADER_BYTES + len(extension))
        with gzip.GzipFile("", "wb", 1, file, mtime=0) as target:
            target.write(header + extension)
            shutil.copyfileobj(source, target, 1 << 22)


def comments_in(path: Path) -> Iterator[str]:
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        header = file.read(_HEADER_BYTES + 4)
        order = "<" if header.startswith(struct.pack("<i", _HEADER_BYTES)) else ">"
        room = int(struct.unpack_from(f"{order}f", header, _OFFSET_AT)[0]) - len(header)
        extensions = file.read(min(max(room, 0), limits.MAX_RECORD_BYTES))
    at = 0
    while at + 8 < len(extensions):
        size, code = struct.unpack_from(f"{order}ii", extensions, at)
        if code == _COMMENT_CODE:
            yield extensions[at + 8 : at + size].rstrip(b"\0").decode("latin-1")
        at += max(size, 16)
