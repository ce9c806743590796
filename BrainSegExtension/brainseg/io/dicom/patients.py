"""Whether DICOM objects are of one patient, whose name each system spells in its own way."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Mapping
from itertools import combinations
from typing import TYPE_CHECKING

from brainseg.core.errors import BrainSegError, DoubtfulPatientError
from brainseg.core.names import printable

if TYPE_CHECKING:
    from pydicom import Dataset


_LETTERS = str.maketrans({"ø": "o", "æ": "a", "œ": "o", "ł": "l", "đ": "d", "ı": "i", "'": ""})


def patient_of(header: Dataset) -> tuple[str, str]:
    """ID and name, without differences in case and padding. Stored digests are made from this."""
    name = str(header.get("PatientName") or "").split("=")[0].replace("^", " ")
    return str(header.get("PatientID") or "").strip().casefold(), " ".join(name.casefold().split())


def _name_words(header: Dataset) -> list[str]:
    """Müller, MUELLER and Muller come out alike."""
    letters = unicodedata.normalize("NFKD", patient_of(header)[1].translate(_LETTERS))
    plain = "".join(letter for letter in letters if not unicodedata.combining(letter))
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[aou])e|(?<=a)a", "", plain))


def patient_key(header: Dataset) -> tuple[str, str]:
    """Equal for one ID under the spellings of one name. Without an ID, the name must be exact."""
    number, name = patient_of(header)
    words = sorted(word for word in _name_words(header) if len(word) > 1 or not word.isalpha())
    return number, " ".join(words) if number and len(words) > 1 else name


def _birth_date(header: Dataset) -> str:
    return str(header.get("PatientBirthDate") or "").strip()


def _is_one_patient(first: Dataset, second: Dataset) -> bool | None:
    """None where the ID agrees and the rest leaves doubt."""
    if patient_of(first) == patient_of(second):
        return True
    if not patient_of(first)[0] or patient_of(first)[0] != patient_of(second)[0]:
        return False
    born = _birth_date(first), _birth_date(second)
    if all(born) and born[0] != born[1]:
        return False
    fewer, more = sorted((set(_name_words(each)) for each in (first, second)), key=len)
    has_more_names = all(born) and len(fewer) > 1 and fewer <= more
    return True if has_more_names or patient_key(first) == patient_key(second) else None


def check_same_patient(headers: Mapping[str, Dataset], confirmed: bool = False) -> bool:
    """Returns whether it took the user's confirmation. That never overrules another ID."""
    pairs = list(combinations(headers.values(), 2))
    verdicts = [_is_one_patient(*pair) for pair in pairs]
    message = f"These are not all of one patient (their IDs or names differ): {', '.join(headers)}."
    if False in verdicts:
        raise BrainSegError(message)
    if None in verdicts and not confirmed:
        names = " and ".join(
            f'"{each.get("PatientName", "")}"' for each in pairs[verdicts.index(None)]
        )
        raise DoubtfulPatientError(message, f"One ID has the names {printable(names)}.")
    return None in verdicts
