"""What compiled libraries such as ITK print goes to the log, less what could name a patient."""

import faulthandler
import logging
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from brainseg.core.names import printable

_log = logging.getLogger("brainseg.native")
# Quoted text, a path, a UID or a DICOM name. A path may hold spaces, so the rest of its line goes.
_IDENTIFYING = re.compile(
    r"""["'][^"']*["']|(?<![\w:])([A-Za-z]:)?[\w.~-]*[/\\].*|\S*\^.*|[\d.]{10,}|\S+\.(nii|nrrd|nhdr|mh[ad]|dcm)\S*"""
)
_SOURCE_FILE = re.compile(r"\S*[/\\](?=\w+\.(cxx|hxx|txx|cpp|h|c)\b)")


def without_identity(line: str) -> str:
    return printable(_IDENTIFYING.sub("[...]", _SOURCE_FILE.sub("", line.strip())))


def log_native_output(output: bytes) -> None:
    for line in output.decode(errors="replace").splitlines():
        if line.strip():
            _log.info("%s", without_identity(line))


@contextmanager
def native_output_logged() -> Iterator[None]:
    """Catches what is written to file descriptor 2, and logs it when the block ends.

    Python's own `sys.stderr` goes on reaching the terminal.
    """
    terminal, python_stream = os.dup(2), sys.stderr
    with (
        tempfile.TemporaryFile() as caught,
        os.fdopen(terminal, "w", buffering=1, errors="backslashreplace") as sys.stderr,
    ):
        faulthandler.enable(sys.stderr)
        os.dup2(caught.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(terminal, 2)
            caught.seek(0)
            log_native_output(caught.read(1 << 20))
            sys.stderr = python_stream
            faulthandler.enable(python_stream)
