"""Bring an exam's sequences onto its reference, or stop and name the one that will not go."""

import logging
from collections.abc import Callable, Container

import numpy as np
import SimpleITK as sitk

from brainseg.anatomy.regions import Anatomy
from brainseg.anatomy.rigid import Fit, Fixed, Registration
from brainseg.core.errors import CannotJudgeError
from brainseg.core.findings import Finding
from brainseg.core.geometry import Matrix
from brainseg.core.grids import moved
from brainseg.core.sequences import title_of
from brainseg.core.threads import for_each

_log = logging.getLogger(__name__)
# A correction smaller than this is within the method's own error.
ALREADY_ALIGNED_MM = 0.7
_CONFIRMS_HEADER_MM = 1.5
GOOD_SHARPNESS = 0.35
# The sharpness below which a fit is refused, and below which it is called weak.
_IF_CONFIRMED, _IF_MOVED = (0.04, 0.17), (0.22, 0.26)
LEAST_OVERLAP, _GOOD_OVERLAP = 0.25, 0.8


def align_sequences(
    images: dict[str, sitk.Image],
    head: Anatomy,
    head_in: Callable[[str], Anatomy],
    leaders: dict[str, str],
    reference: str,
    spare: Container[str] = (),
) -> tuple[dict[str, sitk.Image], dict[str, Anatomy], list[Finding]]:
    """The images and their heads in the reference's frame. Only their geometry changes.

    Each image moves with its leader. A `spare` one that will not go is left out, with a finding.
    `head_in` finds the head in an image whose header does not lead to a clear match.
    """
    fixed = Fixed(images[reference], head.intracranial)

    def motion_of(name: str) -> tuple[Matrix | None, list[Finding]]:
        registration = Registration(fixed, images[name])
        try:
            fit = registration.refine(np.eye(4))
            sharpness = registration.sharpness(fit)
            if sharpness < GOOD_SHARPNESS or fit.overlap < _GOOD_OVERLAP:
                by_anatomy = head_in(name).pose @ np.linalg.inv(head.pose)
                fit, sharpness = best_fit(registration, by_anatomy)
            return _judged(registration, fit, sharpness, name)
        except CannotJudgeError:
            if name not in spare:
                raise
            message = f"The {title_of(name)} could not be aligned, and was not used."
            return None, [Finding("sequence_left_out", message)]

    outcomes = for_each((name for name in images if leaders[name] == name != reference), motion_of)
    motions = {name: motion for name, (motion, _) in outcomes.items() if motion is not None}
    findings = [finding for _, noted in outcomes.values() for finding in noted]
    aligned = {
        name: image if name == reference else moved(image, motions[leaders[name]])
        for name, image in images.items()
        if leaders[name] in (reference, *motions)
    }
    heads = {reference: head} | for_each(motions, lambda name: head.as_shown_by(aligned[name]))
    return aligned, heads, findings


def best_fit(registration: Registration, by_anatomy: Matrix) -> tuple[Fit, float]:
    """With its sharpness. Starts where the headers or the anatomy put it; if need be, at both."""
    starts = sorted(
        map(registration.measure, (np.eye(4), by_anatomy)),
        key=lambda fit: -fit.information * fit.overlap,
    )
    fit = registration.refine(starts[0].to_moving)
    sharpness = registration.sharpness(fit)
    if sharpness < GOOD_SHARPNESS:
        second = registration.refine(starts[1].to_moving)
        if second.information * second.overlap > fit.information * fit.overlap:
            return second, registration.sharpness(second)
    return fit, sharpness


def _judged(
    registration: Registration, fit: Fit, sharpness: float, name: str
) -> tuple[Matrix, list[Finding]]:
    title = title_of(name)
    correction_mm = registration.distance_mm(fit.to_moving, np.eye(4))
    _log.info("%s: moved %.1f mm, sharpness %.2f", title, correction_mm, sharpness)
    # An optimum that falls just where the headers put the image is no accident.
    refused_below, weak_below = _IF_CONFIRMED if correction_mm < _CONFIRMS_HEADER_MM else _IF_MOVED
    if sharpness < refused_below or fit.overlap < LEAST_OVERLAP:
        raise CannotJudgeError(
            f"The {title} cannot be aligned with the reference image. It may show another patient "
            "or too little of the brain. Check it, or leave it out."
        )
    findings = []
    if sharpness < weak_below:
        findings.append(
            Finding(
                "weak_registration",
                f"The {title} aligned only weakly. Check it against the contours.",
            )
        )
    if fit.overlap < _GOOD_OVERLAP:
        findings.append(
            Finding(
                "partial_sequence",
                f"The {title} covers only {fit.overlap:.0%} of the brain in view.",
            )
        )
    return (np.eye(4) if correction_mm < ALREADY_ALIGNED_MM else fit.to_moving), findings
