"""Agreement between two masks on one grid."""

import numpy as np
import SimpleITK as sitk


def dice(first: sitk.Image, second: sitk.Image) -> float:
    """1 when both are empty."""
    a, b = (sitk.GetArrayViewFromImage(mask) != 0 for mask in (first, second))
    total = np.count_nonzero(a) + np.count_nonzero(b)
    return float(2 * np.count_nonzero(a & b) / total) if total else 1.0
