"""The way back: a structure set or a SEG that was edited in the planning system."""

import re
from dataclasses import dataclass, replace

import numpy as np
import SimpleITK as sitk

from brainseg.anatomy.lesions import lesions_of
from brainseg.core.checksums import EMPTY
from brainseg.core.errors import BrainSegError
from brainseg.core.findings import Finding
from brainseg.core.geometry import Matrix
from brainseg.core.grids import Grid, placed
from brainseg.core.masks import checksum_on, mask_on, volume_cm3
from brainseg.core.names import UniqueNames
from brainseg.core.record import DrawnOn, ResultRecord
from brainseg.core.settings import load_site
from brainseg.core.structures import PAIRED_ORGANS, structure_for
from brainseg.io.dicom.contour_files import ContourFile, read_rois
from brainseg.io.dicom.objects import embedded_record
from brainseg.io.dicom.patients import check_same_patient
from brainseg.io.scan import Scan
from brainseg.tasks.task import Task
from brainseg.workflows.cases.structure_sets import first_matching

_NOT_ANATOMY = ("EXTERNAL", "SUPPORT", "FIXATION", "BOLUS", "DOSE_REGION")
# For systems that give their ROIs no type. GammaPlan calls the head's outline "*Skull".
_OUTLINE = re.compile(r"\*skull|body|external|outline|couch.*", re.IGNORECASE)


@dataclass(frozen=True)
class Returned:
    """Masks by key on the image that they were drawn on, and their record if it survived."""

    scan: Scan
    masks: dict[str, sitk.Image]
    record: ResultRecord | None
    findings: list[Finding]

    def with_sides(self, standard_to_scan: Matrix) -> "Returned":
        """A paired organ that is named without a side gets the one on which it lies."""

        def sided(key: str) -> str:
            if key not in PAIRED_ORGANS:
                return key
            sides = {lesion.side for lesion in lesions_of(self.masks[key], standard_to_scan)}
            named = f"{key}_{min(sides)[0]}" if sides in ({"left"}, {"right"}) else key
            return key if named in self.masks else named

        return replace(self, masks={sided(key): mask for key, mask in self.masks.items()})

    def over(self, to_scan: Matrix) -> dict[str, sitk.Image]:
        """The same voxels in the coordinates from which `to_scan` leads to their image."""
        lattice = np.linalg.inv(to_scan) @ Grid.of(self.scan.image).to_patient
        return {key: placed(sitk.Image(mask), lattice) for key, mask in self.masks.items()}

    def on(self, grid: Grid, to_scan: Matrix) -> tuple[dict[str, sitk.Image], ResultRecord | None]:
        masks = {
            key: mask_on(grid, mask, key, structure_for(key).role != "lesion")
            for key, mask in self.over(to_scan).items()
        }
        if not self.record:
            return masks, None
        before = {key: checksum_on(self.record.lattice, mask) for key, mask in self.masks.items()}
        after = {key: checksum_on(grid.to_patient, mask) for key, mask in masks.items()}
        record = self.record.restated(before, after).moved(np.linalg.inv(to_scan))
        # An edit that falls between the MR's slices is still an edit.
        structures = {
            key: each
            if self.record.structures[key].checksum == before[key]
            else replace(each, drawn_by="person")
            for key, each in record.structures.items()
            if key in masks
        }
        place = DrawnOn(tuple(grid.size), grid.to_patient.tolist())
        return masks, replace(record, structures=structures, drawn_on=place)


def read_returned(task: Task, file: ContourFile, mr: Scan, planning: Scan | None) -> Returned:
    scan = _drawn_on(file, mr, planning)
    assert scan.series
    wanted = [
        name
        for name, kind in file.types.items()
        if kind not in _NOT_ANATOMY and (kind or not _OUTLINE.fullmatch(name))
    ]
    drawn = [
        (name, mask)
        for name, mask in read_rois(file.path, scan.series, wanted)
        if mask is not None and volume_cm3(mask)
    ]
    if not drawn:
        raise BrainSegError(f"No ROI in {file.path} has a contour on these images.")
    keys = _keys_of(task, [name for name, _ in drawn], file)
    masks = dict(zip(keys, (mask for _, mask in drawn), strict=True))
    record, grid = embedded_record(file.header, file.path), Grid.of(scan.image)
    if record and not np.allclose(record.lattice, grid.to_patient, atol=1e-3):
        record = None
    # A structure set has no ROI for what was looked for and not found.
    empty = [k for k, each in record.structures.items() if each.checksum == EMPTY] if record else []
    if "core" in task.nested and masks.keys().isdisjoint(("core", "enhancing")):
        empty.append("core")
    masks = {key: grid.blank() for key in empty} | masks
    findings = []
    if left_out := [name for name in file.types if name not in dict(drawn)]:
        message = f"Not taken over, as empty or not anatomy: {', '.join(left_out)}."
        findings.append(Finding("rois_left_out", message))
    return Returned(scan, masks, record, findings)


def _drawn_on(file: ContourFile, mr: Scan, planning: Scan | None) -> Scan:
    candidates = [(scan, scan.series) for scan in (mr, planning) if scan and scan.series]
    if not candidates:
        raise BrainSegError(
            f"{file.path} can be placed only on DICOM images. Give the MR as DICOM."
        )
    for lies_on in (file.refers_to, file.lies_in_frame_of):
        for scan, series in candidates:
            if lies_on(series):
                return scan
    check_same_patient({"the images": candidates[0][1].header, str(file.path): file.header})
    raise BrainSegError(
        f"{file.path} was drawn in another frame of reference than these images. If that is the "
        "planning CT's, give the CT as the planning image."
    )


def _keys_of(task: Task, names: list[str], file: ContourFile) -> list[str]:
    keys = [load_site().key_named(name) or "roi" for name in names]
    for key, patterns in task.roi_aliases.items():
        if key not in keys and len(found := first_matching(names, patterns)) == 1:
            keys[names.index(found[0])] = key
    if twice := [k for k in keys if keys.count(k) > 1 and structure_for(k).role != "other"]:
        raise BrainSegError(f"{file.path} has two ROIs for '{twice[0]}'. Rename or merge them.")
    unique = UniqueNames(60)
    return [unique.claim(key) for key in keys]
