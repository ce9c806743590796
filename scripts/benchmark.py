"""Time BrainSeg through each interface, beside its peers, on two cores (Linux).

A command's figure is a whole process, from start-up to the last file. Keep the machine idle.
"""

import argparse
import json
import os
import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarking.processes import Timed, command, python_call, run
from benchmarking.release import compare_releases
from real_data import DTI_CASE, NO_SCHWANNOMA_EXAM, SCHWANNOMA_EXAM, sequences_in, unpacked

PEERS = {"vs": ("wang", "nnunet"), "cavity": ("ermis", "nnunet"), "gbm-dti": ("nnunet",)}
MODULES = {"vs": "VestibularSchwannoma", "cavity": "ResectionCavity", "gbm-dti": "GbmDti"}
SCHWANNOMA_MASK = "schwannoma/test/VS-SEG-001-tumour.nii.gz"
GLIOMA, OPERATED = "glioma/test/Brats18_CBICA_ASV_1", "postop/test/PGBM-003"

Inputs = dict[str, Path]


def pairs(inputs: Inputs) -> list[str]:
    return [f"{sequence}={path}" for sequence, path in inputs.items()]


def respaced(
    inputs: Inputs, names: tuple[str, ...], spacing: tuple[float, ...], out: Path
) -> Inputs:
    run("-m", "benchmarking.exams", out, *spacing, *pairs({name: inputs[name] for name in names}))
    return inputs | {name: out / name for name in names}


def exams_of(task: str, data: Path, scratch: Path) -> dict[str, Inputs]:
    """The peers get the first. Where no real exam has a spacing, one is resampled to it."""
    thick, fine = scratch / "thick", scratch / "fine"
    if task == "vs":
        exam = {"t1c": unpacked(data, SCHWANNOMA_EXAM, scratch)}
        return {
            "0.4 mm": exam,
            "1 mm": {"t1c": unpacked(data, NO_SCHWANNOMA_EXAM, scratch)},
            "3 mm slices": respaced(exam, ("t1c",), (0.8, 0.8, 3), thick),
        }
    exam = sequences_in(data / GLIOMA) if task == "cavity" else sequences_in(data / DTI_CASE, task)
    exams = {"1 mm": exam, "0.4 mm": respaced(exam, ("t1c",), (0.4, 0.4, 1), fine)}
    if task == "cavity":
        return exams | {"6.5 mm slices": sequences_in(data / OPERATED)}
    return exams | {"5 mm slices": respaced(exam, ("t1c", "flair"), (0.9, 0.9, 5), thick)}


def time_segment(task: str, name: str, inputs: Inputs, *more: object, repeats: int = 3) -> Timed:
    with tempfile.TemporaryDirectory() as out:
        options = ("--input", *pairs(inputs), "--device", "cpu", "--out", out, *more)
        timed = command("segment", task, *options, repeats=repeats)
        steps = json.loads(Path(out, "result.json").read_text())["seconds"]
    print(f"{task}, {name}: command {timed}; {steps}")
    return timed


def time_in_slicer(task: str, inputs: Inputs, *buttons: str) -> str:
    timed = json.loads(
        run("-m", "standins.session", MODULES[task], *pairs(inputs), *buttons).output
    )
    stall = timed.pop("stall")
    clicks = "; ".join(f"{name} {a:.2f} s cold, {b:.2f} s warm" for name, (a, b) in timed.items())
    return f"Slicer {clicks}; longest stall {stall:.2f} s"


def time_task(task: str, data: Path, scratch: Path, with_peers: bool) -> None:
    exams, ours = exams_of(task, data, scratch), []
    for name, inputs in exams.items():
        ours.append(time_segment(task, name, inputs).seconds)
        call = f"brainseg.segment({task!r}, { {k: str(v) for k, v in inputs.items()}!r})"
        print(f"    {python_call(call)}; {time_in_slicer(task, inputs)}")
    images = [path for name, path in next(iter(exams.values())).items() if name not in ("p", "q")]
    for peer in PEERS[task] if with_peers else ():
        if peer == "nnunet":
            planned = run("-m", "benchmarking.baselines", "nnunet_plan", scratch, *images)
            print(f"    nnU-Net's planner chose {planned.output.splitlines()[-1]}")
        timed = run("-m", "benchmarking.baselines", peer, scratch, *images)
        print(f"{task}, {peer}: {timed}; BrainSeg is {timed.seconds / ours[0]:.1f}x as fast")


