import csv
import math

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from monai import metrics as monai
from scipy import ndimage, stats

import brainseg
import phantoms
from brainseg.cli import main
from brainseg.learning.evaluation.metrics import compare
from brainseg.networks import model
from builders import contents, volume

pytestmark = pytest.mark.usefixtures("remembered_networks")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(6))
def test_metrics_match_monai_on_anisotropic_grids(seed):
    generator = np.random.default_rng(seed)
    spacing, tolerance = generator.uniform((0.4, 0.4, 1), (1.2, 1.2, 6)), generator.uniform(1, 3)
    fields = ndimage.gaussian_filter(generator.normal(size=(2, 14, 40, 36)), (0, 2, 4, 4))
    masks = [field > np.quantile(field, 0.85) for field in (fields[0], fields[0] + 0.6 * fields[1])]
    ours = compare(*(volume(mask.astype(np.uint8), spacing) for mask in masks), tolerance)
    pair, options = (
        [torch.tensor(m)[None, None] for m in masks],
        {"spacing": spacing[::-1].tolist(), "include_background": True},
    )
    theirs = {
        "dice": monai.compute_dice(*pair),
        "hd95_mm": monai.compute_hausdorff_distance(*pair, percentile=95, **options),
        "assd_mm": monai.compute_average_surface_distance(*pair, symmetric=True, **options),
        "surface_dice": monai.compute_surface_dice(*pair, [tolerance], **options),
    }
    for name, value in theirs.items():
        assert getattr(ours, name) == pytest.approx(value.item(), rel=1e-4), name


def test_empty_masks_volumes_and_detection():
    none, two, one = np.zeros((3, 10, 10, 30), np.uint8)
    two[2:4, 2:7, 2:7] = two[2:4, 2:7, 20:25] = one[2:4, 2:7, 2:12] = one[8, 8, 28] = 1
    none, two, one = (volume(mask, (1, 2, 5)) for mask in (none, two, one))
    assert (compare(none, none).dice, compare(none, none).hd95_mm) == (1, 0)
    missed, invented = compare(none, two), compare(two, none)
    assert (missed.dice, missed.surface_dice, missed.assd_mm, missed.volume_error_percent) == (
        0,
        0,
        math.inf,
        -100,
    )
    assert (missed.lesions_missed, invented.false_lesions, invented.volume_error_cm3) == (2, 2, 1)
    partly = compare(one, two)
    assert (partly.lesions_found, partly.lesions_missed, partly.false_lesions) == (1, 1, 1)
    assert partly.volume_error_percent == pytest.approx(1)


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    """Four cases with three raters each, one of them under a hostile name, and a damaged one."""
    root = tmp_path_factory.mktemp("cohort")
    for seed, name in enumerate(("=1+1 <b>", "b", "c", "d")):
        raters = {
            f"schwannoma@{rater}": phantoms.schwannoma_case(seed, mm)[1]
            for rater, mm in zip("xyz", (-0.5, 0, 0.7), strict=True)
        }
        phantoms.write_case(root / name, phantoms.schwannoma_case(seed)[0], **raters)
    (root / "broken").mkdir()
    (root / "broken/t1c.nii.gz").write_bytes(b"no image")
    return root


def rows(path):
    return list(csv.DictReader(path.open(encoding="utf-8")))


def test_batch_goes_on_past_a_bad_case_resumes_and_shards(cohort, tmp_path, monkeypatch, capsys):
    loads, real = [], model._load
    monkeypatch.setattr(model, "_loaded", {})
    monkeypatch.setattr(model, "_load", lambda *given: loads.append(given) or real(*given))
    command, before = (
        ["batch", "vs", "--data", str(cohort), "--out", str(tmp_path)],
        contents(cohort),
    )
    assert [main([*command, "--shard", shard]) for shard in ("1/2", "2/2")] == [1, 0]
    assert "1 of 3 cases failed" in capsys.readouterr().err
    assert len(loads) == 3 and len(list(tmp_path.glob("*/result.json"))) == 4
    (cohort / "b/t1c.nii.gz").touch()
    assert main(command) == 1
    statuses = {row["case"]: row["status"] for row in rows(tmp_path / "batch.csv")}
    assert statuses == {
        "'=1+1 <b>": "done before",
        "b": "done",
        "broken": "failed",
        "c": "done before",
        "d": "done before",
    }
    assert contents(cohort) == before


def test_two_candidates_and_three_raters(cohort, tmp_path):
    brainseg.segment_cohort("vs", cohort, tmp_path / "shrunk")
    for path in tmp_path.glob("shrunk/*/masks/*"):
        sitk.WriteImage(sitk.BinaryErode(sitk.ReadImage(path), [2, 2, 2]), path)
        (path.parents[1] / "segmentation.seg.nrrd").unlink()
    out = tmp_path / "out"
    assert (
        main(
            [
                "evaluate",
                "vs",
                "--data",
                str(cohort),
                "--model",
                "bundled",
                "--results",
                str(tmp_path / "shrunk"),
                "--out",
                str(out),
            ]
        )
        == 0
    )

    scores = rows(out / "metrics.csv")
    assert len(scores) == 4 * (2 * 4 + 3)
    bundled, shrunk = (
        [float(r["dice"]) for r in scores if (r["compared"], r["against"]) == (name, "reference")]
        for name in ("bundled", "shrunk")
    )
    assert min(bundled) > 0.85 > max(shrunk)
    tests = {
        (row["test"], row["metric"], row["between"]): float(row["p"])
        for row in rows(out / "tests.csv")
    }
    assert tests["paired t", "dice", "bundled and shrunk"] == pytest.approx(
        stats.ttest_rel(bundled, shrunk).pvalue, rel=0.01
    )
    assert {name for name, _, _ in tests} == {
        "Shapiro-Wilk",
        "Kruskal-Wallis",
        "Wilcoxon rank-sum",
        "Wilcoxon signed-rank",
        "paired t",
    }
    page = (out / "report.html").read_text()
    assert "bundled, 0.1 to 6 cm³" in page
    assert "=1+1 &lt;b&gt;" in page and "Worst cases" in page and "broken" in page

    for old, new in (("b", "was b"), ("c", "b")):
        (tmp_path / "shrunk" / old).rename(tmp_path / "shrunk" / new)
    problems = dict(brainseg.evaluate("vs", cohort, results=[tmp_path / "shrunk"]).problems)
    assert "of another image" in problems["b"]


def test_the_groups_of_a_manifest_are_compared(tmp_path):
    lines = ["t1c,schwannoma,group"]
    for seed in range(6):
        image, tumour = phantoms.schwannoma_case(seed, wider_mm=seed % 2)
        case = phantoms.write_case(tmp_path / str(seed), image, schwannoma=tumour)
        lines.append(f"{case}/t1c.nii.gz,{case}/masks/schwannoma.nii.gz,{'AB'[seed % 2]}")
    (tmp_path / "cases.csv").write_text("\n".join(lines))
    scores = brainseg.evaluate("vs", tmp_path / "cases.csv", tmp_path / "out").scores
    sites = ([s.metrics.dice for s in scores if s.group == group] for group in "AB")
    (row,) = (row for row in rows(tmp_path / "out/tests.csv") if row["test"] == "unpaired t")
    assert float(row["p"]) == pytest.approx(stats.ttest_ind(*sites).pvalue, rel=0.01)
