"""Export through SlicerRT, which writes the images anew together with the structure set."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import slicer

from brainseg.core.errors import BrainSegError
from brainseg.core.structures import Structure
from brainseg.io.atomic import replacing
from BrainSegSlicer import volumes
from BrainSegSlicer.protocol import Standing
from BrainSegSlicer.volumes import Node


def check_targets(standing: Standing) -> None:
    """The check that the worker makes on every other route."""
    from brainseg.core.grids import Grid
    from brainseg.planning.containment import review_targets
    from BrainSegSlicer.voxel_images import masks_on

    masks = masks_on(Grid(standing.volume.array.shape[::-1], standing.volume.to_lps), standing)
    review_targets(list(masks), {structure.key: mask for structure, mask in masks.items()})


def export_study(
    volume: Node, segmentation: Node, structures: Mapping[str, Structure], folder: Path
) -> Path:
    """`structures` are by segment ID, and `folder` must not exist yet."""
    if not hasattr(slicer.modules, "dicomrtimportexport"):
        raise BrainSegError(
            "This export needs SlicerRT. Install the SlicerRT extension in View > Extensions "
            "Manager, then restart Slicer."
        )
    from DicomRtImportExportPlugin import DicomRtImportExportPluginClass

    plugin, fields = DicomRtImportExportPluginClass(), volumes.patient_and_study(volume)
    with (
        _in_one_study(volume, segmentation) as items,
        _under_roi_names(segmentation, structures),
        replacing(folder) as staging,
    ):
        exportables = [plugin.examineForExport(item)[0] for item in items]
        for keyword, value in (fields | {"Modality": "MR"}).items():
            exportables[0].setTag(keyword, value)
        staging.mkdir()
        for exportable in exportables:
            exportable.directory = str(staging)
        if failure := plugin.export(exportables):
            raise BrainSegError(f"SlicerRT could not export: {failure}")
        _check_written(staging)
    return folder


@contextmanager
def _in_one_study(volume: Node, segmentation: Node) -> Iterator[list[int]]:
    """SlicerRT needs that. Afterwards both go back, or they would count as a new patient's."""
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    items = [volumes.hierarchy_item(node) for node in (volume, segmentation)]
    parents, made = [hierarchy.GetItemParent(item) for item in items], []
    try:
        if not (study := volumes.ancestor(volume, "Study")):
            if not (patient := volumes.ancestor(volume, "Patient")):
                patient = hierarchy.CreateSubjectItem(hierarchy.GetSceneItemID(), volume.GetName())
                made.append(patient)
            made.append(study := hierarchy.CreateStudyItem(patient, "BrainSeg export"))
            hierarchy.SetItemParent(items[0], study)
        hierarchy.SetItemParent(items[1], study)
        yield items
    finally:
        for item, parent in zip(items, parents, strict=True):
            hierarchy.SetItemParent(item, parent)
        for item in reversed(made):
            hierarchy.RemoveItem(item)


@contextmanager
def _under_roi_names(node: Node, structures: Mapping[str, Structure]) -> Iterator[None]:
    """SlicerRT names each ROI after its segment."""
    segments = {key: node.GetSegmentation().GetSegment(key) for key in structures}
    names = {key: segment.GetName() for key, segment in segments.items()}
    try:
        for key, segment in segments.items():
            segment.SetName(structures[key].roi_name)
        yield
    finally:
        for key, segment in segments.items():
            segment.SetName(names[key])


def _check_written(folder: Path) -> None:
    """SlicerRT reports success without looking."""
    import pydicom

    files = (path for path in folder.rglob("*") if path.is_file())
    modalities = {
        pydicom.dcmread(path, force=True, specific_tags=["Modality"]).get("Modality")
        for path in files
    }
    if "RTSTRUCT" not in modalities or len(modalities) < 2:
        raise BrainSegError(
            "SlicerRT did not write both the images and the structure set. The disk may be full."
        )
