"""The eyes, optic nerves and chiasm on T1, among the fat, muscles and vessels around them."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from brainseg.core.geometry import Matrix
from brainseg.learning.simulation.canvas import Canvas
from brainseg.learning.simulation.painting import Painting, Stroke, axes_along
from brainseg.learning.simulation.randomness import rotation_about
from brainseg.learning.simulation.tissues import Tissue

_WALL_MM = 1.1


@dataclass(frozen=True)
class _Look:
    """What both sides of one scan share. Brain is near 1."""

    fat: Tensor
    muscle: float
    fluid: float
    white: float
    blood: float
    artery: float
    outline_mm: float
    """Of the dark line that some sequences draw where fat meets water."""
    globe_mm: float
    gaze: Matrix


def paint_visual_pathway(
    image: Tensor, labels: Tensor, landmarks: Matrix, brightness: Tensor, canvas: Canvas
) -> tuple[Tensor, dict[str, Tensor]]:
    """The image, and the share of each voxel that is eye, lens, optic nerve and chiasm.

    `landmarks` are the chiasm, and for each side the eye's centre and both ends of the optic canal.
    The label map must be bare of these organs.
    """
    random, painting = canvas.random, Painting(image, canvas)
    look, chiasm = _random_look(brightness, canvas), random.near(landmarks[0], (0.5, 1.5, 1))
    not_brain = (labels < Tissue.CORTEX).float()
    _paint_sella(painting, chiasm, look, not_brain)
    eyes, lenses, nerves, stubs = [], [], [], []
    for side, (eye, apex, inner) in ((1, landmarks[1:4]), (-1, landmarks[4:7])):
        eye, apex, inner = random.near(eye, 1.3), random.near(apex, 0.7), random.near(inner, 0.6)
        _paint_orbit(painting, eye, apex, side, look, labels)
        junction = chiasm + 0.42 * (inner - chiasm) + (1.2 * side, 0, 0)
        nerves += _paint_nerve(painting, (eye, apex, inner, junction), side, look, not_brain)
        globe, lens = _paint_eye(painting, eye, look)
        eyes.append(globe)
        lenses.append(lens)
        behind = chiasm + random.near((6.5 * side, 5, 2), 0.5)
        tract = painting.curve(
            [behind, behind + (5 * side, 6, 2.5), behind + (11 * side, 15, 4)], 2
        )
        painting.paint(tract, look.white)
        stubs.append(painting.curve([junction, chiasm + (2.5 * side, 0, 0), behind], 2.0))
    tilt = rotation_about(np.array([np.radians(random.uniform(5, 35)), 0, 0]))
    body = painting.ellipsoid(chiasm, random.within((5.8, 3.4, 1.7), (7.4, 4.8, 2.5)), tilt)
    painting.paint(body, look.fluid, random.uniform(0, 1.2))
    for stroke in (body, *stubs):
        painting.paint(stroke, look.white)
    shares = {
        "eye": painting.share(*eyes, grow_mm=_WALL_MM),
        "lens": painting.share(*lenses),
        "chiasm": painting.share(body, *stubs),
    }
    nerve = (painting.share(*nerves) - shares["eye"] - shares["chiasm"]).clamp_min(0)
    return painting.image, shares | {"optic_nerve": nerve}


def _random_look(brightness: Tensor, canvas: Canvas) -> _Look:
    random, draw = canvas.random, canvas.random.uniform
    suppressed = random.happens(0.17)
    fat = draw(0.3, 0.9) if suppressed else random.log_uniform(1.25, 3.6)
    strands = draw(0, 0.5) * (1 - draw(2, 5) * canvas.field(draw(3, 7)).abs()).clamp_min(0)
    blood = float(brightness[Tissue.VEIN])
    muscle = draw(1.0, 2.3) if suppressed else min(draw(0.6, 1.9), fat * draw(0.55, 0.95))
    return _Look(
        fat * (1 - strands + draw(0, 0.12) * canvas.field(draw(2, 12))),
        muscle,
        float(brightness[Tissue.CSF]),
        float(brightness[Tissue.WHITE]) * draw(0.8, 1.02),
        blood,
        float(brightness[Tissue.ARTERY]),
        draw(0.2, 0.7) * random.happens(0.45),
        draw(10.5, 12.3),
        random.rotation((12, 1, 9)) @ (0, -1, 0),
    )


def _paint_sella(painting: Painting, chiasm: Matrix, look: _Look, not_brain: Tensor) -> None:
    """The pituitary with its stalk, the cavernous sinuses, and the arteries that hug the chiasm."""
    random, draw = painting.canvas.random, painting.canvas.random.uniform
    gland, enhanced = chiasm + random.near((0, 1, -12), (0.5, 2, 1.5)), max(look.blood * 0.7, 0.9)
    for side in (1, -1):
        flip = np.array([side, 1, 1])

        def at(x: float, y: float, z: float, flip: Matrix = flip) -> Matrix:
            return chiasm + flip * random.near((x, y, z), 1)

        if random.happens(0.85):
            sinus = painting.curve([at(12, -10, -13), at(13, 8, -16)], draw(3.5, 6))
            painting.paint(sinus, enhanced * draw(0.8, 1.4), where=not_brain)
        if random.happens(0.7):
            clinoid = painting.curve([at(16, -15, -5), at(14, -7, -6)], [draw(2, 3.5), 1.3])
            painting.paint(clinoid, 0.15, 0.8, not_brain)
            painting.paint(clinoid, random.log_uniform(0.3, 2.8), where=not_brain)
        fork = at(13, -1, 0)
        siphon = [at(12, 6, -15), at(12, -12, -13), at(10, -8, -7), at(12, -2, -4), fork]
        for knots, radius in (
            (siphon, draw(1.4, 2.1)),
            ([fork, at(22, -2, 1), at(33, -3, 2)], draw(0.9, 1.5)),
            ([fork, at(7, -3, 3), at(1.5, -6, 4), at(1.5, -12, 12)], draw(0.5, 1.1)),
            ([fork, at(9, 8, -3), at(8, 15, -2)], draw(0.3, 0.8)),
        ):  # fmt: skip
            if random.happens(0.85):
                painting.paint(painting.curve(knots, radius), look.artery)
    painting.paint(painting.ellipsoid(gland, (draw(5, 7.5), draw(4, 6), draw(1.5, 4))), enhanced)
    stalk = painting.curve([gland, chiasm + (0, 4.5, -3), chiasm + (0, 6, 1)], [0.8, 1.2, 1.8])
    painting.paint(stalk, enhanced * draw(0.8, 1.1))


def _paint_orbit(
    painting: Painting, eye: Matrix, apex: Matrix, side: int, look: _Look, labels: Tensor
) -> None:
    random, draw = painting.canvas.random, painting.canvas.random.uniform
    soft = ((labels == Tissue.SOFT) | (labels == Tissue.MUCOSA)).float()
    cone = painting.curve([eye + (0, 5, 0), (eye + apex) / 2, apex], [17.5, draw(12, 15), 4])
    painting.paint(cone, draw(0.1, 0.5), draw(0, 1.5), soft)
    painting.paint(cone, look.fat, where=soft)
    lids = painting.ellipsoid(eye + (0, -6, 0), (15, look.globe_mm + draw(-3, 0), 14))
    painting.paint(lids, look.muscle * draw(0.7, 1.1))
    # The four recti, the superior oblique and the lid's levator, by their angle around the globe.
    for degrees, reach_mm, radius in (
        (0, 0, 2.4), (90, 0, 2.0), (180, 0, 2.4), (270, 0, 2.2), (135, 5, 1.4), (88, 3.5, 1.6),
    ):  # fmt: skip
        angle = np.radians(degrees + draw(-8, 8))
        out, along = (
            np.array([side * np.cos(angle), 0, np.sin(angle)]),
            np.cross((0, 1, 0), (side * np.cos(angle), 0, np.sin(angle))),
        )
        start, end = apex + (side, -1, -1.5) + 3.8 * out, eye + (look.globe_mm + 1 + reach_mm) * out
        belly = random.near((start + end) / 2, 0.7) + draw(0.5, 2.5) * out
        thickness = radius * draw(0.7, 1.15)
        for offset in (-2, 2) if not reach_mm else (0,):
            knots = [start, belly + offset * along, end + offset * along]
            muscle = painting.curve(knots, [1.5, 1.25 * thickness, 0.7])
            if look.outline_mm:
                painting.paint(muscle, 0.4 * look.muscle, look.outline_mm)
            painting.paint(muscle, look.muscle)
    gland = painting.ellipsoid(random.near(eye + (12.5 * side, 2, 7), 1), (3, 7, 7))
    painting.paint(gland, look.muscle * draw(0.8, 1.3))
    for _ in range(1 + random.count(2)):  # the ophthalmic vessels wind across the nerve
        knots = [
            random.near(apex + share * (eye - apex), 1 + 5 * share) for share in (0.1, 0.4, 0.7)
        ]
        knots = [knot + (0, 0, 4) for knot in knots]
        painting.paint(painting.curve(knots, draw(0.4, 1.1)), draw(0.2, 2))


def _paint_nerve(
    painting: Painting,
    places: tuple[Matrix, Matrix, Matrix, Matrix],
    side: int,
    look: _Look,
    not_brain: Tensor,
) -> list[Stroke]:
    """The strokes of its contour, which in the orbit takes in the sheath, as oncologists' does."""
    random, draw = painting.canvas.random, painting.canvas.random.uniform
    eye, apex, inner, junction = places
    back = np.array([-0.3 * side, 0, 0]) - look.gaze
    disc = eye + look.globe_mm * back / np.linalg.norm(back)
    bends = [random.near(disc + share * (apex - disc), (1.3, 0.5, 1.3)) for share in (0.33, 0.66)]
    knots, sheath_mm = [disc, *bends, apex, inner, junction], draw(2.2, 2.8)
    painting.paint(painting.curve([apex, inner], draw(2.4, 3.3)), draw(0.1, 0.6), where=not_brain)
    contour = painting.curve(knots, [sheath_mm + 0.3, sheath_mm, sheath_mm - 0.2, 2, 2, 2.05])
    sheath = painting.curve(knots[:4], [sheath_mm + 0.3, sheath_mm, sheath_mm - 0.2, 2])
    if random.happens(0.5):
        painting.paint(contour, look.fluid, draw(0.2, 1))
    painting.paint(sheath, draw(0.5, 1.3) if random.happens(0.5) else look.fluid)
    painting.paint(sheath, draw(look.fluid, 0.8), -draw(0.2, 0.6))
    core_mm = draw(1.3, 1.8)
    painting.paint(painting.curve(knots, [core_mm] * 4 + [1.95, 2.05]), look.white * draw(0.8, 1))
    return [contour]


