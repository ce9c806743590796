"""Where the extension's files are, once installed and in a plain clone."""

from pathlib import Path

EXTENSION = Path(__file__).resolve().parents[1]


def resource(name: str) -> str:
    installed = EXTENSION / "Resources" / name
    return str(installed if installed.exists() else EXTENSION.parent / "Resources" / name)
