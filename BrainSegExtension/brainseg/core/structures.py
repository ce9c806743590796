"""Every structure that BrainSeg knows: its names, type, colour and code."""

import re
from collections.abc import Collection, Sequence
from dataclasses import astuple, dataclass, replace
from typing import Literal

Colour = tuple[int, int, int]

# DICOM's terms for what an ROI is, and for how it was made.
INTERPRETED_TYPES = (
    "GTV", "CTV", "PTV", "ORGAN", "CAVITY", "AVOIDANCE", "CONTROL", "EXTERNAL", "MARKER",
    "TREATED_VOLUME", "IRRAD_VOLUME", "DOSE_REGION", "CONTRAST_AGENT", "REGISTRATION",
)  # fmt: skip
ALGORITHMS = ("AUTOMATIC", "SEMIAUTOMATIC", "MANUAL")


@dataclass(frozen=True)
class Code:
    scheme: str
    value: str
    meaning: str


TERMINOLOGY = "BrainSeg"
TARGET_VOLUMES = ("gtv", "ctv", "ptv")
_LONGEST_TG263_NAME = 16
_ALTERED = Code("SCT", "49755003", "Morphologically Altered Structure")
_ANATOMICAL = Code("SCT", "91723000", "Anatomical Structure")


@dataclass(frozen=True)
class Structure:
    key: str
    title: str
    roi_name: str
    interpreted_type: str
    colour: Colour
    code: Code
    plausible_cm3: tuple[float, float] = (0, 5000)
    role: Literal["lesion", "target", "organ", "other"] = "lesion"
    by_rule: bool = False
    algorithm: str = "AUTOMATIC"
    type_is_the_sites: bool = False

    @property
    def category(self) -> Code:
        return _ALTERED if self.role in ("lesion", "target") else _ANATOMICAL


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


_TARGET_CODES = {
    "GTV": Code("SCT", "228791009", "Gross tumor volume"),
    "CTV": Code("SCT", "228792002", "Clinical target volume"),
    "PTV": Code("SCT", "228793007", "Planning target volume"),
}


def _target(key: str, name: str, colour: Colour) -> Structure:
    title = name.replace("^Boost", ", boost")
    return Structure(key, title, name, name[:3], colour, _TARGET_CODES[name[:3]], role="target")


def _organ(key: str, title: str, name: str, colour: Colour, code: Code) -> Structure:
    return Structure(key, title, name, "ORGAN", colour, code, role="organ")


def _paired(key: str, name: str, value: str, meaning: str, *colours: Colour) -> list[Structure]:
    return [
        _organ(
            f"{key}_{side[0].lower()}",
            f"{side} {meaning.lower()}",
            f"{name}_{side[0]}",
            colour,
            Code("SCT", value, meaning),
        )
        for side, colour in zip(("Left", "Right"), colours, strict=True)
    ]


_FOR_A_PLAN = (
    _target("gtv", "GTV", (255, 40, 40)),
    _target("ctv", "CTV", (255, 110, 220)),
    _target("ptv", "PTV", (120, 150, 255)),
    _target("gtv_boost", "GTV^Boost", (190, 30, 30)),
    _target("ctv_boost", "CTV^Boost", (190, 80, 170)),
    _target("ptv_boost", "PTV^Boost", (80, 100, 200)),
    Structure(
        "ctv_dti",
        "DTI-guided CTV (research)",
        "zCTV^DTI",
        "CONTROL",
        (0, 220, 200),
        Code(_PRIVATE, "ctv_dti", "DTI-guided research volume"),
        role="target",
    ),
    _organ("brain", "Brain", "Brain", (230, 200, 160), Code("SCT", "12738006", "Brain")),
    _organ(
        "brainstem", "Brainstem", "Brainstem", (150, 220, 60), Code("SCT", "15926001", "Brainstem")
    ),
    *_paired("eye", "Eye", "81745001", "Eye", (250, 160, 60), (60, 200, 250)),
    *_paired("lens", "Lens", "78076003", "Lens", (255, 230, 120), (170, 240, 255)),
    *_paired("optic_nerve", "OpticNrv", "18234004", "Optic nerve", (240, 120, 90), (70, 150, 220)),
    _organ(
        "chiasm",
        "Optic chiasm",
        "OpticChiasm",
        (255, 250, 80),
        Code("SCT", "244453006", "Optic chiasm"),
    ),
    *_paired("cochlea", "Cochlea", "80169004", "Cochlea", (220, 120, 255), (90, 240, 190)),
    *_paired(
        "hippocampus", "Hippocampus", "5366008", "Hippocampus", (200, 130, 70), (90, 170, 150)
    ),
)
STRUCTURES = {
    s.key: s for s in (SCHWANNOMA, CAVITY, ENHANCING, CORE, FLAIR, P_REGION, Q_REGION, *_FOR_A_PLAN)
}
PAIRED_ORGANS = [key.removesuffix("_l") for key in STRUCTURES if key.endswith("_l")]
_SIDE_WORDS = ("l", "lt", "left", "r", "rt", "right")
_ORGAN_SPELLINGS = {
    "brainstem": "brainstem", "chiasm": "(optic)?chiasma?", "eye": "eye|globe|eyeball",
    "lens": "lens", "optic_nerve": "opt(ic)?(nerve|nrv|n)", "cochlea": "cochlea",
    "hippocampus": "hippo(campus)?",
}  # fmt: skip
_OTHER_COLOURS = [(60, 160, 230), (90, 200, 90), (240, 200, 50), (190, 110, 220), (230, 120, 160)]


