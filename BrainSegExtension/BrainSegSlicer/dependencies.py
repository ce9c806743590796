"""Install what Slicer lacks, with consent, and never in place of what it has."""

import importlib
import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

import slicer

from brainseg.core.errors import BrainSegError
from BrainSegSlicer import private_packages

# Slicer does not run on these, and PyTorch's installer needs its own versions of them.
_INSTALLER_TOOLS = {"pip", "setuptools", "wheel"}
_VERSIONS = {
    "safetensors": ">=0.4",
    "pynetdicom": ">=3,<4",
    "nnunetv2": ">=2.5",
    "dcm2niix": ">=1.0.20250506",
}


def private_folder() -> Path | None:
    """Where the worker's own packages lie. It is None where Slicer's will do."""
    if not private_packages.are_needed():
        return None
    return private_packages.folder_under(Path(slicer.app.slicerUserSettingsFilePath).parent)


def missing_packages(*more: str) -> list[str]:
    if folder := private_folder():
        return (
            [] if folder.is_dir() else ["torch", "numpy", "safetensors", "pynetdicom", "dcm2niix"]
        )
    return [name for name in ("torch", "safetensors", *more) if find_spec(name) is None]


def _ask(missing: list[str], where: str) -> None:
    question = (
        f"BrainSeg needs {' and '.join(missing)}. Download and install them {where} now, with "
        "the packages that they and their installer bring? This can take some minutes. "
        "After that, BrainSeg works offline."
    )
    if not (slicer.app.testingEnabled() or slicer.util.confirmOkCancelDisplay(question)):
        raise BrainSegError(
            f"BrainSeg cannot do this without {' and '.join(missing)}. Nothing was installed."
        )


def ensure_packages(*more: str) -> None:
    """What segmenting needs, and any more that one job does."""
    _check_supported(more)
    if not (missing := missing_packages(*more)):
        return
    if folder := private_folder():
        _ask(missing, f"into a folder of its own ({folder})")
        try:
            private_packages.install(folder, slicer.util.pip_install)
        except subprocess.CalledProcessError as error:
            raise BrainSegError("Installing the packages failed. See View > Error Log.") from error
        return
    if "torch" in missing and find_spec("PyTorchUtils") is None:
        raise BrainSegError(
            "BrainSeg needs the PyTorch extension. Install it in View > Extensions Manager, then "
            "restart Slicer."
        )
    _ask(missing, "into Slicer")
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


def _check_supported(more: tuple[str, ...]) -> None:
    if metadata.version("pydicom").startswith(("1.", "2.")):
        raise BrainSegError("BrainSeg needs Slicer 5.12 or later.")
    if "nnunetv2" in more and private_folder():
        raise BrainSegError(
            "nnU-Net models need PyTorch 2.6, which Slicer for macOS cannot run. Use the brainseg "
            "command in a native Python, and load its segmentation.seg.nrrd here."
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
