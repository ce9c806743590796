"""What each task takes and draws. Every interface reads these declarations."""

from dataclasses import astuple, dataclass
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


@dataclass(frozen=True)
class Task:
    """The first sequence is the reference: results lie on its grid."""

    key: str
    title: str
    sequences: tuple[str, ...]
    structures: tuple[Structure, ...]
    bundled_model: str
    predictor: str
    """The module of `brainseg.predict` that runs the model."""

    def sample(self, sequence: str) -> Path:
        """One sequence of the task's simulated exam."""
        return Path(__file__).parent / "samples" / f"simulated-{self.key}-{sequence}.nrrd"


SEQUENCE_TITLES = {"t1c": "T1 with contrast", "t1": "T1", "t2": "T2", "flair": "FLAIR"}

SCHWANNOMA = Structure(
    "schwannoma",
    "Vestibular schwannoma",
    "GTVp^Schwannoma",
    "GTV",
    (230, 70, 60),
    Code("SCT", "108369006", "Neoplasm"),
    (0.02, 25),
)

# SNOMED CT has no code for the first three, so they take a private scheme.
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

TASKS = {
    task.key: task
    for task in (
        Task("vs", "Vestibular Schwannoma", ("t1c",), (SCHWANNOMA,), "schwannoma", "schwannoma"),
        Task(
            "cavity",
            "Resection Cavity",
            ("t1c", "t1", "t2", "flair"),
            (CAVITY, ENHANCING, CORE, FLAIR),
            "glioma",
            "glioma",
        ),
    )
}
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
