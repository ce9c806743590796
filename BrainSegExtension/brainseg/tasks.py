"""What each task takes and draws. Every interface reads these declarations."""

from collections.abc import Container
from dataclasses import astuple, dataclass, replace
from pathlib import Path

from brainseg.errors import BrainSegError

Colour = tuple[int, int, int]

# DICOM's terms for what an ROI is, and for how it was made.
INTERPRETED_TYPES = (
    "GTV", "CTV", "PTV", "ORGAN", "CAVITY", "AVOIDANCE", "CONTROL", "EXTERNAL", "MARKER",
    "TREATED_VOLUME", "IRRAD_VOLUME", "DOSE_REGION", "CONTRAST_AGENT", "REGISTRATION",
)  # fmt: skip
ALGORITHMS = ("AUTOMATIC", "SEMIAUTOMATIC", "MANUAL")

DEVICES = ("auto", "cpu", "cuda", "mps")


@dataclass(frozen=True)
class Code:
    scheme: str
    value: str
    meaning: str


TERMINOLOGY = "BrainSeg"
CATEGORY = Code("SCT", "49755003", "Morphologically Altered Structure")


@dataclass(frozen=True)
class Structure:
    key: str
    title: str
    roi_name: str
    interpreted_type: str
    colour: Colour
    code: Code
    plausible_cm3: tuple[float, float]
    by_rule: bool = False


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

    def drawn(self, keys: Container[str], by_rule: Container[str]) -> list[Structure]:
        """The structures of one result. Any that a rule drew says so in both of its names."""
        return [
            replace(
                s, title=f"{s.title} (rule-based)", roi_name=f"{s.roi_name}^RuleBased", by_rule=True
            )
            if s.key in by_rule
            else s
            for s in self.structures
            if s.key in keys
        ]

    def sample(self, name: str) -> Path:
        """One sequence of the task's simulated exam, or the `truth` of its first structure."""
        return Path(__file__).parent / "samples" / f"simulated-{self.key}-{name}.nrrd"

    @property
    def sample_sequences(self) -> list[str]:
        return [name for name in self.sequences if self.sample(name).exists()]


SEQUENCE_TITLES = {
    "t1c": "T1 with contrast", "t1": "T1", "t2": "T2", "flair": "FLAIR", "dwi": "Diffusion series",
    "p": "p map", "q": "q map", "dsc": "DSC perfusion series",
}  # fmt: skip

MEASURE_TITLES = {
    "invasive_margin_cm3": "Invasive margin (p outside q)",
    "p_outside_flair_cm3": "p outside FLAIR",
}

# The maps that each raw series gives. The first is registered, and the others move with it.
MAPS_OF = {"dwi": ("p", "q", "fa", "md", "adc", "s0"), "dsc": ("baseline", "rcbv")}

SCHWANNOMA = Structure(
    "schwannoma",
    "Vestibular schwannoma",
    "GTVp^Schwannoma",
    "GTV",
    (230, 70, 60),
    Code("SCT", "108369006", "Neoplasm"),
    (0.02, 25),
)

# SNOMED CT has no code for most of these, so they take a private scheme.
_PRIVATE = "99BRAINSEG"
CAVITY = Structure(
    "cavity",
    "Resection cavity",
    "GTVsb",
    "GTV",
    (60, 190, 230),
    Code(_PRIVATE, "cavity", "Resection cavity"),
    (0.5, 200),
)
ENHANCING = Structure(
    "enhancing",
    "Enhancing tumour",
    "GTV^Enhancing",
    "GTV",
    (240, 130, 50),
    Code(_PRIVATE, "enhancing", "Enhancing tumour"),
    (0, 150),
)
CORE = Structure(
    "core",
    "Tumour core",
    "GTVp^Core",
    "GTV",
    (240, 220, 60),
    Code(_PRIVATE, "core", "Tumour core"),
    (0, 200),
)
FLAIR = Structure(
    "flair",
    "FLAIR abnormality",
    "Edema^FLAIR",
    "ORGAN",
    (80, 200, 100),
    Code("SCT", "79654002", "Edema"),
    (0, 400),
)

# TG-263 marks with a z what is not to be prescribed to.
P_REGION = Structure(
    "p",
    "p region",
    "zDTI_p",
    "CONTROL",
    (60, 110, 255),
    Code(_PRIVATE, "p", "Raised isotropic diffusion"),
    (0, 450),
)
Q_REGION = Structure(
    "q",
    "q region",
    "zDTI_q",
    "CONTROL",
    (240, 50, 50),
    Code(_PRIVATE, "q", "Reduced anisotropic diffusion"),
    (0, 300),
)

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
)
TASKS = {task.key: task for task in (_SCHWANNOMA_TASK, _CAVITY_TASK, _DTI_TASK)}
STRUCTURES = {structure.key: structure for task in TASKS.values() for structure in task.structures}


def get_task(key: str) -> Task:
    if key not in TASKS:
        raise BrainSegError(f"There is no task '{key}'. Choose from: {', '.join(TASKS)}.")
    return TASKS[key]


def terminology_entry(structure: Structure) -> str:
    """The structure's codes as Slicer spells them in a segment's TerminologyEntry tag."""
    category, kind = ("^".join(astuple(code)) for code in (CATEGORY, structure.code))
    return f"{TERMINOLOGY}~{category}~{kind}~^^~Anatomic codes - DICOM master list~^^~^^"


def usual_interpreted_type(name: str) -> str:
    """For a mask whose name is all that is known of it."""
    if name.lower() in STRUCTURES:
        return STRUCTURES[name.lower()].interpreted_type
    return name[:3].upper() if name[:3].upper() in ("GTV", "CTV", "PTV") else "ORGAN"


def title_of(sequence: str) -> str:
    return SEQUENCE_TITLES.get(sequence, sequence)


def leader_of(name: str) -> str:
    """The image whose registration also places this one."""
    return next((maps[0] for maps in MAPS_OF.values() if name in maps), name)
