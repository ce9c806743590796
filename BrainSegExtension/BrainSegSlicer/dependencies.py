"""Install what Slicer lacks, with consent, and never in place of what it has."""

import importlib
import os
import platform
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import slicer

from brainseg.core.errors import BrainSegError

# Slicer does not run on these, and PyTorch's installer needs its own versions of them.
_INSTALLER_TOOLS = {"pip", "setuptools", "wheel"}
_VERSIONS = {"safetensors": ">=0.4", "pynetdicom": ">=3,<4", "nnunetv2": ">=2.5"}


def missing_packages(*more: str) -> list[str]:
    return [name for name in ("torch", "safetensors", *more) if find_spec(name) is None]


def ensure_packages(*more: str) -> None:
    """What segmenting needs, and any more that one job does."""
    _check_supported()
    missing = missing_packages(*more)
    if not missing:
        return
    if "torch" in missing and find_spec("PyTorchUtils") is None:
        raise BrainSegError(
            "BrainSeg needs the PyTorch extension. Install it in View > Extensions Manager, then "
            "restart Slicer."
        )
    question = (
        f"BrainSeg needs {' and '.join(missing)}. Download and install them into Slicer now, with "
        "the packages that they and their installer bring? This can take some minutes. "
        "After that, BrainSeg works offline."
    )
    if not (slicer.app.testingEnabled() or slicer.util.confirmOkCancelDisplay(question)):
        raise BrainSegError(
            f"BrainSeg cannot do this without {' and '.join(missing)}. Nothing was installed."
        )
    if "torch" in missing:
        import PyTorchUtils

        # nnunetv2 rejects 2.9, and must not replace the build that suits the driver.
        versions = ">=2.2,!=2.9.*"
        with _installed_versions_pinned():
            PyTorchUtils.PyTorchUtilsLogic().installTorch(torchVersionRequirement=versions)
    if others := [name + _VERSIONS[name] for name in missing if name != "torch"]:
        with _installed_versions_pinned():
            slicer.util.pip_install(others)
    importlib.invalidate_caches()
    if still_missing := missing_packages(*more):
        raise BrainSegError(
            f"Installing {' and '.join(still_missing)} failed. See View > Error Log."
        )


def _check_supported() -> None:
    if metadata.version("pydicom").startswith(("1.", "2.")):
        raise BrainSegError("BrainSeg needs Slicer 5.12 or later.")
    if (
        sys.platform == "darwin"
        and platform.machine() == "x86_64"
        and not np.__version__.startswith("1.")
    ):
        raise BrainSegError(
            "This Slicer is built for Intel Macs, where PyTorch ends at 2.2 and cannot work with "
            "Slicer's NumPy 2. Use the brainseg command in a native Python, and load its "
            "segmentation.seg.nrrd here."
        )


@contextmanager
def _installed_versions_pinned() -> Iterator[None]:
    """The PyTorch extension starts its own pip, which only the environment can constrain."""
    names = {item.name for item in metadata.distributions() if item.name} - _INSTALLER_TOOLS
    pins = {name: metadata.version(name) for name in names}
    before = os.environ.get("PIP_CONSTRAINT")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "installed.txt")
        path.write_text("".join(f"{name}=={version}\n" for name, version in pins.items()))
        # As a URL, since pip splits the variable at spaces.
        os.environ["PIP_CONSTRAINT"] = f"{before or ''} {path.as_uri()}".strip()
        try:
            yield
        finally:
            if before is None:
                del os.environ["PIP_CONSTRAINT"]
            else:
                os.environ["PIP_CONSTRAINT"] = before
