"""A draft as the rows of the panel's table: structures, their lesions, measures and findings."""

from dataclasses import dataclass, replace

from brainseg.core.findings import Finding, Point
from brainseg.core.lesion_text import LINE_TITLES, measures_in_words
from brainseg.core.proximity import proximity_lines
from brainseg.core.record import Lesion, ResultRecord
from brainseg.tasks.task import Task
from BrainSegSlicer import drafts, outlines, records, segments
from BrainSegSlicer.volumes import Node
from BrainSegSlicer.voxels import Voxels

_REMEMBERED = 32
_lesions_by_checksum: dict[tuple[str, str], list[Lesion]] = {}


@dataclass(frozen=True)
class Row:
    """`place` is in the draft's own coordinates."""

    title: str
    text: str
    place: Point | None = None
    key: str | None = None
    lesion: Lesion | None = None
    finding: Finding | None = None
    line: tuple[Point, Point] | None = None


def rows_of_draft(node: Node, task: Task) -> list[Row]:
    record, rows = records.record_of(node), []
    structures = outlines.structures_by_segment(node, task)
    for segment_id, structure in structures.items():
        key, voxels = structure.key, segments.own_voxels(node, segment_id)
        is_lesion, is_edited = (
            structure.role in ("lesion", "other"),
            structure.algorithm != "AUTOMATIC",
        )
        lesions = _lesions(node, task, record, key, voxels) if is_lesion else []
        volume = segments.volume_cm3(node, segment_id)
        note = "edited" if is_edited else " and ".join(sorted({each.side for each in lesions}))
        text = (
            ", ".join(filter(None, [f"{volume:.2f} cm³", note]))
            if volume or is_edited
            else "None found"
        )
        rows.append(Row(structure.title, text, lesions[0].centre_lps_mm if lesions else None))
        for lesion in lesions:
            sure = f", {lesion.confidence:.0%} sure" if lesion.confidence else ""
            text = f"{lesion.volume_cm3:.2f} cm³{sure}"
            rows.append(
                Row(f"    {lesion.place or lesion.side}", text, lesion.centre_lps_mm, key, lesion)
            )
            lines = {LINE_TITLES[name]: ends for name, ends in (lesion.lines or {}).items()}
            for title, text in measures_in_words(lesion).items():
                line = lines.get(title)
                rows.append(Row(f"        {title}", text, line[0] if line else None, line=line))
    rows += [
        Row(task.measure_titles[name], f"{cm3:.2f} cm³, as drafted")
        for name, cm3 in record.measures.items()
    ]
    rows += _proximity_rows(node, record, task)
    edited = {s.key: each for each, s in structures.items() if s.algorithm != "AUTOMATIC"}
    for finding in {finding.message: finding for finding in record.findings}.values():
        if not (
            finding.structure in edited and _is_settled(finding, node, edited[finding.structure])
        ):
            title = "Candidate" if finding.is_candidate else "Review"
            rows.append(Row(title, finding.message, finding.place_lps_mm, finding=finding))
    return rows


def _proximity_rows(node: Node, record: ResultRecord, task: Task) -> list[Row]:
    """No figure stays on show once its target or its organ has changed."""
    if not record.proximities:
        return []
    now = outlines.state_of(node, task)
    changed = {key for key, each in record.structures.items() if each.checksum != now.get(key)}
    if any(changed & {each.target, each.organ} for each in record.proximities):
        return [Row("Organs near", "Click Make targets to measure them again.")]
    lines = proximity_lines(record.proximities)
    return [Row(f"Organs near the {target}", text) for target, text in lines.items()]


def _lesions(
    node: Node, task: Task, record: ResultRecord, key: str, voxels: Voxels
) -> list[Lesion]:
    """As recorded, or else measured again. One that an edit left alone keeps its confidence."""
    checksum, recorded = voxels.checksum(record.lattice), record.structures.get(key)
    if recorded and recorded.checksum == checksum and recorded.drawn_by != "person":
        return recorded.lesions
    if (name := (drafts.exam_id_of(node), checksum)) not in _lesions_by_checksum:
        from brainseg.anatomy.lesions import lesions_of
        from BrainSegSlicer.voxel_images import image_from

        if len(_lesions_by_checksum) > _REMEMBERED:
            _lesions_by_checksum.clear()
        mask, pose = image_from(voxels), record.pose
        lesions = [] if pose is None else lesions_of(mask, pose)
        _lesions_by_checksum[name] = task.with_measures(
            key, lesions, mask, record.surroundings or {}
        )
    alike = {(each.volume_cm3, each.side): each for each in recorded.lesions} if recorded else {}
    return [
        replace(each, confidence=alike.get((each.volume_cm3, each.side), each).confidence)
        for each in _lesions_by_checksum[name]
    ]


def _is_settled(finding: Finding, node: Node, segment_id: str) -> bool:
    from brainseg.anatomy.lesions import is_settled
    from BrainSegSlicer.voxel_images import image_from

    mask = image_from(segments.own_voxels(node, segment_id))
    return is_settled(finding, {finding.structure or "": mask})
