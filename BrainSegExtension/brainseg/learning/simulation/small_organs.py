"""A head in fine detail around the skull base, with lesions beside its small organs."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from brainseg.core.geometry import Matrix
from brainseg.learning.simulation.canvas import Canvas
from brainseg.learning.simulation.heads import Head
from brainseg.learning.simulation.painting import Painting
from brainseg.learning.simulation.posterior_fossa import Fossa, paint_posterior_fossa
from brainseg.learning.simulation.schwannoma import Tumour
from brainseg.learning.simulation.tissues import Tissue
from brainseg.learning.simulation.visual_pathway import paint_visual_pathway
from brainseg.networks.tensors import blur

_PEDUNCLE_ENDS_MM = 12.0
# The plexus, the basal vein and the posterior cerebral artery, each with its range of radii.
_BESIDE_HIPPOCAMPUS = [
    ([(25, -11, 21), (28, 1, 25), (28, 13, 31), (24, 19, 38)], (1.2, 3.0)),
    ([(13, -21, 20), (20, -8, 21), (18, 5, 24), (6, 17, 32)], (0.7, 1.5)),
    ([(3, -17, 15), (15, -13, 16), (20, -2, 16), (13, 13, 22)], (0.7, 1.3)),
]


def paint_small_organs(
    head: Head,
    vessel_donor: Head,
    tumours: list[Tumour],
    canvas: Canvas,
    t2: bool = False,
    lesion_at: Matrix | None = None,
) -> tuple[Tensor, dict[str, Tensor]]:
    """Ideal anatomy, and each organ's share of each voxel. That is NaN where it is not known."""
    random = canvas.random
    if head.bare_tissues is not None and not t2:
        head = replace(head, tissues=head.bare_tissues)
    radius = random.uniform(7, 24)
    pushed = canvas if lesion_at is None else _pushed(canvas, lesion_at, radius)
    fossa = paint_posterior_fossa(head, vessel_donor, tumours, pushed, t2)
    image, hippocampus = _with_hippocampi(head, fossa, t2)
    unknown = torch.zeros_like(image).masked_fill_(fossa.anatomy.points[1] < -16, torch.nan)
    shares = dict.fromkeys(("eye", "lens", "optic_nerve", "chiasm"), unknown)
    if head.pathway_landmarks is not None and not t2:
        shares = dict.fromkeys(shares, torch.zeros_like(image))
        if fossa.anatomy.points[1].min() < -12:
            image, shares = paint_visual_pathway(
                image, fossa.labels, head.pathway_landmarks, fossa.brightness, fossa.anatomy
            )
    if lesion_at is not None:
        spared = 1 - sum(shares[key].nan_to_num() for key in ("optic_nerve", "chiasm"))
        cerebrum = (fossa.labels >= Tissue.VENTRICLE) & (fossa.labels < Tissue.CEREBELLAR_CORTEX)
        room = (2.5 * blur(cerebrum.float(), (1.5,) * 3) - 0.5).clamp(0, 1) * spared
        image, lesion = _with_lesion(image, room, lesion_at, radius, canvas)
        hippocampus = hippocampus * (1 - lesion)
    pons = torch.zeros(2, len(Tissue), device=image.device)
    pons[0, Tissue.BRAINSTEM] = pons[1, Tissue.CEREBELLAR_WHITE] = 1
    stem, white = head.painted(fossa.anatomy, pons)
    stem = stem + white * canvas.filled(_PEDUNCLE_ENDS_MM - fossa.anatomy.points[1])
    return image, shares | {
        "hippocampus": hippocampus,
        "cochlea": fossa.cochlea.clamp_max(1),
        "petrous_bone": (fossa.depth_in_bone / 2 + 0.5).clamp(0, 1),
        "pons": (2 * stem - 0.5).clamp(0, 1) * (1 - canvas.filled(fossa.tumour_depth)),
    }


