"""The errors that users see: one plain message, no traceback."""

from importlib.util import find_spec


class BrainSegError(Exception):
    """The input or the surroundings are at fault, and the message says how."""


class CannotJudgeError(BrainSegError):
    """The image opened, but it is not one that the model can judge."""


class DoubtfulPatientError(BrainSegError):
    """One ID has two names. `names` shows them to the user, and must never be logged or stored."""

    def __init__(self, message: str, names: str = "") -> None:
        super().__init__(message)
        self.names = names


def explain(error: BaseException) -> str:
    """The cause of any failure, for a user."""
    if isinstance(error, BrainSegError):
        return str(error)
    if isinstance(error, MemoryError):
        return "There is not enough memory. Close other programs, or crop the image to the head."
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}: {error.filename}" if error.filename else f"{error.strerror}."
    return f"{type(error).__name__}: {error}"


def require(package: str, purpose: str, extra: str) -> None:
    if find_spec(package) is None:
        raise BrainSegError(
            f"{purpose} need the package {package}. Install it with: pip install "
            f"'brainseg[{extra}]'"
        )
