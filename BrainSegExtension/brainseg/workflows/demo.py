"""A simulated exam, from DICOM to RTSTRUCT."""

from pathlib import Path

from brainseg.core.extras import Extras
from brainseg.core.progress import ProgressCallback
from brainseg.io.dicom.mr_writing import write_mr_series
from brainseg.io.dicom.objects import item, new_uid
from brainseg.io.image_file import read_image_file
from brainseg.io.output_folder import replacing_folder
from brainseg.tasks.registry import get_task
from brainseg.tasks.result import Result
from brainseg.workflows.result_files import write_result
from brainseg.workflows.segmenting import segment


def run_demo(out: Path, device: str, progress: ProgressCallback) -> Result:
    """Write the exam as DICOM into `out/simulated-exam`, and its result beside it."""
    patient = item(
        PatientName="SIMULATED^NOT A PATIENT",
        PatientID="BRAINSEG-DEMO",
        StudyDescription="Simulated by BrainSeg",
        StudyInstanceUID=new_uid(),
        FrameOfReferenceUID=new_uid(),
    )
    with replacing_folder(out, "demo") as folder:
        exam = folder / "simulated-exam"
        write_mr_series(
            exam,
            read_image_file(get_task("vs").sample("t1c")),
            patient,
            "Simulated T1 post contrast",
        )
        result = segment("vs", {"t1c": exam}, device=device, progress=progress)
        write_result(result, folder, Extras())
    return result