def structure_key(name: str) -> str:
    """A user's name for a structure as a key, which is also a file name."""
    return re.sub(r"[\W_]+", "_", name.casefold()).strip("_")[:48]


def organ_key(key: str) -> str | None:
    """For an organ as clinics spell it, such as "lt_optic_nerve" or "brain_stem".

    A paired organ that is named without a side gets its key without one.
    """
    words = key.split("_")
    sides = [f"_{word[0]}" for word in words if word in _SIDE_WORDS]
    rest = "".join(word for word in words if word not in _SIDE_WORDS)
    for organ, spellings in _ORGAN_SPELLINGS.items():
        if re.fullmatch(spellings, rest) and len(sides) <= (organ in PAIRED_ORGANS):
            return organ + "".join(sides)
    return None


def prv_key(organ: str, margin_mm: float) -> str:
    return f"{organ}_prv{margin_mm:02g}".replace(".", "_")


def prv_parts(key: str) -> tuple[str, float] | None:
    """The organ and the margin of a planning organ-at-risk volume. It is None for any other key."""
    parts = re.fullmatch(r"(.+)_prv(\d+(_\d+)?)", key)
    if parts and parts[1] in STRUCTURES and STRUCTURES[parts[1]].role == "organ":
        margin_mm = float(parts[2].replace("_", "."))
        return (parts[1], margin_mm) if key == prv_key(parts[1], margin_mm) else None
    return None


def _prv(organ: Structure, margin_mm: float) -> Structure:
    name = f"{organ.roi_name}_PRV{margin_mm:02g}"
    return replace(
        organ,
        key=prv_key(organ.key, margin_mm),
        title=f"{organ.title} PRV, {margin_mm:g} mm",
        roi_name=name if len(name) <= _LONGEST_TG263_NAME else name.replace("PRV0", "PRV"),
        interpreted_type="AVOIDANCE",
    )


def structure_for(key: str) -> Structure:
    """A known structure, or one that a site's model or a user has named."""
    if key in STRUCTURES:
        return STRUCTURES[key]
    if prv := prv_parts(key):
        return _prv(STRUCTURES[prv[0]], prv[1])
    name, colour = (
        key[:1].upper() + key[1:],
        _OTHER_COLOURS[sum(key.encode()) % len(_OTHER_COLOURS)],
    )
    code = Code(_PRIVATE, "other", "Structure named by the user")
    title = re.sub(r"^[GCIP]tv(?![a-z])", lambda word: word[0].upper(), name).replace("_", " ")
    return Structure(key, title, name, usual_interpreted_type(key), colour, code, role="other")


def as_exported(structures: Collection[Structure]) -> list[Structure]:
    """A target that was grown from anything edited is no longer a model's alone.

    Beside a GTV, the lesions that it was made from do not have its type, so that none of them can
    be prescribed to by mistake.
    """
    edited = any(s.algorithm != "AUTOMATIC" for s in structures if s.role != "organ")
    has_gtv = any(s.key in ("gtv", "gtv_boost") for s in structures)

    def exported(s: Structure) -> Structure:
        if edited and (s.role, s.algorithm) == ("target", "AUTOMATIC"):
            return replace(s, algorithm="SEMIAUTOMATIC")
        if (
            has_gtv
            and (s.role, s.interpreted_type) == ("lesion", "GTV")
            and not s.type_is_the_sites
        ):
            return replace(s, interpreted_type="CONTROL")
        return s

    return list(map(exported, structures))


def terminology_entry(structure: Structure) -> str:
    """The structure's codes as Slicer spells them in a segment's TerminologyEntry tag."""
    category, kind = ("^".join(astuple(code)) for code in (structure.category, structure.code))
    return f"{TERMINOLOGY}~{category}~{kind}~^^~Anatomic codes - DICOM master list~^^~^^"


def usual_interpreted_type(name: str) -> str:
    """For a mask whose name is all that is known of it."""
    if name.lower() in STRUCTURES or prv_parts(name.lower()):
        return structure_for(name.lower()).interpreted_type
    return name[:3].upper() if name[:3].upper() in ("GTV", "CTV", "PTV") else "ORGAN"


def gross_among(structures: Sequence[Structure]) -> list[Structure]:
    """What a GTV is made of: the cavity, the tumour, and any further GTV that a user drew."""
    return [
        s
        for s in structures
        if s.key in ("cavity", "core", "enhancing", "schwannoma")
        or (s.role, s.interpreted_type) == ("other", "GTV")
    ]


def sources_of(target: str, gross: Sequence[str], with_oedema: bool) -> list[str]:
    """The keys of what a target is made from: the tumour, and the targets that it grows from."""
    volume, separator, phase = target.partition("_")
    if phase == "dti":
        return [*gross, "p"]
    before = TARGET_VOLUMES[: TARGET_VOLUMES.index(volume)]
    oedema = ["flair"] if with_oedema and not phase else []
    return [*gross, *oedema, *(f"{earlier}{separator}{phase}" for earlier in before)]
