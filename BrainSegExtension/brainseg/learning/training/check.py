"""Prepare every case, so that all problems show before any training."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from brainseg.core.errors import BrainSegError
from brainseg.learning.training.design import Design
from brainseg.learning.training.pages import CONTACT_SHEET, write_contact_sheet
from brainseg.learning.training.prepare_case import Prepared, prepare_case
from brainseg.learning.training.processes import ProcessGroup
from brainseg.networks.device import Runner
from brainseg.workflows.cases.case import Case, Cohort, listed

Report = Callable[[str], None]


def checked_cases(
    design: Design, cohort: Cohort, out: Path, processes: ProcessGroup, say: Report
) -> list[Prepared]:
    run, problems, prepared = Runner(processes.device), list(cohort.problems), []

    def prepare(case: Case) -> Prepared:
        return prepare_case(
            design.task, design.part_of(case), design.viewer, design.held, out / "prepared", run
        )

    for case in cohort.cases[processes.rank :: processes.size] if processes.size > 1 else ():
        with suppress(BrainSegError, OSError):  # each process meets it again below
            prepare(case)
    processes.wait_for_all()
    for number, case in enumerate(cohort.cases, 1):
        try:
            prepared.append(prepare(case))
        except BrainSegError as error:
            problems.append((case.name, str(error)))
        if number % 10 == 0 or number == len(cohort.cases):
            say(f"Checked {number} of {len(cohort.cases)} cases.")
    if processes.leads:
        write_contact_sheet(prepared, problems, out)
    processes.wait_for_all()
    if problems and not (design.options.skip_bad and prepared):
        raise BrainSegError(
            f"{len(problems)} of the cases cannot be used. Mend them, or go on without them by "
            f"--skip-bad.{listed(problems)}"
        )
    if never := [k for k in design.structures if not any(c.volumes_cm3.get(k) for c in prepared)]:
        untaught = [key for key in never if not (design.start and key in design.start.card.outputs)]
        if untaught:
            raise BrainSegError(
                f"Every contour of {', '.join(untaught)} is empty, so it cannot be learned. Leave "
                "it out with --structures."
            )
    patients = len({each.case.patient for each in prepared})
    say(
        f"Usable cases: {len(prepared)}; patients: {patients}; left out: {len(problems)}. Look at "
        f"{out / CONTACT_SHEET}."
    )
    return prepared
