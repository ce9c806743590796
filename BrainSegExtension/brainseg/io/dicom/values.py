"""Header values as vendors and converters really store them."""

import numpy as np
from pydicom import Dataset
from pydicom.dataelem import RawDataElement
from pydicom.multival import MultiValue


def numbers_in(dataset: Dataset, keyword: str) -> list[float]:
    """Also under a wrong VR, or with a decimal comma. It is empty if any number is left blank.

    Raises:
        ValueError: If the value is not numbers.
    """
    element = dataset.get_item(keyword)
    is_text = isinstance(element, RawDataElement) and element.VR in ("DS", "IS", "LO", "SH", "CS")
    value = None if element is None else element.value if is_text else dataset[keyword].value
    if isinstance(value, bytes):
        value = value.decode("ascii").strip("\0 ")
    parts = value.split("\\") if isinstance(value, str) else value
    parts = list(parts) if isinstance(parts, list | MultiValue) else [parts]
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
