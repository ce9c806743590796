"""The resection cavity, and the tumour around it, after glioblastoma surgery."""

from __future__ import annotations

from typing import TYPE_CHECKING

from brainseg.core.structures import CAVITY, CORE, ENHANCING, FLAIR
from brainseg.tasks.glioma import GliomaTask

if TYPE_CHECKING:
    from brainseg.networks.device import Runner
    from brainseg.networks.model import Model
    from brainseg.tasks.exam import AlignedExam, Prediction


class CavityTask(GliomaTask):
    key = "cavity"
    title = "Resection Cavity"
    sequences = ("t1c", "t1", "t2", "flair")
    structures = (CAVITY, ENHANCING, CORE, FLAIR)
    usually_operated = True

    def predict(self, exam: AlignedExam, model: Model, run: Runner) -> Prediction:
        from brainseg.tasks.glioma.tissues import find_tissues

        tissues = find_tissues(self, exam, model, run)
        return tissues.prediction(exam, tissues.maps)
