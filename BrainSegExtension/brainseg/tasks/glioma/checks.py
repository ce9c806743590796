"""The view of the brain that the glioma network sees, once its images have been checked."""

import numpy as np

from brainseg.core.errors import CannotJudgeError
from brainseg.core.findings import Finding
from brainseg.core.grids import values_on
from brainseg.core.sequences import title_of
from brainseg.networks.model import Model
from brainseg.tasks.contrast import (
    check_not_flair,
    check_not_swapped,
    check_t1_weighted,
    mistaken_sequences,
)
from brainseg.tasks.exam import AlignedExam, View
from brainseg.tasks.task import Task
from brainseg.tasks.views import brain_grid, brain_view, sampling_for

_THICKEST_SLICE_MM = 8.0
_SPACING_MM = 1.5


def checked_views(
    task: Task, exam: AlignedExam, model: Model
) -> tuple[dict[str, View], list[Finding]]:
    """The brain, without any sequence that is not what it is called. Refuses what is unfit."""
    if (thickness := max(exam.grid.spacing)) > _THICKEST_SLICE_MM + 0.05:
        raise CannotJudgeError(
            f"Slices {thickness:.1f} mm apart are too thick to judge. The limit is "
            f"{_THICKEST_SLICE_MM:g} mm."
        )
    check_t1_weighted(exam.anatomy)
    card, grid = model.card, brain_grid(exam.anatomy, *sampling_for(model, _SPACING_MM))
    names = list(dict.fromkeys([*card.inputs, "t1c"]))
    view = brain_view(exam, names, grid)
    deep = values_on(exam.anatomy.deep(), grid) > 0.5
    samples = {
        name: np.nan_to_num(values[deep])
        for name, values in zip(names, view.channels, strict=True)
        if name in exam.images
    }
    findings = []
    for name, resembles in mistaken_sequences(exam.heads, samples).items():
        message = f"The image given as {title_of(name)} looks like {resembles}"
        if name in task.required or name not in card.optional_inputs:
            raise CannotJudgeError(f"{message}. This task needs a {title_of(name)}.")
        findings.append(Finding("wrong_sequence", f"{message}, so it was not used."))
        view.channels[names.index(name)] = np.nan
        del samples[name]
    check_not_swapped(exam, samples)
    check_not_flair(exam)
    return {"brain": view}, findings
