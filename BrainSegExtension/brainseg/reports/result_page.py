"""A result as one page, with its contours over the images."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from brainseg.core import geometry
from brainseg.core.extras import PLANNING
from brainseg.core.geometry import Matrix
from brainseg.core.grids import moved
from brainseg.core.lesion_text import LINE_TITLES, measures_in_words
from brainseg.core.record import NOTICE, Lesion
from brainseg.core.sequences import PERCENT_WINDOW, title_of
from brainseg.core.structures import Structure
from brainseg.reports.html import Markup, bullets, swatch, table, tag, write_page
from brainseg.reports.pictures import Outline, axial_plane, three_planes, width_for
from brainseg.tasks.result import Placed, Result

if TYPE_CHECKING:
    from pydicom import Dataset


_MOST_LESIONS = 8
_HEAD_MM, _SKULL_BASE_MM = 230, 130
_SMALL_ORGAN_VIEWS = {
    "optic_nerve_l": "Left optic nerve", "chiasm": "Optic chiasm", "cochlea_l": "Left cochlea",
    "cochlea_r": "Right cochlea",
}  # fmt: skip


def write_report(result: Result, path: Path, name_patient: bool = False) -> None:
    rows: list[tuple[str, ...]] = [
        (swatch(s.colour, s.title), s.roi_name, _described(result, s)) for s in result.structures
    ]
    rows += [
        (result.task.measure_titles[name], "", f"{cm3:.2f} cm³")
        for name, cm3 in result.measures.items()
    ]
    parts = [tag("p", NOTICE), table(rows, ("Structure", "ROI name", "Volume"))]
    if name_patient and result.reference.series:
        parts.insert(0, patient_line(result.reference.series.header))
    scans = result.scans | ({PLANNING: result.planning.scan} if result.planning else {})
    if dates := [
        f"{title_of(n)} {s.series.date}" for n, s in scans.items() if s.series and s.series.date
    ]:
        parts.append(tag("p", f"Taken on: {', '.join(dates)}."))
    if result.findings:
        parts += [
            tag("h2", "For review"),
            bullets(dict.fromkeys(f.message for f in result.findings)),
        ]
    parts += [
        *_proximity_table(result),
        *_lesion_pictures(result),
        *_evidence_pictures(result),
        *_plan_pictures(result),
        tag("h2", "Models"),
    ]
    for card in result.models:
        about = bullets(card.describe().splitlines())
        parts += [tag("b", card.name), tag("small", " ", card.weights_sha256[:12], about)]
    if result.drafted_by:
        names = ", ".join(f"{m.name} ({m.weights_sha256[:12]})" for m in result.drafted_by)
        parts.append(tag("p", f"The structures were first drafted by: {names}."))
    write_page(path, result.task.title, parts)


def patient_line(header: Dataset) -> Markup:
    name = str(header.get("PatientName") or "").replace("^", " ").strip()
    return tag("p", tag("b", name or "No name"), f", ID {header.get('PatientID') or 'none'}")


def _described(result: Result, structure: Structure) -> str:
    edited = structure.algorithm != "AUTOMATIC"
    return result.describe(structure.key) + (", as given or edited" if edited else "")


def _proximity_table(result: Result) -> Iterator[Markup]:
    if not (texts := {(each.organ, each.target): each.text for each in result.proximities}):
        return
    organs, targets = (dict.fromkeys(keys) for keys in zip(*texts, strict=True))
    titles = {structure.key: structure.title for structure in result.structures}
    rows = [[titles[organ], *(texts[organ, target] for target in targets)] for organ in organs]
    yield tag("h2", "How the targets lie to the organs")
    yield table(rows, ["Organ", *(titles[target] for target in targets)])


def _lesion_pictures(result: Result) -> Iterator[Markup]:
    drawn = [s for s in result.structures if s.role in ("lesion", "other")]
    outlines = [
        Outline(result.masks[s.key], s.colour, result.probabilities.get(s.key)) for s in drawn[::-1]
    ]
    lesions = _lesions_to_show(result, drawn)
    if lesions:
        yield tag("h2", "Contours")
    if lesions and result.probabilities:
        yield tag("p", "Shading marks where the model is unsure: a probability of 25% to 75%.")
    for number, (structure, lesion) in enumerate(lesions[:_MOST_LESIONS]):
        part = ": one part" if len(result.lesions[structure.key]) > 1 else ""
        yield tag("h3", f"{structure.title}{part}, {lesion.place}, {lesion.volume_cm3:.2f} cm³")
        if words := measures_in_words(lesion):
            yield table(words.items())
        rows = {
            title_of(name): [result.aligned[name]]
            for name in (*result.task.references, "flair", "p", "q")
            if name in result.aligned
            and (number < 2 or name in (result.reference_name, structure.key))
        }
        yield three_planes(rows, outlines, lesion.centre_lps_mm, width_for(lesion.volume_cm3))
        yield from _measured_lines(result, lesion, outlines)
    if more := len(lesions[_MOST_LESIONS:]):
        yield tag("p", f"{more} further parts are not pictured. result.json lists them all.")


def _measured_lines(result: Result, lesion: Lesion, outlines: list[Outline]) -> Iterator[Markup]:
    """Each length in the axial plane through its own middle."""
    figures = [
        axial_plane(
            result.reference.image,
            outlines,
            (*lesion.centre_lps_mm[:2], (start[2] + end[2]) / 2),
            width_for(lesion.volume_cm3),
            LINE_TITLES[name],
            [(f"{getattr(lesion, name):.1f} mm", start, end)],
        )
        for name, (start, end) in (lesion.lines or {}).items()
    ]
    if figures:
        yield tag("div", *figures, *[tag("figure")] * (3 - len(figures)), style_class="views")


def _evidence_pictures(result: Result) -> Iterator[Markup]:
    if not (result.evidence and (lesions := result.lesions.get("core") or result.lesions["flair"])):
        return
    yield tag("h2", "p and q against the other side")
    yield tag(
        "p",
        "Mid-grey is as the other side, and white is twice that. Black was not judged.",
    )
    for structure in (s for s in result.structures if s.by_rule):
        name, outlines = (
            f"{structure.key}_percent",
            [Outline(result.masks[structure.key], structure.colour)],
        )
        rows = {title_of(name): [result.evidence[name]]}
        yield three_planes(rows, outlines, lesions[0].centre_lps_mm, 170, window=PERCENT_WINDOW)


def _lesions_to_show(result: Result, drawn: list[Structure]) -> list[tuple[Structure, Lesion]]:
    """In the task's order, leaving out any that an earlier picture already cuts through."""
    shown: list[tuple[Structure, Lesion]] = []
    for structure in drawn:
        for lesion in result.lesions[structure.key]:
            if not any(
                other.side == lesion.side
                and np.linalg.norm(np.subtract(lesion.centre_lps_mm, other.centre_lps_mm)) < 20
                for _, other in shown
            ):
                shown.append((structure, lesion))
    return shown


