"""Segment a cohort. A bad case is reported, and the rest go on."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import brainseg
from brainseg.cohort.case import Case, Picks
from brainseg.cohort.find import find_cohort
from brainseg.errors import BrainSegError, explain
from brainseg.extras import Extras
from brainseg.networks.card import model_folder, read_card
from brainseg.pipeline import segment
from brainseg.read.scan import StrPath
from brainseg.site_settings import load_site
from brainseg.tasks import get_task
from brainseg.write.atomic import replacing
from brainseg.write.folder import claim_run_folder
from brainseg.write.names import UniqueNames, file_stem
from brainseg.write.tables import write_csv

_NO_PICKS, _NO_EXTRAS = Picks(), Extras()


@dataclass(frozen=True)
class Outcome:
    """`status` is `done`, `done before` or `failed`; `message` is the cause, or the findings."""

    case: str
    status: str
    message: str = ""
    folder: Path | None = None
    volumes_cm3: dict[str, float] = field(default_factory=dict)


def result_folders(cases: Sequence[Case], out: Path) -> dict[str, Path]:
    """By case name. Every shard works out the same folders."""
    names = UniqueNames(150)
    return {
        name: out / names.claim(file_stem(name)) for name in sorted(case.name for case in cases)
    }


def segment_cohort(
    task: str,
    data: StrPath,
    out: StrPath,
    *,
    model: StrPath | None = None,
    device: str = "auto",
    shard: tuple[int, int] = (1, 1),
    picks: Picks = _NO_PICKS,
    extras: Extras = _NO_EXTRAS,
    report: Callable[[Outcome], None] = lambda _: None,
) -> list[Outcome]:
    """Write each case's result into `out/CASE`, unless that is up to date already.

    With `shard=(2, 8)`, only the second of eight equal shares of the cases is taken.
    """
    from brainseg.networks.model import load_model
    from brainseg.predict.device import choose_device

    declared, out, (number, shards) = get_task(task), Path(out), shard
    if not 1 <= number <= shards:
        raise BrainSegError(f"There is no shard {number} of {shards}.")
    if extras.planning_image is not None:
        raise BrainSegError("A planning image is one patient's, and cannot serve a cohort.")
    extras.check(declared)
    folder = model_folder(declared, model)
    read_card(folder, declared)
    cohort = find_cohort(declared, data, picks, with_contours=False)
    choose_device(device)
    card = load_model(folder, declared).card
    settings = (
        task,
        card.weights_sha256,
        card.network,
        extras,
        load_site().styles,
        brainseg.__version__,
    )
    table = f"batch-{number}-of-{shards}.csv" if shards > 1 else "batch.csv"
    claim_run_folder(out, "batch", [table])

    def attempt(case: Case, result: Path) -> Outcome:
        note, stamp = out / ".brainseg-done" / result.name, case.stamp(*settings)
        done = (result / "result.json").exists() and note.exists() and note.read_text() == stamp
        try:
            if not done:
                inputs = case.inputs_for(declared, card.inputs)
                segment(task, inputs, result, model=folder, device=device, extras=extras)
                with replacing(note) as temporary:
                    temporary.write_text(stamp)
            summary = json.loads((result / "result.json").read_bytes())
            volumes = {key: about["volume_cm3"] for key, about in summary["structures"].items()}
        except Exception as error:  # whatever it is, the other cases must still be done
            stale = (
                " Its folder holds an earlier result." if (result / "result.json").exists() else ""
            )
            return Outcome(case.name, "failed", explain(error) + stale)
        findings = " ".join(finding["message"] for finding in summary["findings"])
        return Outcome(case.name, "done before" if done else "done", findings, result, volumes)

    outcomes = [
        Outcome(name, "failed", cause) for name, cause in cohort.problems[number - 1 :: shards]
    ]
    for outcome in outcomes:
        report(outcome)
    folders = result_folders(cohort.cases, out)
    try:
        for case in sorted(cohort.cases, key=lambda case: case.name)[number - 1 :: shards]:
            outcomes.append(attempt(case, folders[case.name]))
            report(outcomes[-1])
    finally:
        keys = dict.fromkeys(key for outcome in outcomes for key in outcome.volumes_cm3)
        write_csv(
            out / table,
            ["case", "status", *(f"{key}_cm3" for key in keys), "message"],
            ([o.case, o.status, *map(o.volumes_cm3.get, keys), o.message] for o in outcomes),
        )
    return outcomes
