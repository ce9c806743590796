"""Paths that SimpleITK can be given."""

from pathlib import Path

from brainseg.core.errors import BrainSegError


def for_itk(path: Path) -> str:
    """A name that is not UTF-8 would abort the whole process inside ITK."""
    try:
        return str(path).encode().decode()
    except UnicodeEncodeError as error:
        raise BrainSegError(f"The path {str(path)!a} is not valid UTF-8. Rename it.") from error
