"""Images that no task's model was made for, each with the words that its refusal must hold."""

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from builders import like, volume


def _respaced(image, factor):
    changed = sitk.Image(image)
    changed.SetSpacing((np.array(image.GetSpacing()) * factor).tolist())
    return changed


def _in_hounsfield_units(image):
    values = sitk.GetArrayFromImage(image)
    return like(image, np.where(values > 15, values // 2, -1000.0).astype(np.int16))


def _knee(_):
    x, y, _ = np.indices((60, 120, 120))[::-1] - 60
    leg = (x**2 + y**2 < 48**2) * 1.0 + (x**2 + (y - 8) ** 2 < 20**2)
    texture = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=leg.shape), 2)
    return volume((100 * leg * (1 + 3 * texture)).astype(np.int16), (1.3, 1.3, 2.5))


FAULTS = {
    "blank": (lambda image: image * 0, "is blank"),
    "metres": (lambda image: _respaced(image, 0.001), "wrong unit"),
    "centimetres": (lambda image: _respaced(image, 0.1), "wrong unit"),
    "ct": (_in_hounsfield_units, "looks like a CT"),
    "knee": (_knee, "No brain was found"),
    "thick": (lambda image: image[:, :, :: round(10 / image.GetSpacing()[2])], "too thick"),
    "one slice": (lambda image: image[:, :, 20:21], "2D image"),
}
