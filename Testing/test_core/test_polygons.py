import numpy as np
import pytest
from matplotlib.path import Path

from brainseg.core.polygons import fill_loops, fill_outlines, trace_loops
from brainseg.core.smooth_outlines import smooth_loops


def random_masks():
    generator = np.random.default_rng(5)
    for _ in range(150):
        yield generator.random(generator.integers(1, 24, 2)) < generator.uniform(0.1, 0.95)


def signed_area(loop):
    following = np.roll(loop, -1, 0)
    return (loop[:, 0] * following[:, 1] - loop[:, 1] * following[:, 0]).sum() / 2


@pytest.mark.parametrize("keyholes", [True, False])
def test_loops_hold_exactly_the_mask(keyholes):
    for mask in random_masks():
        loops = smooth_loops(mask, keyholes)
        assert np.array_equal(fill_loops(loops, mask.shape), mask)
        assert sum(map(signed_area, loops)) == pytest.approx(mask.sum(), rel=1e-3)


def test_keyhole_loops_are_right_for_a_reader_that_unites_them():
    for mask in random_masks():
        centres = np.argwhere(np.ones_like(mask))[:, ::-1]
        united = np.zeros(mask.size, bool)
        for loop in smooth_loops(mask, keyholes=True):
            united |= Path(loop).contains_points(centres)
        assert np.array_equal(united.reshape(mask.shape), mask)


def test_filling_agrees_with_matplotlib_on_slanted_polygons():
    generator = np.random.default_rng(2)
    centres = np.argwhere(np.ones((20, 30)))[:, ::-1]
    for _ in range(50):
        loop = generator.uniform(-8, 38, (7, 2))
        assert np.array_equal(
            fill_loops([loop], (20, 30)).ravel(), Path(loop).contains_points(centres)
        )


def test_a_rectangle_has_four_points():
    assert [len(loop) for loop in trace_loops(np.ones((9, 30), bool))] == [4]


def test_outlines_keep_their_holes_and_unite_where_they_cross():
    for mask in random_masks():
        for keyholes in (True, False):
            assert np.array_equal(fill_outlines(smooth_loops(mask, keyholes), mask.shape), mask)
    square = np.array([(0, 0), (20, 0), (20, 20), (0, 20)]) + 4.5
    assert fill_outlines([square, square + 10], (40, 40)).sum() == 700


def length(loop):
    return np.linalg.norm(loop - np.roll(loop, 1, 0), axis=1).sum()


@pytest.mark.parametrize("radius", [2, 3, 5, 12, 40, 150])
def test_an_ellipse_is_traced_smoothly_and_close_to_its_true_outline(radius):
    generator = np.random.default_rng(radius)
    for _ in range(10):
        angle, centre = generator.uniform(0, np.pi), generator.uniform(0, 1, 2) + 2 * radius
        turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        axes = turn * radius * np.array([1, generator.uniform(1, 1.8)])
        pixels = np.moveaxis(np.indices((4 * radius + 2,) * 2)[::-1], 0, -1)
        mask = np.linalg.norm((pixels - centre) @ np.linalg.inv(axes).T, axis=-1) < 1
        (loop,) = smooth_loops(mask, keyholes=True)
        around = np.linspace(0, 2 * np.pi, 2000)
        true = centre + np.column_stack([np.cos(around), np.sin(around)]) @ axes.T
        assert length(loop) < (1.1 if radius < 5 else 1.03) * length(true)
        assert np.linalg.norm(loop[:, None] - true, axis=2).min(1).max() < 0.65
