"""An image that has no DICOM source becomes an MR series of its own, with its structure set."""

from collections.abc import Mapping
from pathlib import Path

import SimpleITK as sitk

from brainseg.core.record import ResultRecord
from brainseg.core.structures import Structure
from brainseg.io.atomic import replacing
from brainseg.io.dicom.mr_writing import write_mr_series
from brainseg.io.dicom.objects import item, new_uid
from brainseg.io.scan import read_series
from brainseg.io.stored_mask import StoredMask, on_grid_with_record
from brainseg.workflows.convert import export_contours


def export_new_study(
    out: Path,
    image: sitk.Image,
    masks: Mapping[Structure, sitk.Image],
    record: ResultRecord | None,
    fields: Mapping[str, str],
) -> None:
    """`out` must not exist yet. `fields` are what is known of the patient and the study."""
    known = {keyword: value for keyword, value in fields.items() if value}
    # A planning system needs an ID, and two patients must never share one.
    known.setdefault("PatientID", f"BRAINSEG-{new_uid()[-10:]}")
    study = item(
        SpecificCharacterSet="ISO_IR 192",
        StudyInstanceUID=new_uid(),
        FrameOfReferenceUID=new_uid(),
        **known,
    )
    with replacing(out) as folder:
        write_mr_series(folder, image, study, "MR converted by BrainSeg")
        series = read_series(folder)
        stored = {s.key: StoredMask(mask, s.title, record) for s, mask in masks.items()}
        placed, record = on_grid_with_record(stored, series.grid)
        export_contours(folder / "rtstruct.dcm", series, {s: placed[s.key] for s in masks}, record)
