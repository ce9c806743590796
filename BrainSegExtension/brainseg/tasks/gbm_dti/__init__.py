"""Glioblastoma in four compartments, two of them from the diffusion tensor's p and q."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from brainseg.core.structures import CORE, FLAIR, P_REGION, Q_REGION
from brainseg.tasks.glioma import GliomaTask

if TYPE_CHECKING:
    import SimpleITK as sitk

    from brainseg.networks.device import Runner
    from brainseg.networks.model import Model
    from brainseg.tasks.exam import AlignedExam, Prediction


class GbmDtiTask(GliomaTask):
    key = "gbm-dti"
    title = "GBM-DTI"
    sequences = ("t1c", "flair", "dwi", "p", "q")
    aids = ("reversed_b0", "adc", "rcbv", "dsc")
    required = ("flair",)
    structures = (FLAIR, CORE, P_REGION, Q_REGION)
    usually_operated = False
    shares_models_of = "cavity"
    measure_titles = {
        "invasive_margin_cm3": "Invasive margin (p outside q)",
        "p_outside_flair_cm3": "p outside FLAIR",
        "p_passed_cm3": "p that passed its threshold by itself",
        "p_from_core_cm3": "p taken from the core",
        "q_passed_cm3": "q that passed its threshold by itself",
        "q_from_core_cm3": "q taken from the core",
    }

    def predict(self, exam: AlignedExam, model: Model, run: Runner) -> Prediction:
        from brainseg.tasks.gbm_dti.predict import predict

        return predict(self, exam, model, run)

    def measures(self, masks: Mapping[str, sitk.Image]) -> dict[str, float]:
        from brainseg.core.masks import volume_cm3

        return {
            name: round(volume_cm3(masks["p"] > masks[other]), 4)
            for name, other in (("invasive_margin_cm3", "q"), ("p_outside_flair_cm3", "flair"))
            if "p" in masks and other in masks
        }
