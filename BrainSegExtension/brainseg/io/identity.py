"""Which exam contours were drawn on, and whether some images are that exam."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

import numpy as np
import SimpleITK as sitk

from brainseg.core import geometry
from brainseg.core.errors import BrainSegError
from brainseg.core.geometry import Matrix, Vector
from brainseg.core.grids import Grid, Volume, resample
from brainseg.core.record import DrawnOn, ResultRecord
from brainseg.io.dicom.patients import patient_of
from brainseg.io.scan import fingerprint
from brainseg.io.stored_mask import StoredMask

if TYPE_CHECKING:
    from pydicom import Dataset


_SAME_PLACE_MM = 0.1
_SAME_POSE_MM = 2.0
_LEAST_LIKENESS = 0.8
_DIGEST_ROUNDS = 50_000  # so that names and IDs cannot be tried quickly


@lru_cache(32)
def _slow_digest(text: str, salt: str) -> str:
    digest = hashlib.pbkdf2_hmac("sha256", text.encode(), salt.encode(), _DIGEST_ROUNDS)
    return f"{salt}:{digest.hex()[:24]}"


def _frame_digest(header: Dataset | None) -> str | None:
    frame = str(header.get("FrameOfReferenceUID") or "") if header else ""
    return hashlib.sha256(frame.encode()).hexdigest()[:24] if frame else None


def _patient_digest(header: Dataset | None, salt: str) -> str | None:
    """An anonymiser that empties both name and ID does not make all patients one."""
    return (
        _slow_digest(repr(patient_of(header)), salt) if header and any(patient_of(header)) else None
    )


def drawn_on(grid: Grid, header: Dataset | None, brain_samples: str | None = None) -> DrawnOn:
    frame = _frame_digest(header)
    patient = _patient_digest(header, (frame or "")[:8])
    return DrawnOn(tuple(grid.size), grid.to_patient.tolist(), patient, frame, brain_samples)


def is_same_patient(record: ResultRecord, header: Dataset | None) -> bool | None:
    """None where either does not say."""
    digest = record.drawn_on and record.drawn_on.patient
    theirs = digest and _patient_digest(header, digest.partition(":")[0])
    return theirs == digest if theirs else None


def _samples(image: sitk.Image, pose: Matrix, shift: Vector | Matrix = (0, 0, 0)) -> Volume:
    """A lattice deep in the head, far too sparse to show a face."""
    lattice = Grid.centred(
        (10, 10, 10), 7, pose @ geometry.affine(np.eye(3), np.add((0, 0, 15), shift))
    )
    return sitk.GetArrayFromImage(
        resample(image, lattice, outside=np.nan, pixel_type=sitk.sitkFloat32)
    ).ravel()


def brain_samples(image: sitk.Image, pose: Matrix) -> str | None:
    values = _samples(image, pose)
    if (seen := ~np.isnan(values)).sum() < 100:
        return None
    levels = np.interp(values, np.quantile(values[seen], (0.01, 0.99)), (1, 255))
    return base64.b64encode(np.nan_to_num(levels).astype(np.uint8).tobytes()).decode()


def _shows_same_brain(samples: str, pose: Matrix, image: sitk.Image) -> bool:
    """The recorded grey values are found again, and better than a little way off."""
    recorded = np.frombuffer(base64.b64decode(samples), np.uint8)
    shifts = _SAME_POSE_MM * 1.5 * np.vstack([np.zeros(3), np.eye(3), -np.eye(3)])
    found = np.array([_samples(image, pose, shift) for shift in shifts])
    shared = (recorded > 0) & ~np.isnan(found).any(0)
    if shared.sum() < 50 or not np.ptp(found[0, shared]):
        return False
    clipped = found[:, shared].clip(*np.quantile(found[0, shared], (0.01, 0.99)))
    likeness = np.corrcoef(recorded[shared], clipped)[0, 1:]
    return bool(likeness[0] > _LEAST_LIKENESS and likeness.argmax() == 0)


def is_same_pose(first: Matrix, second: Matrix) -> bool:
    return bool((np.abs(first - second)[:3] * (50, 50, 50, 1)).max() <= _SAME_POSE_MM)


def is_same_grid(first: Grid, second: Grid) -> bool:
    """In any axis order."""
    return (
        sorted(first.size) == sorted(second.size)
        and first.corners_apart_mm(second) < _SAME_PLACE_MM
    )


def drawn_elsewhere(what: object) -> BrainSegError:
    return BrainSegError(
        f"{what} was drawn on another image than this one, and would be misplaced on it. "
        "Give the exam that it was drawn on; --planning-image carries contours to another."
    )


@dataclass(frozen=True)
class Images:
    """What masks are to lie on. Its pixels and its head's pose are found only when needed."""

    grid: Grid
    header: Dataset | None
    read: Callable[[], sitk.Image]
    find_pose: Callable[[sitk.Image], Matrix | None]

    @cached_property
    def image(self) -> sitk.Image:
        return self.read()

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(self.image)

    @cached_property
    def pose(self) -> Matrix | None:
        return self.find_pose(self.image)


def check_belongs(mask: StoredMask, images: Images, same_frame: bool = False) -> None:
    """`same_frame` is the user's word for it. It never overrules what a record proves."""
    on_their_grid = is_same_grid(Grid.of(mask.image), images.grid)
    if mask.record and _record_confirms(mask.record, mask.name, on_their_grid, images, same_frame):
        return
    if not (on_their_grid or same_frame):
        raise BrainSegError(
            f"{mask.name} does not lie on the grid of these images, and nothing shows that it was "
            "drawn on them. If it is in their frame of reference, say so with --same-frame."
        )


def _record_confirms(
    record: ResultRecord, name: str, on_their_grid: bool, images: Images, same_frame: bool
) -> bool:
    """False where it cannot tell. Raises where it shows another patient or exam."""
    if is_same_patient(record, images.header) is False:
        raise BrainSegError(
            f"These are not all of one patient (their IDs or names differ): the images, {name}."
        )
    if not (place := record.drawn_on):
        return False
    frames = [frame for frame in (place.frame, _frame_digest(images.header)) if frame]
    one_frame, two_frames = len(frames) > len(set(frames)), len(set(frames)) == 2
    unmoved = is_same_grid(Grid(place.size, record.lattice), images.grid)
    if one_frame and unmoved:
        return True
    if record.t1c_fingerprint == images.fingerprint:
        if not (unmoved or on_their_grid):
            raise drawn_elsewhere(name)
        return True
    if one_frame:
        return True
    if record.pose is None:
        if record.to_planning_image and (two_frames or not unmoved) and not same_frame:
            raise BrainSegError(f"{name} lies on the planning image, and not on these images.")
        if two_frames:
            raise drawn_elsewhere(name)
        return False
    if place.brain_samples:
        alike = _shows_same_brain(place.brain_samples, record.pose, images.image)
    else:
        alike = images.pose is not None and is_same_pose(images.pose, record.pose)
    if not alike and (two_frames or not same_frame):
        raise drawn_elsewhere(name)
    return True
