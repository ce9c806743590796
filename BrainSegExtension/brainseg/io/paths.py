"""Paths that SimpleITK can be given. Every path that goes to it passes through here."""

import locale
import sys
from pathlib import Path

from brainseg.core.errors import BrainSegError


def for_itk(path: Path) -> str:
    """ITK hands a name to the C library as UTF-8 bytes, and aborts on one that has no such form."""
    try:
        name = str(path).encode().decode()
    except UnicodeEncodeError as error:
        raise BrainSegError(f"The path {str(path)!a} is not valid UTF-8. Rename it.") from error
    if sys.platform == "win32" and not name.isascii():
        try:  # Windows reads those bytes in the locale's code page
            locale.setlocale(locale.LC_CTYPE, ".UTF-8")
        except locale.Error as error:
            raise BrainSegError(
                f"This version of Windows cannot open {path}. Use a path without accents."
            ) from error
    return name