def _with_hippocampi(head: Head, fossa: Fossa, t2: bool) -> tuple[Tensor, Tensor]:
    canvas, image, draw = fossa.anatomy, fossa.image, fossa.anatomy.random.uniform
    if head.scan is not None and not t2:  # contrast agent flattens grey against white
        brain = (fossa.labels >= Tissue.CORTEX) & (image > 0.6) & (image < 1.3)
        image = image.lerp(torch.ones_like(image), draw(-0.3, 0.55) * brain)
    if head.hippocampi is None:
        return image, torch.full_like(image, torch.nan)
    smooth = head.share(canvas, head.hippocampi)
    share = (3 * (smooth - 0.45) + 0.5).clamp(0, 1)
    if not t2 and float(fossa.brightness[Tissue.VEIN]) > 1.3 and share.any():
        image = _with_hippocampal_vessels(image, smooth, canvas)
    if head.scan is None and not t2:
        # A label map lacks the alveus and the slit of fluid that part it from the amygdala.
        edge = (1 - (smooth - 0.3).abs() / 0.2).clamp_min(0) * (fossa.tumour_depth < 0)
        line = draw(-0.5, 0.3) * edge * (canvas.field(12) + draw(0.3, 1.3)).clamp(0, 1)
        grey = fossa.brightness[Tissue.CORTEX] * (draw(0.95, 1.08) + 0.05 * canvas.field(3))
        image = image.lerp(grey, share) * (1 + line * (image < 1.3))
    return image, share


def _with_hippocampal_vessels(image: Tensor, hippocampi: Tensor, canvas: Canvas) -> Tensor:
    """The choroid plexus above it and the vessels of the cistern beside it enhance."""
    random, painting = canvas.random, Painting(image, canvas)
    room = (1 - 3 * hippocampi).clamp_min(0) * ((1 - image) * 5).clamp(0, 1)
    side = np.array([float(canvas.points[0].mean().sign()), 1, 1])
    for knots, radii in _BESIDE_HIPPOCAMPUS:
        if random.happens(0.75):
            stroke = painting.curve(
                [side * random.near(k, 1.5) for k in knots], random.uniform(*radii)
            )
            painting.paint(stroke, random.uniform(1.3, 2.8), where=room)
    return painting.image


def _pushed(canvas: Canvas, centre: Matrix, radius: float) -> Canvas:
    """A mass pushes its neighbours away, by up to 7 mm. The skull base hardly gives."""
    offset = canvas.points - canvas.points.new_tensor(centre)[:, None, None, None]
    distance = offset.square().sum(0).sqrt() + 0.1
    soft = ((canvas.points[2] + 2) / 14).clamp(0, 1) * ((canvas.points[1] + 62) / 20).clamp(0, 1)
    push = canvas.random.uniform(0, 0.3) * torch.minimum(distance, distance.new_tensor(radius))
    push = push * soft * torch.exp(-(distance - radius).clamp_min(0) / 18)
    return replace(canvas, points=canvas.points - offset * (push / distance))


def _with_lesion(
    image: Tensor, room: Tensor, centre: Matrix, radius: float, canvas: Canvas
) -> tuple[Tensor, Tensor]:
    """A tumour or a cavity, in oedema. Also returns its share of each voxel."""
    random, draw = canvas.random, canvas.random.uniform
    radii = radius * random.near((1, 1, 1), 0.15)
    depth = canvas.ellipsoid_depth(centre, radii, random.rotation(90)) + 1.5 * canvas.field(12)
    own_side = room * canvas.filled(np.sign(centre[0]) * canvas.points[0])
    oedema = ((depth + draw(0, 12)) / 5).clamp(0, 1) * own_side * (image > 0.6)
    image = image.lerp(image.new_tensor(draw(0.65, 0.9)), oedema * draw(0.3, 0.9))
    rim = draw(0.6, 2.4)
    middle = draw(0.15, 0.8) if random.happens(0.75) else rim
    value = rim + (middle - rim) * canvas.filled(depth - draw(-1, 4) - canvas.field(9))
    share = canvas.filled(depth) * own_side
    return image.lerp(value * (1 + draw(0, 0.15) * canvas.field(4)), share), share
