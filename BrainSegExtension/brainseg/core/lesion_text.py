"""A lesion's measures in words, for the terminal, the report and Slicer."""

from brainseg.core.record import Lesion

LINE_TITLES = {
    "extrameatal_diameter_mm": "Extrameatal diameter",
    "brainstem_distance_mm": "To the brainstem",
    "cochlea_distance_mm": "To the cochlea",
}


def measures_in_words(lesion: Lesion) -> dict[str, str]:
    """By title. It is empty for a lesion that has only its volume."""
    if lesion.extrameatal_volume_cm3 is None:
        return {}
    words = {
        "Suggested Koos grade": str(lesion.koos_grade or "not known"),
        "Intrameatal volume": f"{lesion.intrameatal_volume_cm3:.2f} cm³",
        "Extrameatal volume": f"{lesion.extrameatal_volume_cm3:.2f} cm³",
    }
    for name, title in LINE_TITLES.items():
        at_zero = "none, as it lies within the canal" if "diameter" in name else "touches"
        mm = getattr(lesion, name)
        words[title] = "not known" if mm is None else f"{mm:.1f} mm" if mm else at_zero
    return words
