"""Follow one patient's lesions through several dated exams or results."""

from collections.abc import Sequence
from contextlib import nullcontext
from itertools import pairwise, permutations
from pathlib import Path

import numpy as np

from brainseg.anatomy.other_image import register_to
from brainseg.core.errors import BrainSegError
from brainseg.core.extras import Extras
from brainseg.core.geometry import Matrix
from brainseg.core.progress import ProgressCallback, Steps
from brainseg.core.sources import StrPath
from brainseg.core.structures import gross_among
from brainseg.io.archives import opening_archives
from brainseg.io.dicom.patients import check_same_patient
from brainseg.io.identity import is_same_patient
from brainseg.io.output_folder import replacing_folder
from brainseg.networks.device import Runner, choose_device
from brainseg.tasks.registry import get_task
from brainseg.tasks.task import Task
from brainseg.workflows.cases.case import Picks
from brainseg.workflows.followup.course import Course
from brainseg.workflows.followup.matching import SPECK_CM3, follow_structure
from brainseg.workflows.followup.rano import rano_visits
from brainseg.workflows.followup.summary import leading_tracks
from brainseg.workflows.followup.visits import Exam, Visit, read_visit

_NO_PICKS = Picks()
_DRAW_NO_LESION = ("organs", "small-organs", "refiner")  # by themselves


@opening_archives()
def followup(
    task: str,
    exams: Sequence[Exam | StrPath],
    out: StrPath | None = None,
    *,
    model: StrPath | None = None,
    device: str = "auto",
    picks: Picks = _NO_PICKS,
    name_patient: bool = False,
    dates_confirmed: bool = False,
    contrast_confirmed: bool = False,
    patient_confirmed: bool = False,
    progress: ProgressCallback | None = None,
) -> Course:
    """Measure each of one patient's lesions at each date.

    Args:
        task: "vs", "cavity" or "gbm-dti".
        exams: At least two exams or results. A plain path takes its date from DICOM.
        out: The folder for the table and the page. Without it, nothing is written.
        model: A model folder, to use instead of the bundled model.
        device: "auto", "cpu", "cuda" or "mps".
        picks: How to find the series, and whether the patient was operated on.
        name_patient: Puts the patient's name and ID on the page.
        dates_confirmed: Accepts an exam whose images were taken over 30 days from its T1c.
        contrast_confirmed: Says that contrast agent was given, even if none shows.
        patient_confirmed: Says that two names under one patient ID are of one person.
        progress: Is told the share done and what happens now.

    Raises:
        BrainSegError: If an exam has no date, or the exams are not of one patient.

    Example:
        >>> course = brainseg.followup("vs", ["exam-2023/", "exam-2024/"], "followup/")
        >>> course.measurements[-1].change_from_first_percent
    """
    declared, steps, visits = get_task(task), Steps(progress), []
    confirmed = Extras(
        dates_confirmed=dates_confirmed,
        contrast_confirmed=contrast_confirmed,
        patient_confirmed=patient_confirmed,
    )
    if len(exams) < 2:
        raise BrainSegError("A follow-up needs at least two exams or results.")
    with nullcontext() if out is None else replacing_folder(Path(out), "followup") as folder:
        for number, exam in enumerate(exams):
            steps.report(0.8 * number / len(exams), f"Measuring exam {number + 1}")
            try:
                dated = exam if isinstance(exam, Exam) else Exam(exam)
                visits.append(read_visit(declared, dated, model, picks, device, confirmed))
            except BrainSegError as error:
                error.args = (f"Exam {number + 1}: {error}",)
                raise
        check_same_patient(
            {f"exam {n}": v.header for n, v in enumerate(visits, 1) if v.header}, patient_confirmed
        )
        _check_records(visits)
        visits.sort(key=lambda visit: visit.date)
        if twice := [first.date for first, second in pairwise(visits) if first.date == second.date]:
            raise BrainSegError(f"Two of the exams are dated {twice[0]}. Give each its own date.")
        steps.report(0.8, "Aligning the exams")
        motions = _motions(visits, Runner(choose_device(device)))
        course = _course(declared, visits, motions)
        if folder:
            from brainseg.workflows.followup.page import write_course

            write_course(declared, course, folder, name_patient)
    steps.report(1.0, "Done")
    return course


def _course(task: Task, visits: list[Visit], motions: list[Matrix | None]) -> Course:
    keys = dict.fromkeys(key for visit in visits for key in visit.masks)
    main = next((key for key in task.followed_first if key in keys), None)
    tracks, notes = [], _notes(visits)
    for structure in (s for s in task.structures_for(keys) if s.role in ("lesion", "other")):
        # A further GTV that the user drew is tumour too.
        is_added = structure.role == "other" and bool(main and gross_among([structure]))
        by_rano = structure.key == main or (
            is_added and all(structure.key in v.masks for v in visits)
        )
        own, specks = follow_structure(task, structure.key, visits, motions, by_rano)
        tracks += own
        if specks:
            notes.append(
                f"{structure.title}: parts left out, as under {SPECK_CM3:g} cm³ at every date: "
                f"{specks}."
            )
        elif not own:
            notes.append(f"{structure.title}: none found at any date.")
        if own and is_added and not by_rano:
            notes.append(
                f"{structure.title} is not drawn at every date, so RANO's figures leave it out."
            )
    return Course(visits, motions, tracks, leading_tracks(tracks, main), rano_visits(tracks), notes)


def _check_records(visits: list[Visit]) -> None:
    """A segmentation that has left its folder still says whose it is."""
    for first, second in permutations(range(len(visits)), 2):
        if (
            not visits[first].header
            and is_same_patient(visits[first].record, visits[second].header) is False
        ):
            raise BrainSegError(
                "These are not all of one patient (their IDs or names differ): "
                f"exam {first + 1}, exam {second + 1}."
            )


def _motions(visits: list[Visit], run: Runner) -> list[Matrix | None]:
    """By the images where both are at hand, which also shows them to be of one head."""
    anchor = next((visit for visit in visits if visit.result), visits[0])

    def to(visit: Visit) -> Matrix | None:
        if visit is anchor:
            return np.eye(4)
        if anchor.result and visit.result:
            other, title = visit.result.reference.image, f"exam of {visit.date}"
            return register_to(
                other, title, anchor.result.reference.image, anchor.result.anatomy, run
            )
        if anchor.pose is None or visit.pose is None:
            return None
        return visit.pose @ np.linalg.inv(anchor.pose)

    motions = [to(visit) for visit in visits]
    back = np.eye(4) if motions[0] is None else np.linalg.inv(motions[0])
    return [None if motion is None else motion @ back for motion in motions]


def _notes(visits: list[Visit]) -> list[str]:
    notes = list(dict.fromkeys(f"{v.date}: {f.message}" for v in visits for f in v.record.findings))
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
    if len({next(iter(visit.record.inputs.keys() & {"t1c"}), "t2") for visit in visits}) > 1:
        notes.append("Some exams were drawn on a T2 and some on a T1c, whose volumes differ.")
    drafters = {
        tuple(each for each in visit.record.drafters if each.name not in _DRAW_NO_LESION)
        for visit in visits
    }
    if len(drafters) > 1:
        notes.append("Different models drew these contours, which by itself can change a volume.")
    return notes
