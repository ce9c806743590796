"""What a tumour board asks of a schwannoma. It needs no image, so it can follow an edit."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import SimpleITK as sitk

from brainseg.core import geometry
from brainseg.core.diameters import axial_planes, longest_line
from brainseg.core.findings import point_of
from brainseg.core.geometry import Matrix
from brainseg.core.grids import Grid, Mask
from brainseg.core.masks import cropped, pieces_of
from brainseg.core.record import Lesion
from brainseg.core.surroundings import BRAINSTEM, COCHLEA, Surroundings

# A tumour that bulges less than this past the opening still lies within the canal.
_PROTRUDES_MM = 2.0
# A gap narrower than this cannot be told from none, between outlines on 1 mm voxels.
_TOUCHES_MM = {"brainstem_distance_mm": 1.5, "cochlea_distance_mm": 0.8}
_CONTACT_MM = 1.6
# The least extrameatal volumes that can reach the brainstem, and displace it.
_REACHES_CM3, _DISPLACES_CM3 = 0.05, 1.0
# 3 mm, and most of the contact margin. It parts grades 3 and 4 on the simulated validation exams.
_DISPLACES_MM = 4.2
_AT_CANAL_MM = 3.0
_SAMPLED_MM = 0.7
_MOST_CM3 = 100


def with_measures(
    lesions: Sequence[Lesion], mask: sitk.Image, surroundings: Mapping[str, Surroundings]
) -> list[Lesion]:
    """`lesions` are the mask's parts, from the largest down."""
    if not any(lesion.side in surroundings for lesion in lesions):
        return list(lesions)
    labels, pieces = pieces_of(cropped(mask))
    return [
        _measured(lesion, cropped(labels == piece.label), surroundings[lesion.side])
        if lesion.side in surroundings and lesion.volume_cm3 < _MOST_CM3
        else lesion
        for lesion, piece in zip(lesions, pieces, strict=True)
    ]


def _measured(lesion: Lesion, mask: sitk.Image, around: Surroundings) -> Lesion:
    inside, to_patient = sitk.GetArrayFromImage(mask) != 0, Grid.of(mask).to_patient
    depths = around.depth_in_bone(geometry.apply(to_patient, np.argwhere(inside)[:, ::-1]))
    protrudes, lines = bool(depths.min() < -_PROTRUDES_MM), {}
    outside_cm3 = round(lesion.volume_cm3 * float((depths < 0).mean()), 4) if protrudes else 0.0
    diameter = 0.0
    if protrudes:
        planes, grid = axial_planes(mask, 120)
        points = geometry.apply(grid.to_patient, np.argwhere(planes)[:, ::-1])
        planes[planes] = around.depth_in_bone(points) < 0
        diameter, lines["extrameatal_diameter_mm"] = longest_line(planes, grid)
    surface, labels, gaps = _surface(inside, to_patient), around.labels, {}
    contact_mm2 = 0.0
    for name, label in (("brainstem_distance_mm", BRAINSTEM), ("cochlea_distance_mm", COCHLEA)):
        if len(organ := _surface(labels == label, np.array(around.to_patient))):
            apart, nearest = _nearest(organ, surface)
            closest = apart.argmin()
            gaps[name], lines[name] = (
                float(apart[closest]),
                np.array([organ[closest], nearest[closest]]),
            )
            if label == BRAINSTEM:
                contact_mm2 = _area_mm2(organ[apart < _CONTACT_MM])
                if _reaches_into(surface, labels == label, around):
                    gaps[name] = 0.0
    grade = _koos(protrudes, gaps.get("brainstem_distance_mm"), contact_mm2, outside_cm3)
    region = "cerebellopontine angle" if protrudes else "internal auditory canal"
    shown = {name: 0.0 if gap < _TOUCHES_MM[name] else round(gap, 1) for name, gap in gaps.items()}
    return replace(
        lesion,
        place=f"{lesion.side} {region}" if depths.max() > -_AT_CANAL_MM else lesion.place,
        intrameatal_volume_cm3=round(lesion.volume_cm3 - outside_cm3, 4),
        extrameatal_volume_cm3=outside_cm3,
        extrameatal_diameter_mm=round(diameter, 1),
        brainstem_distance_mm=shown.get("brainstem_distance_mm"),
        cochlea_distance_mm=shown.get("cochlea_distance_mm"),
        koos_grade=grade,
        lines={n: (point_of(a), point_of(b)) for n, (a, b) in lines.items() if shown.get(n, 1)},
    )


def _koos(protrudes: bool, gap_mm: float | None, contact_mm2: float, cm3: float) -> int | None:
    """A ball of radius r that presses d into a surface meets it over an area of 2πrd."""
    if not protrudes:
        return 1
    if gap_mm is None:
        return None
    if gap_mm >= _TOUCHES_MM["brainstem_distance_mm"] or cm3 < _REACHES_CM3:
        return 2
    radius_mm = (1000 * cm3 / 4.19) ** (1 / 3)
    return (
        4 if cm3 >= _DISPLACES_CM3 and contact_mm2 / (2 * np.pi * radius_mm) > _DISPLACES_MM else 3
    )


def _reaches_into(points: Matrix, organ: Mask, around: Surroundings) -> bool:
    indices = geometry.apply(np.linalg.inv(around.to_patient), points).round().astype(int)
    x, y, z = indices[((indices >= 0) & (indices < around.size)).all(1)].T
    return bool(organ[z, y, x].any())


def _area_mm2(points: Matrix) -> float:
    """Of a patch of surface, by the 2 mm cubes that it passes through. A slant adds a half."""
    return 4 * len(np.unique(np.floor(points / 2), axis=0)) / 1.5


def _surface(inside: Mask, to_patient: Matrix) -> Matrix:
    """Points on the faces between the voxels within and those without."""
    padded = np.pad(inside, 1)
    faces = [np.argwhere(np.diff(padded, axis=n)) + np.eye(3)[n] / 2 - 1 for n in range(3)]
    points = geometry.apply(to_patient, np.concatenate(faces)[:, ::-1])
    cells = np.floor(points / _SAMPLED_MM) @ (1, 1e4, 1e8)
    return np.asarray(points[np.unique(cells, return_index=True)[1]])


def _nearest(points: Matrix, others: Matrix) -> tuple[Matrix, Matrix]:
    """For each point, the distance to the nearest of the others, and that one."""
    centre = others.mean(0)
    candidates = (others - centre).astype(np.float32)
    halves = np.square(candidates).sum(1) / 2
    chunks = np.array_split((points - centre).astype(np.float32), 1 + len(points) // 256)
    nearest = others[np.concatenate([(halves - part @ candidates.T).argmin(1) for part in chunks])]
    return np.linalg.norm(points - nearest, axis=1), nearest
