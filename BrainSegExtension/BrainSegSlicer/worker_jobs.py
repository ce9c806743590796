"""What the worker can do. Each job is a thin call into the core."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import torch  # noqa: F401 (loaded before the first click)

from brainseg.align.grids import Grid, index_to_patient, placed, resample
from brainseg.convert import export_rtstruct
from brainseg.errors import BrainSegError
from brainseg.pipeline import segment
from brainseg.progress import ProgressCallback
from brainseg.read.dicom_series import DicomSeries
from brainseg.read.scan import read_series
from brainseg.structures.masks import cropped
from brainseg.write.training_case import write_training_case
from BrainSegSlicer.messages import Message, Voxels


def _image(voxels: Voxels) -> sitk.Image:
    image = placed(
        sitk.GetImageFromArray(voxels.array, isVector=voxels.array.ndim > 3), voxels.to_lps
    )
    for key, value in voxels.header.items():
        image.SetMetaData(key, value)
    return image


def _voxels(image: sitk.Image) -> Voxels:
    return Voxels(sitk.GetArrayFromImage(image), index_to_patient(image))


def _images(named: dict[str, Voxels]) -> dict[str, sitk.Image]:
    return {name: _image(voxels) for name, voxels in named.items()}


def _segment(
    progress: ProgressCallback, task: str, volumes: dict[str, Voxels], model: str, device: str
) -> Message:
    result = segment(task, _images(volumes), model=model, device=device, progress=progress)
    return {
        "summary": result.summary(),
        "masks": {
            key: _voxels(cropped(mask)) for key, mask in result.masks.items() if result.lesions[key]
        },
        "maps": {name: _voxels(image) for name, image in result.maps.items()},
    }


def _export(
    progress: ProgressCallback, files: list[str], volume: Voxels, rois: list[Message], out: str
) -> Message:
    progress(0.2, "Checking the original DICOM")
    _check_unmoved(_image(volume), read_series(files))
    progress(0.6, "Writing the structure set")
    export_rtstruct(
        files,
        [(roi["name"], _image(roi["mask"])) for roi in rois],
        out,
        types={roi["name"]: roi["type"] for roi in rois},
        colours={roi["name"]: roi["colour"] for roi in rois},
        algorithms={roi["name"]: roi["algorithm"] for roi in rois},
    )
    return {"path": out}


def _check_unmoved(volume: sitk.Image, series: DicomSeries) -> None:
    """A volume keeps its DICOM attributes when it is hardened, centred or overwritten."""
    ours, theirs = Grid.of(volume), Grid(series.size, series.to_patient)
    apart = np.linalg.norm(ours.corners[:, None] - theirs.corners, axis=2).min(1).max()
    if apart < 0.5 * min(theirs.spacing):
        sparse = Grid(
            tuple(-(-n // 3) for n in theirs.size), theirs.to_patient @ np.diag([3, 3, 3, 1])
        )
        a, b = (
            sitk.GetArrayFromImage(resample(image, sparse, sitk.sitkNearestNeighbor)).ravel()
            for image in (volume, series.read_image())
        )
        if np.corrcoef(a, b)[0, 1] > 0.95:
            return
    raise BrainSegError(
        "This volume no longer matches its DICOM files: it was moved, resampled or changed after "
        "loading, so contours would be misplaced on them. Load the series again, or export "
        "through SlicerRT."
    )


def _save_case(
    _: ProgressCallback, folder: str, volumes: dict[str, Voxels], masks: dict[str, Voxels]
) -> Message:
    return {"path": str(write_training_case(Path(folder), _images(volumes), _images(masks)))}


JOBS: dict[str, Callable[..., Message]] = {
    "segment": _segment,
    "export": _export,
    "save_case": _save_case,
}
