"""Segment a cohort. A bad case is reported, and the rest go on."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from dataclasses import dataclass, field
from pathlib import Path

from brainseg.core.errors import BrainSegError, explain
from brainseg.core.extras import Extras
from brainseg.core.names import UniqueNames, file_stem
from brainseg.core.settings import load_site
from brainseg.core.sources import StrPath
from brainseg.core.version import VERSION
from brainseg.io.archives import opening_archives
from brainseg.io.atomic import replacing
from brainseg.io.output_folder import claim_run_folder
from brainseg.io.result_folder import is_result_folder, read_record
from brainseg.io.scratch import stopping_cleanly
from brainseg.io.tables import write_csv
from brainseg.tasks.model_choice import card_for, model_folder, model_for
from brainseg.tasks.registry import get_task
from brainseg.workflows.cases.case import Case, Picks
from brainseg.workflows.cases.find import case_inputs, find_cohort
from brainseg.workflows.pipeline import Request
from brainseg.workflows.segmenting import segment_request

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


@opening_archives()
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

    A case that fails is reported in its outcome, and the others go on.

    Args:
        task: "vs", "cavity" or "gbm-dti".
        data: A folder of cases, DICOM exports, a BraTS or nnU-Net folder, or a CSV manifest.
        out: The folder for the results and their table.
        model: A model or nnU-Net results folder, to use instead of the bundled model.
        device: "auto", "cpu", "cuda" or "mps".
        shard: With (2, 8), only the second of eight equal shares of the cases is taken.
        picks: How to find the series, and whether the patients were operated on.
        extras: Targets, organs and further files.
        report: Is told each outcome as it comes.

    Raises:
        BrainSegError: If the cohort, the model or the output folder cannot be used.

    Example:
        >>> outcomes = brainseg.segment_cohort("vs", "cohort/", "results/")
    """
    from brainseg.networks.device import choose_device

    declared, out, (number, shards) = get_task(task), Path(out), shard
    if not 1 <= number <= shards:
        raise BrainSegError(f"There is no shard {number} of {shards}.")
    if extras.planning_image is not None:
        raise BrainSegError("A planning image is one patient's, and cannot serve a cohort.")
    declared.checked_extras(extras)
    folder = model_folder(declared, model)
    card_for(declared, folder)
    cohort = find_cohort(declared, data, picks, with_contours=False)
    is_on_cpu = choose_device(device).type == "cpu"
    card = model_for(declared, folder).card
    settings = (
        task,
        card.weights_sha256,
        card.network,
        extras,
        picks.series,
        load_site().styles,
        load_site().prv_margins_mm,
        load_site().series,
        load_site().thresholds,
        VERSION,
    )
    table = f"batch-{number}-of-{shards}.csv" if shards > 1 else "batch.csv"
    claim_run_folder(out, "batch", [table])

    def attempt(case: Case, result: Path) -> Outcome:
        note, stamp = out / ".brainseg-done" / result.name, case.stamp(*settings)
        done = is_result_folder(result) and note.exists() and note.read_text() == stamp
        try:
            if not done:
                inputs = case_inputs(declared, case, card.inputs, picks, device, extras)
                request = Request(
                    task=declared,
                    inputs=inputs,
                    out=result,
                    device=device,
                    extras=extras,
                    same_case=True,
                )
                segment_request(request, folder, case.operated)
                with replacing(note) as temporary:
                    temporary.write_text(stamp)
            record = read_record(result)
            volumes = {key: each.volume_cm3 for key, each in record.structures.items()}
        except Exception as error:  # whatever it is, the other cases must still be done
            stale = " Its folder holds an earlier result." if is_result_folder(result) else ""
            return Outcome(case.name, "failed", explain(error) + stale)
        findings = " ".join(dict.fromkeys(finding.message for finding in record.findings))
        return Outcome(case.name, "done before" if done else "done", findings, result, volumes)

    outcomes = [
        Outcome(name, "failed", cause) for name, cause in cohort.problems[number - 1 :: shards]
    ]
    for outcome in outcomes:
        report(outcome)
    folders = result_folders(cohort.cases, out)
    try:
        cases = sorted(cohort.cases, key=lambda case: case.name)[number - 1 :: shards]
        with _side_by_side(2 if is_on_cpu and card.kind == "unet" else 1) as pool:
            jobs = [pool.submit(copy_context().run, attempt, c, folders[c.name]) for c in cases]
            for job in jobs:
                outcomes.append(job.result())
                report(outcomes[-1])
    finally:
        keys = dict.fromkeys(key for outcome in outcomes for key in outcome.volumes_cm3)
        write_csv(
            out / table,
            ["case", "status", *(f"{key}_cm3" for key in keys), "message"],
            ([o.case, o.status, *map(o.volumes_cm3.get, keys), o.message] for o in outcomes),
        )
    return outcomes


@contextmanager
def _side_by_side(count: int) -> Iterator[ThreadPoolExecutor]:
    """One case is read or written while the other is in a network. A stop lets both finish."""
    pool = ThreadPoolExecutor(count)
    with warnings.catch_warnings(), stopping_cleanly():
        # The threads restore each other's filters, and pydicom's warnings may quote a name.
        warnings.filterwarnings("ignore", module="pydicom")
        try:
            yield pool
        finally:
            pool.shutdown(cancel_futures=True)
