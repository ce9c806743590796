"""What the two glioma tasks share: one network, its view of the brain, and its labels."""

from __future__ import annotations

from typing import TYPE_CHECKING

from brainseg.core.findings import Finding
from brainseg.networks.card import ModelCard
from brainseg.tasks.label_names import ANY_TUMOUR
from brainseg.tasks.task import Task

if TYPE_CHECKING:
    from torch import Tensor

    from brainseg.networks.model import Model
    from brainseg.tasks.exam import AlignedExam, View


class GliomaTask(Task):
    bundled_model = "glioma"
    presets = ("estro-eano", "eortc", "rtog")
    smallest_lesion_cm3 = 0.03
    label_aliases = {
        r".*cavity.*|rc": ("cavity",),
        rf"whole{ANY_TUMOUR}?|wt|flair|.*o?edema.*|ed|snfh|.*flairhyper.*": ("flair",),
        rf"({ANY_TUMOUR})?core|tc|.*necro.*|ncr(net)?|netc?|"
        r".*non?(contrast)?enhanc.*|.*unenhanc.*": ("core", "flair"),
        r".*enhancing.*|et": ("enhancing", "core", "flair"),
    }
    roi_aliases = {"cavity": "*cavity*, RC"}
    has_brats_labels = True
    nested = ("enhancing", "core", "flair")
    hollow = "cavity"
    followed_first = ("enhancing", "core")

    def checked_views(
        self, exam: AlignedExam, model: Model
    ) -> tuple[dict[str, View], list[Finding]]:
        from brainseg.tasks.glioma.checks import checked_views

        return checked_views(self, exam, model)

    def network_input(
        self, card: ModelCard, channels: Tensor, inside: Tensor, positions: Tensor, operated: bool
    ) -> Tensor:
        from brainseg.tasks.glioma_inputs import glioma_input

        return glioma_input(card, channels, inside, positions, operated)
