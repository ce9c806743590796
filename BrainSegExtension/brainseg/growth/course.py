"""Follow one patient's lesions through several dated exams or results."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

from brainseg.align.grids import in_lps_order
from brainseg.align.planning import register_to
from brainseg.atlas import Matrix
from brainseg.catalogue import structure_for
from brainseg.cohort.case import Picks
from brainseg.errors import BrainSegError
from brainseg.growth.measures import SPECK_CM3, Measurement, measure_visits
from brainseg.growth.visits import Exam, Visit, read_visit
from brainseg.networks.card import BUNDLED_MODELS
from brainseg.networks.model import load_model
from brainseg.predict.device import Runner, choose_device
from brainseg.progress import ProgressCallback, Steps
from brainseg.read.dicom_folder import check_same_patient
from brainseg.read.scan import StrPath
from brainseg.tasks import get_task
from brainseg.write.folder import replacing_folder

_NO_PICKS = Picks()


@dataclass(frozen=True)
class Course:
    """`motions` take the first visit's points to each visit's."""

    visits: list[Visit]
    motions: list[Matrix | None]
    measurements: list[Measurement]
    notes: list[str]


def followup(
    task: str,
    exams: Sequence[Exam | StrPath],
    out: StrPath | None = None,
    *,
    model: StrPath | None = None,
    device: str = "auto",
    picks: Picks = _NO_PICKS,
    name_patient: bool = False,
    progress: ProgressCallback | None = None,
) -> Course:
    """Measure each lesion at each date, and write a table and a page into `out` if it is given."""
    declared, steps, visits = get_task(task), Steps(progress), []
    if len(exams) < 2:
        raise BrainSegError("A follow-up needs at least two exams or results.")
    with nullcontext() if out is None else replacing_folder(Path(out), "followup") as folder:
        for number, exam in enumerate(exams):
            steps.report(0.8 * number / len(exams), f"Measuring exam {number + 1}")
            try:
                dated = exam if isinstance(exam, Exam) else Exam(exam)
                visits.append(read_visit(declared, dated, model, picks, device))
            except BrainSegError as error:
                raise type(error)(f"Exam {number + 1}: {error}") from error
        check_same_patient({f"exam {n}": v.header for n, v in enumerate(visits, 1) if v.header})
        visits.sort(key=lambda visit: visit.date)
        if twice := [first.date for first, second in pairwise(visits) if first.date == second.date]:
            raise BrainSegError(f"Two of the exams are dated {twice[0]}. Give each its own date.")
        steps.report(0.8, "Aligning the exams")
        motions = _motions(visits, Runner(choose_device(device)))
        keys = dict.fromkeys(key for visit in visits for key in visit.masks)
        measured, notes = [], _notes(visits)
        for lesion in (s for s in declared.drawn(keys) if structure_for(s.key).role == "lesion"):
            rows, specks = measure_visits(lesion.key, visits, motions, task == "vs")
            measured += rows
            if specks:
                notes.append(
                    f"{lesion.title}: parts left out, as under {SPECK_CM3:g} cm³ at every date: "
                    f"{specks}."
                )
            elif not rows:
                notes.append(f"{lesion.title}: none found at any date.")
        course = Course(visits, motions, measured, notes)
        if folder:
            from brainseg.growth.page import write_course

            write_course(declared, course, folder, name_patient)
    steps.report(1.0, "Done")
    return course


def _motions(visits: list[Visit], run: Runner) -> list[Matrix | None]:
    """By the images where both are at hand, which also shows them to be of one head."""
    anchor = next((visit for visit in visits if visit.result), visits[0])

    def to(visit: Visit) -> Matrix | None:
        if visit is anchor:
            return np.eye(4)
        if anchor.result and visit.result:
            image, finder = (
                in_lps_order(anchor.result.reference.image),
                load_model(BUNDLED_MODELS / "anatomy"),
            )
            other, title = visit.result.reference.image, f"exam of {visit.date}"
            return register_to(other, title, image, anchor.result.anatomy, finder, run)
        if anchor.pose is None or visit.pose is None:
            return None
        return visit.pose @ np.linalg.inv(anchor.pose)

    motions = [to(visit) for visit in visits]
    back = np.eye(4) if motions[0] is None else np.linalg.inv(motions[0])
    return [None if motion is None else motion @ back for motion in motions]


def _notes(visits: list[Visit]) -> list[str]:
    notes = [f"{v.date}: {finding['message']}" for v in visits for finding in v.summary["findings"]]
    if not all(visit.header for visit in visits):
        proof = "Only anatomy" if all(visit.result for visit in visits) else "Nothing in the files"
        notes.append(f"{proof} shows that these exams are all of one patient.")
    if any(visit.pose is None for visit in visits):
        notes.append(
            "A result does not say how its head lay, so lesions are matched by side alone."
        )
    slices = [max(next(iter(visit.masks.values())).GetSpacing()) for visit in visits]
    if max(slices) > 1.5 * min(slices):
        notes.append(
            f"Slices are {min(slices):.1f} to {max(slices):.1f} mm apart, which by itself can "
            "change a volume."
        )
    drafters = {str(v.summary.get("drafted_by") or v.summary["models"]) for v in visits}
    if len(drafters) > 1:
        notes.append("Different models drew these contours, which by itself can change a volume.")
    return notes