def _paint_eye(painting: Painting, centre: Matrix, look: _Look) -> tuple[Stroke, Stroke]:
    random, draw = painting.canvas.random, painting.canvas.random.uniform
    axes, radius = axes_along(random.near(look.gaze, 0.03)), look.globe_mm
    gaze, water = axes[:, 0], look.fluid * draw(0.75, 1.25)
    radii = radius * random.near((0.98, 1.01, 1.01), (0.04, 0.025, 0.025))
    globe, radius = painting.ellipsoid(centre, radii, axes), float(radii[0])
    cornea = painting.ellipsoid(centre + (radius - draw(4.7, 6)) * gaze, (7, 7, 7))
    painting.paint(globe, draw(0.25, 0.8), _WALL_MM)
    painting.paint(cornea, draw(0.5, 1), 0.4)
    painting.paint(globe, draw(0.5, 1.6), 0.5)
    painting.paint(cornea, water * draw(1, 1.3) + draw(0, 0.4) * random.happens(0.5), -0.4)
    texture = 1 + draw(0, 0.2) * painting.canvas.field(draw(3, 9))
    painting.paint(globe, water * texture)
    middle, width = centre + (radius - draw(2.2, 4.2)) * gaze, draw(4.2, 4.9)
    ring = _circle(middle + draw(0, 1) * gaze, axes, width + draw(1.3, 2.2))
    painting.paint(painting.curve(ring, draw(0.6, 1.4)), draw(0.5, 1.8))
    lens = painting.ellipsoid(middle, (draw(1.9, 2.6), width, width), axes)
    level = water + draw(0.12, 0.55)
    painting.paint(lens, level)
    # Its nucleus and its back are often darker, so that only the front stands out.
    back = painting.ellipsoid(middle - draw(0, 1.1) * gaze, (1.4, width - 1, width - 1), axes)
    painting.paint(back, water + (level - water) * draw(0.25, 1))
    return globe, lens


def _circle(centre: Matrix, axes: Matrix, radius: float) -> list[Matrix]:
    angles = np.linspace(0, 2 * np.pi, 13)
    return list(centre + radius * np.column_stack([np.cos(angles), np.sin(angles)]) @ axes[:, 1:].T)
