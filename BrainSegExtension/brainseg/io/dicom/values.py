"""Header values as vendors and converters really store them."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from pydicom import Dataset

_TEXT_VRS = ("DS", "IS", "LO", "SH", "CS")


def numbers_in(dataset: Dataset, keyword: str) -> list[float]:
    """Also under a wrong VR, or with a decimal comma. It is empty if any number is left blank.

    Raises:
        ValueError: If the value is not numbers.
    """
    import pydicom

    element = dataset.get_item(keyword)
    is_raw = isinstance(element, pydicom.dataelem.RawDataElement)
    is_text = is_raw and getattr(element, "VR", None) in _TEXT_VRS
    value = None if element is None else element.value if is_text else dataset[keyword].value
    if isinstance(value, bytes):
        value = value.decode("ascii").strip("\0 ")
    parts = value.split("\\") if isinstance(value, str) else value
    parts = list(parts) if isinstance(parts, list | pydicom.multival.MultiValue) else [parts]
    if any(part is None or not str(part).strip() for part in parts):
        return []
    return list(
        np.asarray_chkfinite([str(part).replace(",", ".") for part in parts], float).tolist()
    )


def number_in(dataset: Dataset, keyword: str) -> float | None:
    """For a value that is only a hint, and so may be damaged."""
    try:
        return next(iter(numbers_in(dataset, keyword)), None)
    except Exception:  # pydicom has no one error for a damaged value
        return None


def words_in(dataset: Dataset, keyword: str) -> tuple[str, ...]:
    value = dataset.get(keyword) or ()
    parts = value.split("\\") if isinstance(value, str) else value
    return tuple(str(part).strip().upper() for part in parts)
