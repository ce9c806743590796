"""Where the real test scans lie in a data folder. docs/accuracy.md describes them."""

import tarfile
from pathlib import Path

from brainseg.tasks import get_task

SCHWANNOMA_EXAM = "schwannoma/test/VS-SEG-001-t1c"
NO_SCHWANNOMA_EXAM = "schwannoma/test/ReMIND-022-t1c-no-schwannoma"
DTI_CASE = "glioma/dti/UCSF-PDGM-0004"


def unpacked(data: Path, archive: str, scratch: Path) -> Path:
    """The folder that holds an archive's files."""
    with tarfile.open(data / f"{archive}.tar.xz") as file:
        file.extractall(scratch, filter="data")
    return scratch / Path(archive).name


def sequences_in(case: Path, task: str = "cavity") -> dict[str, Path]:
    paths = {name: case / f"{name}.nii.gz" for name in get_task(task).sequences}
    return {name: path for name, path in paths.items() if path.exists()}