def _plan_pictures(result: Result) -> Iterator[Markup]:
    lesions = [lesion for found in result.lesions.values() for lesion in found]
    head = geometry.apply(result.anatomy.atlas_to_patient, (0, -10, 30))
    centre = np.array(lesions[0].centre_lps_mm) if result.found else head
    for_plan = [s for s in result.structures[::-1] if s.role in ("target", "organ")]
    outlines = [Outline(result.masks[s.key], s.colour) for s in for_plan]
    if for_plan:
        yield tag("h2", "Targets and organs at risk")
        yield three_planes(
            {title_of(result.reference_name): [result.reference.image]},
            outlines,
            centre.tolist(),
            _HEAD_MM,
        )
    for key, title in _SMALL_ORGAN_VIEWS.items():
        if found := result.lesions.get(key):
            rows = {title: [result.reference.image]}
            yield three_planes(rows, outlines, found[0].centre_lps_mm, _SKULL_BASE_MM)
    if result.planning:
        yield from _alignment_pictures(result, result.planning, centre, head)


def _alignment_pictures(
    result: Result, planning: Placed, lesion: Matrix, head: Matrix
) -> Iterator[Markup]:
    image, motion = planning.scan.image, planning.from_reference
    both = [image, moved(result.reference.image, np.linalg.inv(motion))]
    outlines = [Outline(planning.masks[s.key], s.colour) for s in result.structures[::-1]]
    yield tag("h2", "On the planning image")
    yield tag("p", "The squares alternate between it and the MR. Edges should run on across them.")
    yield three_planes({"Alignment": both}, [], geometry.apply(motion, head).tolist(), _HEAD_MM)
    yield three_planes(
        {"Contours": [image]}, outlines, geometry.apply(motion, lesion).tolist(), 180
    )
