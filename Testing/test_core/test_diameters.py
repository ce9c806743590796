import numpy as np
import pytest

from brainseg.core.diameters import axial_planes, longest_line, perpendicular_diameters
from builders import volume


def ellipsoid(radii, degrees, spacing):
    shape = np.ceil(np.divide((50, 90, 90), spacing[::-1])).astype(int)
    x, y, z = (np.indices(shape)[::-1].T * spacing - (45.2, 44.7, 24)).T
    along, across = (x + 1j * y) * np.exp(1j * np.radians(degrees)), z / radii[2]
    inside = (along.real / radii[0]) ** 2 + (along.imag / radii[1]) ** 2 + across**2 <= 1
    return volume(inside.astype(np.uint8), spacing)


@pytest.mark.parametrize("seed", range(6))
def test_an_ellipsoids_diameters_are_its_axial_axes(seed):
    generator = np.random.default_rng(seed)
    radii = generator.uniform((15, 5, 10), (35, 13, 24))
    mask = ellipsoid(radii, generator.uniform(0, 180), [(0.5, 0.5, 1.5), (0.9, 0.9, 4)][seed % 2])
    assert perpendicular_diameters(mask) == pytest.approx(2 * radii[:2], abs=1)
    length, ends = longest_line(*axial_planes(mask))
    assert length == pytest.approx(2 * radii[0], abs=1) and ends[0, 2] == ends[1, 2]


def test_ranos_lines_do_not_cross_a_hollow():
    ring = ellipsoid((20, 20, 99), 0, (0.5, 0.5, 3)) > ellipsoid((16, 16, 99), 0, (0.5, 0.5, 3))
    # The longest chord of a ring touches its inner edge.
    assert perpendicular_diameters(ring)[0] == pytest.approx(24, abs=2)
