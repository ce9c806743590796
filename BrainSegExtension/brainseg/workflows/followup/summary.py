"""What happened, in a few sentences: new lesions first."""

from collections.abc import Iterator, Sequence

from brainseg.core.structures import structure_for
from brainseg.workflows.followup.rano import RanoVisit
from brainseg.workflows.followup.table import MARK_PERCENT, Track

_MOST_LESIONS = 4


def leading_tracks(tracks: Sequence[Track], main_key: str | None) -> list[Track]:
    """The tumour's own lesions and any that the user added: the new, and then the largest."""
    own = [
        track
        for track in tracks
        if not track.is_total
        and (main_key in (None, track.key) or structure_for(track.key).role == "other")
    ]
    return sorted(
        own, key=lambda t: (not (t.appearance and t.measurements[-1].volume_cm3), -t.largest_cm3)
    )


def sentences_of(
    tracks: Sequence[Track], leading: Sequence[Track], rano: Sequence[RanoVisit]
) -> list[str]:
    sentences = [_sentence(track) for track in leading[:_MOST_LESIONS]]
    if more := len(leading[_MOST_LESIONS:]):
        sentences.append(f"The table has {more} more {'lesion' if more == 1 else 'lesions'}.")
    if not leading:
        sentences.append(f"No {'tumour' if tracks else 'lesion'} was found at any date.")
    if len(rano) > 1:
        sentences.append(_rano_sentence(rano))
    told = {track.key for track in leading}
    for key in dict.fromkeys(track.key for track in tracks if track.key not in told):
        sentences += _in_all([t for t in tracks if t.key == key and not t.is_total])
    return sentences


def _sentence(track: Track) -> str:
    first, last = track.judged[0], track.judged[-1]
    unjudged = " It was not judged at the last exam." * (last is not track.measurements[-1])
    now = (
        f"{last.volume_cm3:.2f} cm³ on {last.date}"
        if last.volume_cm3
        else f"not found on {last.date}"
    )
    if new := track.appearance:
        later = "" if new is last else f", and {now}"
        then = f"{new.volume_cm3:.2f} cm³ on {new.date}"
        return f"{new.mark.capitalize()}: {track.title}. It was {then}{later}.{unjudged}"
    if first is last:
        return f"{track.title}: {now}, with no other exam to compare it with."
    text = f"{track.title}: {first.volume_cm3:.2f} cm³ on {first.date}, and {now}"
    if last.volume_cm3 and (percent := last.change_from_first_percent) is not None:
        text += f" ({percent:+z.0f}%, {last.mark or f'within {MARK_PERCENT:g}%'})"
    if first.extrameatal_diameter_mm is not None and last.extrameatal_diameter_mm is not None:
        text += (
            f". Its extrameatal diameter went from {first.extrameatal_diameter_mm:.1f} to "
            f"{last.extrameatal_diameter_mm:.1f} mm"
        )
        text += f" ({last.extrameatal_mark.removeprefix('extrameatal diameter ')})" * bool(
            last.extrameatal_mark
        )
    return f"{text}.{unjudged}"


def _rano_sentence(rano: Sequence[RanoVisit]) -> str:
    if met := rano[-1].thresholds_met:
        sums = ", then ".join(f"{visit.sum_of_products_mm2:.0f}" for visit in rano)
        of_sum = f" That sum, of the products of each lesion's two diameters, was {sums} mm²."
        of_sum *= any(each.startswith("the sum") for each in met)
        return f"RANO's imaging thresholds met on {rano[-1].date}: {'; '.join(met)}.{of_sum}"
    if not any(visit.measurable_lesions for visit in rano):
        return "No lesion is large enough to be measurable by RANO at any date."
    return f"None of RANO's imaging thresholds is met on {rano[-1].date}."


def _in_all(tracks: Sequence[Track]) -> Iterator[str]:
    totals: dict[object, float] = {}
    for each in (each for track in tracks for each in track.judged):
        totals[each.date] = totals.get(each.date, 0) + (each.volume_cm3 or 0)
    if len(volumes := [totals[day] for day in sorted(totals, key=str)]) > 1:
        title = structure_for(tracks[0].key).title
        yield f"{title}, in all: from {volumes[0]:.1f} to {volumes[-1]:.1f} cm³."
