"""A folder of packages that only the worker sees, for a Slicer whose own NumPy torch cannot use.

Slicer for macOS is built for Intel processors, on every Mac. PyTorch for those ends at 2.2, which
needs NumPy 1, while Slicer runs on NumPy 2.
"""

import platform
import sys
import zlib
from collections.abc import Callable
from pathlib import Path

from brainseg.io.atomic import replacing

REQUIREMENTS = (
    "torch==2.2.2",
    "numpy==1.26.4",
    "safetensors>=0.4,<0.8",
    "pynetdicom>=3,<4",
    "dcm2niix>=1.0.20250506",
)


def are_needed() -> bool:
    return sys.platform == "darwin" and platform.machine() == "x86_64"


def folder_under(home: Path) -> Path:
    """Compiled packages suit one version of Python, and other requirements get another folder."""
    python = f"python{sys.version_info[0]}.{sys.version_info[1]}"
    return home / "BrainSeg" / f"packages-{python}-{zlib.crc32(str(REQUIREMENTS).encode()):08x}"


def install(folder: Path, run_pip_install: Callable[[list[str]], object]) -> None:
    """The folder appears whole or not at all, and pip changes nothing outside it."""
    with replacing(folder) as staging:
        run_pip_install(["--target", str(staging), "--only-binary", ":all:", *REQUIREMENTS])
