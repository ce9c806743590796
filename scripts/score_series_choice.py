"""How often the right series are chosen in the real test exams, whatever they are called."""

import argparse
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path

from brainseg.core.sources import ImageSource
from brainseg.io.dicom.hints import Hints
from brainseg.io.scan import Scan, read_scans
from brainseg.tasks.registry import get_task
from brainseg.workflows.exam_series import runner_on
from brainseg.workflows.series_choice import Candidate, Chooser
from real_data import real_cases, sequences_in

SEQUENCES = ("t1c", "t1", "t2", "flair")
DESCRIPTIONS = {
    "blank": ("", "", "", ""),
    "misleading": ("T1 pre", "T1 post Gd", "FLAIR", "T2 TSE"),
    "all alike": ("T1 +C",) * 4,
    "German": ("t1 mitKM", "T1 nativ", "t2_tse_tra", "tirm dark-fluid"),
    "Dutch": ("T1 Dotarem", "T1 zonder Gd", "T2W_TSE", "FLAIR_longTR"),
    "French": ("3DT1GADO", "T1 sans injection", "AX T2", "AX T2 FLAIR"),
    "Spanish": ("T1 con contraste", "T1 simple", "axial T2", "FLAIR axial"),
    "Japanese": ("造影後", "造影前", "横断", "水抑制"),
}


def exams(data: Path, scratch: Path) -> dict[str, dict[str, ImageSource]]:
    """Healthy heads have only a plain T1, for which no T1c must be chosen."""
    found: dict[str, dict[str, ImageSource]] = {}
    for case in real_cases(data, scratch):
        t1c = case.inputs["t1c"]
        inputs = {"t1c": t1c} if t1c.is_dir() else sequences_in(t1c.parent)
        found[case.name] = {**inputs}
    for folder in sorted((data / "glioma/unregistered").glob("**/t1c.nii.gz")):
        found[folder.parent.name] = {**sequences_in(folder.parent)}
    return found


def read(source: ImageSource) -> Scan:
    return read_scans({"image": source}, {})["image"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    right, plain_as_t1c, run = Counter[str](), 0, runner_on("cpu")
    with tempfile.TemporaryDirectory() as scratch:
        everything = exams(parser.parse_args().data, Path(scratch))
        for exam, inputs in everything.items():
            candidates = {
                n: Candidate(n, Hints(), 1, partial(read, source), bool)
                for n, source in inputs.items()
            }
            chooser = Chooser(get_task("cavity"), list(candidates.values()), run)
            for style, descriptions in DESCRIPTIONS.items():
                for name, candidate in candidates.items():
                    candidate.hints = Hints.of_name(descriptions[SEQUENCES.index(name)])
                chosen = chooser.choose(SEQUENCES, (), {})
                right[style] += chosen == candidates
                plain_as_t1c += "t1c" in chosen and chosen["t1c"].label == "t1"
                if chosen != candidates:
                    print(
                        exam, style, {name: each.label for name, each in chosen.items()}, flush=True
                    )
    print(f"Of {len(everything)} exams, every sequence was right in: {dict(right)}.")
    print(f"A plain T1 was taken as the T1c {plain_as_t1c} times.")


if __name__ == "__main__":
    main()
