"""A fourth task, as small as one can be: it draws the brightest blob in the brain."""

from dataclasses import replace

from brainseg.core.grids import cropped_to_reference
from brainseg.core.structures import structure_for
from brainseg.tasks.exam import Prediction
from brainseg.tasks.task import PatchSettings, Task
from brainseg.tasks.views import brain_grid, brain_view, probabilities_in, sampling_for

BLOB = replace(structure_for("blob"), role="lesion")


class ToyTask(Task):
    key = "toy"
    title = "Toy"
    sequences = ("t1c",)
    structures = (BLOB,)
    bundled_model = "toy"
    patches = PatchSettings((24, 24, 24), 2)

    def checked_views(self, exam, model):
        grid = brain_grid(exam.anatomy, *sampling_for(model, 3))
        return {"brain": brain_view(exam, ["t1c"], grid)}, []

    def network_input(self, card, channels, inside, positions, operated):
        return channels.nan_to_num() * inside

    def predict(self, exam, model, run):
        view = self.checked_views(exam, model)[0]["brain"]
        maps = probabilities_in(view, self, model, run, exam.operated)
        return Prediction(cropped_to_reference(maps, view.grid, exam.grid))
