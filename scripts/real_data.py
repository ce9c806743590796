"""Where the real test scans lie in a data folder. docs/accuracy.md describes them."""

import tarfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import SimpleITK as sitk

from brainseg.io.image_file import read_image_file
from brainseg.tasks.registry import get_task

SCHWANNOMA_EXAM = "schwannoma/test/VS-SEG-001-t1c"
NO_SCHWANNOMA_EXAM = "schwannoma/test/ReMIND-022-t1c-no-schwannoma"
DTI_CASE = "glioma/dti/UCSF-PDGM-0004"


@dataclass(frozen=True)
class RealCase:
    """`absent` names the structures that must not be marked in it."""

    group: str
    name: str
    task: str
    inputs: dict[str, Path]
    truths: dict[str, sitk.Image]
    absent: tuple[str, ...] = ()


def unpacked(data: Path, archive: str, scratch: Path) -> Path:
    """The folder that holds an archive's files."""
    with tarfile.open(data / f"{archive}.tar.xz") as file:
        file.extractall(scratch, filter="data")
    return scratch / Path(archive).name


def sequences_in(case: Path, task: str = "cavity") -> dict[str, Path]:
    paths = {name: case / f"{name}.nii.gz" for name in get_task(task).sequences}
    return {name: path for name, path in paths.items() if path.exists()}


def _masks(**files: Path) -> dict[str, sitk.Image]:
    return {key: read_image_file(path) != 0 for key, path in files.items() if path.exists()}


def _brats_truths(case: Path) -> dict[str, sitk.Image]:
    labels = read_image_file(case / "labels.nii.gz")
    return {"flair": labels > 0, "core": (labels == 1) | (labels == 4)}


def real_cases(data: Path, scratch: Path) -> Iterator[RealCase]:
    for case in sorted(data.glob("postop/test/*")):
        truths = _masks(
            cavity=case / "cavity-model-labelled.nii.gz", enhancing=case / "enhancing.nii.gz"
        )
        yield RealCase("operated", case.name, "cavity", sequences_in(case), truths)
    for case in sorted(data.glob("glioma/whole-head-test/*")):
        inputs, truths = sequences_in(case, "gbm-dti"), _masks(flair=case / "masks/flair.nii.gz")
        yield RealCase("whole-head", case.name, "gbm-dti", inputs, truths, ("cavity",))
    for group, pattern in (("brats", "glioma/test/*"), ("ucsf", DTI_CASE)):
        for case in sorted(data.glob(pattern)):
            inputs = sequences_in(case, "gbm-dti")
            yield RealCase(group, case.name, "gbm-dti", inputs, _brats_truths(case), ("cavity",))
    for path in sorted(data.glob("heads/ixi-test/*/t1.nii.gz")):
        yield RealCase("healthy", path.parent.name, "cavity", {"t1c": path}, {}, ("cavity", "core"))
    truths = _masks(schwannoma=data / "schwannoma/test/VS-SEG-001-tumour.nii.gz")
    yield RealCase(
        "schwannoma", "VS-SEG-001", "vs", {"t1c": unpacked(data, SCHWANNOMA_EXAM, scratch)}, truths
    )
    inputs = {"t1c": unpacked(data, NO_SCHWANNOMA_EXAM, scratch)}
    yield RealCase("schwannoma", "ReMIND-022", "vs", inputs, {}, ("schwannoma",))
