"""The files of one result."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from brainseg.result import Result
from brainseg.write.images import write_image, write_segmentation
from brainseg.write.report import write_report
from brainseg.write.rtstruct import Roi, write_rtstruct


def write_result(result: Result, folder: Path) -> None:
    start = time.perf_counter()
    masks = {structure: result.masks[structure.key] for structure in result.structures}
    rois = [
        Roi(s.roi_name, mask, s.colour, s.interpreted_type)
        for s, mask in masks.items()
        if result.lesions[s.key]
    ]
    images = {f"masks/{key}": mask for key, mask in result.masks.items()}
    images |= {f"maps/{name}": image for name, image in result.maps.items()}
    with ThreadPoolExecutor(2) as pool:  # compressing releases the interpreter's lock
        jobs = [pool.submit(write_segmentation, masks, folder / "segmentation.seg.nrrd")]
        jobs += [
            pool.submit(write_image, image, folder / f"{name}.nii.gz")
            for name, image in images.items()
        ]
        if rois and result.reference.series:
            write_rtstruct(folder / "rtstruct.dcm", result.reference.series, rois)
        write_report(result, folder / "report.html")
        for job in jobs:
            job.result()
    result.seconds["write"] = time.perf_counter() - start
    (folder / "result.json").write_text(json.dumps(result.summary(), indent=2) + "\n")
