"""Vestibular schwannoma, at either internal auditory canal."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    import SimpleITK as sitk
    from torch import Tensor

    from brainseg.anatomy.regions import Anatomy
    from brainseg.core.grids import Grid
    from brainseg.core.record import Lesion
    from brainseg.core.surroundings import Surroundings
    from brainseg.networks.device import Runner
    from brainseg.networks.model import Model
    from brainseg.tasks.exam import AlignedExam, Prediction, View

from brainseg.core.findings import Finding
from brainseg.core.structures import SCHWANNOMA
from brainseg.networks.card import ModelCard
from brainseg.tasks.label_names import ANY_TUMOUR
from brainseg.tasks.task import PatchSettings, Task


class SchwannomaTask(Task):
    key = "vs"
    title = "Vestibular Schwannoma"
    sequences = references = ("t1c", "t2")
    thickest_optional_mm = 2.05
    structures = (SCHWANNOMA,)
    bundled_model = "schwannoma"
    presets = ("radiosurgery",)
    takes_more_inputs = False
    field_of_view = "the canals and their surroundings"
    patches = PatchSettings((56, 56, 48), 4, may_be_mirrored=False, lesions_are_small=True)
    label_aliases = {
        rf".*(schwannoma|meatal|neuroma).*|vs.{{0,6}}|an|{ANY_TUMOUR}": ("schwannoma",)
    }
    roi_aliases = {"schwannoma": "*schwannoma*, TV, AN, VS, GTV, GTVp, tumour, tumor"}
    organs_drawn_on_one_side = True
    follows_lesions_by_side = True
    click_voxel_mm = 0.8

    def checked_views(
        self, exam: AlignedExam, model: Model
    ) -> tuple[dict[str, View], list[Finding]]:
        from brainseg.tasks.schwannoma.predict import checked_views

        return checked_views(exam, model)

    def network_input(
        self, card: ModelCard, channels: Tensor, inside: Tensor, positions: Tensor, operated: bool
    ) -> Tensor:
        from brainseg.tasks.schwannoma.inputs import canal_input

        return canal_input(channels[0], positions, card.inputs[0] == "t2")

    def coverage(self, head: Anatomy, grid: Grid) -> float:
        from brainseg.tasks.schwannoma.canals import shows_canal

        return sum(shows_canal(head, grid, side) for side in ("left", "right")) / 2

    def predict(self, exam: AlignedExam, model: Model, run: Runner) -> Prediction:
        from brainseg.tasks.schwannoma.predict import predict

        return predict(self, exam, model, run)

    def surroundings_of(self, exam: AlignedExam, side: str, run: Runner) -> Surroundings | None:
        from brainseg.tasks.schwannoma.surroundings import surroundings_of

        return surroundings_of(exam, side, run)

    def with_measures(
        self,
        key: str,
        lesions: Sequence[Lesion],
        mask: sitk.Image,
        around: Mapping[str, Surroundings],
    ) -> list[Lesion]:
        from brainseg.tasks.schwannoma.measures import with_measures

        return with_measures(lesions, mask, around if key == SCHWANNOMA.key else {})
