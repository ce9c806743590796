"""The files of one result."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from brainseg.result import Result
from brainseg.write.images import write_image, write_segmentation
from brainseg.write.rtstruct import Roi, write_rtstruct

SUMMARY_FILE = "result.json"


def write_contours(result: Result, folder: Path) -> None:
    masks = {s: result.masks[s.key] for s in result.task.structures if s.key in result.masks}
    rois = [
        Roi(s.roi_name, mask, s.colour, s.interpreted_type)
        for s, mask in masks.items()
        if result.lesions[s.key]
    ]
    with ThreadPoolExecutor(2) as pool:  # compressing releases the interpreter's lock
        jobs = [pool.submit(write_segmentation, masks, folder / "segmentation.seg.nrrd")]
        jobs += [
            pool.submit(write_image, mask, folder / "masks" / f"{s.key}.nii.gz")
            for s, mask in masks.items()
        ]
        if rois and result.reference.series:
            write_rtstruct(folder / "rtstruct.dcm", result.reference.series, rois)
        for job in jobs:
            job.result()


def write_summary(result: Result, folder: Path) -> None:
    (folder / SUMMARY_FILE).write_text(json.dumps(result.summary(), indent=2) + "\n")
