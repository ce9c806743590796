"""What each task takes and draws. Every interface reads these declarations."""

from collections.abc import Collection, Container
from dataclasses import dataclass, replace
from pathlib import Path

from brainseg.catalogue import (
    CAVITY,
    CORE,
    ENHANCING,
    FLAIR,
    P_REGION,
    Q_REGION,
    SCHWANNOMA,
    Structure,
    structure_for,
)
from brainseg.errors import BrainSegError
from brainseg.site_settings import load_site

DEVICES = ("auto", "cpu", "cuda", "mps")


@dataclass(frozen=True)
class Task:
    key: str
    title: str
    sequences: tuple[str, ...]
    """The first is the reference: results lie on its grid."""
    structures: tuple[Structure, ...]
    bundled_model: str
    predictor: str
    """The module of `brainseg.predict` that runs the model."""
    required: tuple[str, ...] = ()
    """Inputs that the task needs even if its model does not."""
    shares_models_of: str | None = None
    has_targets: bool = False

    def drawn(self, keys: Collection[str], by_rule: Container[str] = ()) -> list[Structure]:
        """The structures of one result, the task's own first, as the site names them.

        Any that a rule drew says so in both of its names.
        """
        own = [structure.key for structure in self.structures if structure.key in keys]
        styled = map(load_site().styled, map(structure_for, dict.fromkeys([*own, *keys])))
        return [
            replace(
                s, title=f"{s.title} (rule-based)", roi_name=f"{s.roi_name}^RuleBased", by_rule=True
            )
            if s.key in by_rule
            else s
            for s in styled
        ]

    def sample(self, name: str) -> Path:
        """One sequence of the task's simulated exam, or the `truth` of its first structure."""
        return Path(__file__).parent / "samples" / f"simulated-{self.key}-{name}.nrrd"

    @property
    def sample_sequences(self) -> list[str]:
        return [name for name in self.sequences if self.sample(name).exists()]


SEQUENCE_TITLES = {
    "t1c": "T1 with contrast", "t1": "T1", "t2": "T2", "flair": "FLAIR", "dwi": "Diffusion series",
    "p": "p map", "q": "q map", "dsc": "DSC perfusion series", "planning": "planning image",
}  # fmt: skip

MEASURE_TITLES = {
    "invasive_margin_cm3": "Invasive margin (p outside q)",
    "p_outside_flair_cm3": "p outside FLAIR",
}

# The maps that each raw series gives. The first is registered, and the others move with it.
MAPS_OF = {"dwi": ("p", "q", "fa", "md", "adc", "s0"), "dsc": ("baseline", "rcbv")}

_SCHWANNOMA_TASK = Task(
    key="vs",
    title="Vestibular Schwannoma",
    sequences=("t1c",),
    structures=(SCHWANNOMA,),
    bundled_model="schwannoma",
    predictor="schwannoma",
)
_CAVITY_TASK = Task(
    key="cavity",
    title="Resection Cavity",
    sequences=("t1c", "t1", "t2", "flair"),
    structures=(CAVITY, ENHANCING, CORE, FLAIR),
    bundled_model="glioma",
    predictor="glioma",
    has_targets=True,
)
_DTI_TASK = Task(
    key="gbm-dti",
    title="GBM-DTI",
    sequences=("t1c", "flair", "dwi", "p", "q"),
    structures=(FLAIR, CORE, P_REGION, Q_REGION),
    bundled_model="glioma",
    predictor="gbm_dti",
    required=("flair",),
    shares_models_of="cavity",
    has_targets=True,
)
TASKS = {task.key: task for task in (_SCHWANNOMA_TASK, _CAVITY_TASK, _DTI_TASK)}


def get_task(key: str) -> Task:
    if key not in TASKS:
        raise BrainSegError(f"There is no task '{key}'. Choose from: {', '.join(TASKS)}.")
    return TASKS[key]


def title_of(sequence: str) -> str:
    return SEQUENCE_TITLES.get(sequence, sequence)


def leader_of(name: str) -> str:
    """The image whose registration also places this one."""
    return next((maps[0] for maps in MAPS_OF.values() if name in maps), name)