def time_clicks(data: Path, scratch: Path, _: bool) -> None:
    for task in PEERS:
        for name, inputs in exams_of(task, data, scratch / task).items():
            if (task, name) != ("vs", "1 mm"):  # that patient has no tumour to click on
                timed = run("-m", "benchmarking.clicks", MODULES[task], *pairs(inputs))
                print(f"a click in Slicer, {task}, {name}, {timed.output}", end="")


def time_diffusion(data: Path, scratch: Path, _: bool) -> None:
    moving, canon = scratch / "dwi.nii", unpacked(data, "diffusion/canon-oblique", scratch)
    run("-m", "benchmarking.diffusion", "make", data / DTI_CASE, moving, 66)
    for series in (canon, moving):
        print(run("-m", "benchmarking.diffusion", "fit", series).output, end="")
    timed = command("dti", "--dwi", canon, "--out", scratch / "maps", repeats=1)
    print(f"dti, Canon DICOM: command {timed}; {python_call(f'brainseg.dti({str(canon)!r})')}")
    inputs = sequences_in(data / DTI_CASE) | {"dwi": moving}
    time_segment("gbm-dti", "66 raw volumes of 63 slices", inputs, repeats=1)


def time_export(data: Path, scratch: Path, _: bool) -> None:
    for name, inputs in exams_of("vs", data, scratch).items():
        exam, mask, out = (
            inputs["t1c"],
            scratch / "result/masks/brain.nii.gz",
            scratch / f"{name}.dcm",
        )
        shutil.rmtree(scratch / "result", ignore_errors=True)
        command("segment", "vs", "--t1c", exam, "--organs", "--out", scratch / "result", repeats=1)
        for what, file in (("tumour", mask.with_name("schwannoma.nii.gz")), ("brain", mask)):
            if what == "tumour" and name == "1 mm" or not file.exists():
                continue  # that patient has none
            ours = command("export-rtstruct", "--images", exam, "--mask", f"A={file}", "--out", out)
            theirs = run("-m", "benchmarking.rt_utils_export", exam, file, scratch / "theirs.dcm")
            call = f"brainseg.export_rtstruct({str(exam)!r}, {{'A': {str(file)!r}}}, {str(out)!r})"
            print(f"export, {name}, {what}: command {ours}; {python_call(call)}; rt-utils {theirs}")
        if name != "1 mm":
            print(f"    {time_in_slicer('vs', inputs, 'export')}")


def time_planning(data: Path, scratch: Path, _: bool) -> None:
    exams = exams_of("cavity", data, scratch)
    for name, inputs in exams.items():
        time_segment(
            "cavity", f"{name}, with targets", inputs, "--targets", "estro-eano", repeats=1
        )
    time_segment(
        "cavity", "1 mm, RTOG and organs", exams["1 mm"], "--targets", "rtog", "--organs", repeats=1
    )
    head = {"t1c": unpacked(data, NO_SCHWANNOMA_EXAM, scratch)}
    for more in ((), ("--targets", "estro-eano", "--organs")):
        time_segment("cavity", f"a whole head at 1 mm {more}", head, *more, repeats=1)
    print(f"    {time_in_slicer('cavity', exams['1 mm'], 'targets')}")
    exams = exams_of("vs", data, scratch / "vs")
    fine, thick = exams["0.4 mm"], exams["3 mm slices"]["t1c"]
    other = respaced(fine, ("t1c",), (1, 1, 1), scratch / "other")["t1c"]
    time_segment("vs", "onto a planning MR", {"t1c": thick}, "--planning-image", other, repeats=1)
    time_segment("vs", "0.4 mm, SEG and reformat", fine, "--seg", "--axial-reformat", repeats=1)
    visits = (f"2020-01-01={thick}", f"2021-01-01={other}")
    print(
        "followup, two exams: "
        f"{command('followup', 'vs', *visits, '--out', scratch / 'course', repeats=1)}"
    )


def time_cohorts(data: Path, scratch: Path, _: bool) -> None:
    cohort = data / "glioma/test"
    for name in ("batch", "evaluate"):
        timed = command(name, "gbm-dti", "--data", cohort, "--out", scratch / name, repeats=1)
        print(f"{name}, six gliomas at 1 mm: command {timed}")
    call = f"brainseg.segment_cohort('gbm-dti', {str(cohort)!r}, {str(scratch)!r} + f'/{{_}}')"
    print(f"    batch: {python_call(call)}")


def time_training(data: Path, scratch: Path, _: bool) -> None:
    """Nothing that is learned here is kept."""
    case = scratch / "vs/case"
    (case / "masks").mkdir(parents=True)
    (case / "t1c").symlink_to(unpacked(data, SCHWANNOMA_EXAM, scratch))
    (case / "masks/schwannoma.nii.gz").symlink_to((data / SCHWANNOMA_MASK).resolve())
    gliomas = sorted((data / "glioma/train").iterdir())
    for name, cases in (("two", gliomas[:2]), ("many", gliomas)):
        (scratch / name).mkdir()
        for each in cases:
            (scratch / name / each.name).symlink_to(each.resolve())
    for task, recipe, cohort in (
        ("vs", "fine-tune", "vs"),
        ("cavity", "fine-tune", "two"),
        ("vs", "wang2023", "vs"),
        ("cavity", "ermis2020", "two"),
        ("gbm-dti", "rahmat2020", "two"),
    ):
        timed = run(
            "-m",
            "benchmarking.training",
            task,
            recipe,
            scratch / cohort,
            scratch / task / recipe / ".run",
        )
        print(f"train {task}, {recipe}: {timed.output}; {timed.gigabytes:.2f} GB")
    for cohort in ("two", "many"):
        options = (
            "--data",
            scratch / cohort,
            "--out",
            scratch / f"run-{cohort}",
            "--no-evaluation",
        )
        timed = command("train", "gbm-dti", *options, "--steps", 50, repeats=1)
        print(
            f"train gbm-dti, 50 steps on {len(list((scratch / cohort).iterdir()))} cases: {timed}"
        )


def time_large_inputs(data: Path, scratch: Path, _: bool) -> None:
    run("-m", "benchmarking.large_inputs", unpacked(data, SCHWANNOMA_EXAM, scratch), scratch)
    for folder in sorted([*scratch.glob("cube-*"), *scratch.glob("crowd-*")]):
        time_segment("vs", folder.name, {"t1c": folder}, repeats=1)


def time_beside_release(data: Path, scratch: Path, _: bool) -> None:
    exams = {task: next(iter(exams_of(task, data, scratch / task).values())) for task in PEERS}
    compare_releases(exams, data, scratch)


def time_node(data: Path, scratch: Path, _: bool) -> None:
    print(
        run("-m", "benchmarking.node", unpacked(data, SCHWANNOMA_EXAM, scratch), scratch).output,
        end="",
    )


def time_gpu(data: Path, scratch: Path, _: bool) -> None:
    for task, inputs in (
        ("vs", {"t1c": unpacked(data, SCHWANNOMA_EXAM, scratch)}),
        ("cavity", sequences_in(data / OPERATED)),
        ("gbm-dti", sequences_in(data / DTI_CASE, "gbm-dti")),
    ):
        print(run("-m", "benchmarking.gpu", task, *pairs(inputs)).output, end="")


PARTS: dict[str, Callable[[Path, Path, bool], None]] = {
    **{task: partial(time_task, task) for task in PEERS},
    "release": time_beside_release,
    "node": time_node,
    "clicks": time_clicks,
    "diffusion": time_diffusion,
    "export": time_export,
    "planning": time_planning,
    "cohorts": time_cohorts,
    "training": time_training,
    "large": time_large_inputs,
    "gpu": time_gpu,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--no-baselines", action="store_true", help="the networks take minutes")
    options = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    print(f"brainseg --help: {command('--help')}")
    for part in options.only:
        with tempfile.TemporaryDirectory() as scratch:
            PARTS[part](options.data, Path(scratch), not options.no_baselines)


if __name__ == "__main__":
    main()
