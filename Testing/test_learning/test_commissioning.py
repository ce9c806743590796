import json
import re
import shutil

import numpy as np
import pytest

import brainseg
import phantoms
from brainseg import BrainSegError, Extras, PassLimit
from brainseg.cli import main
from brainseg.core.version import VERSION
from brainseg.learning.evaluation.metrics import compare
from brainseg.networks.card import BUNDLED_MODELS, read_card
from brainseg.planning.margins import grown
from builders import volume, write_series

pytestmark = pytest.mark.usefixtures("remembered_networks")


def text_of(folder):
    return re.sub(
        r"<style>.*?</style>|<[^>]*>", " ", (folder / "report.html").read_text(), flags=re.S
    )


def test_added_path_of_cylinders():
    z, y, x = np.indices((6, 80, 120))

    def cylinder(centre_mm, radius, slices=4):
        inside = np.hypot(0.5 * x - centre_mm, 0.7 * y - 28) < radius
        return volume((inside & (z < slices)).astype(np.uint8), (0.5, 0.7, 2))

    true, around = cylinder(30, 15), 2 * np.pi * 15
    for mask, expected in (
        (true, 0),
        (cylinder(30, 14.6), 0),
        (cylinder(30, 15, 3), around),
        (cylinder(30, 12), 4 * around),
        (true * 0, 4 * around),
    ):
        assert compare(mask, true).added_path_mm == pytest.approx(expected, rel=0.02)
    # After a shift of 2 mm, a third of a circle lies within 1 mm of where it was.
    assert compare(cylinder(32, 15), true).added_path_mm == pytest.approx(
        4 * around * 2 / 3, rel=0.06
    )


def test_gammaplans_export_against_a_sites_limits(vs_dicom, data, tmp_path, monkeypatch, capsys):
    export = tmp_path / "cohort/patient"
    shutil.copytree(vs_dicom, export)
    shutil.copy(data / "rtstruct/gammaplan-VS-SEG-001-on-t2.dcm", export)
    (tmp_path / "site.toml").write_text(
        '[limits.VS.schwannoma]\nworst_dice = "0,9"\n[limits.vs.Cochlea]\nHD95_mm = 3'
    )
    monkeypatch.setenv("BRAINSEG_SITE", str(tmp_path / "site.toml"))
    command = ["evaluate", "vs", "--data", str(export.parent), "--out", str(tmp_path / "out")]
    assert main([*command, "--limit", "brainstem.dice=0.5"]) == 3
    printed = capsys.readouterr().out
    assert "cochlea Dice" in printed and "ROIs that were not scored: *Skull" in printed
    summary = json.loads((tmp_path / "out/evaluation.json").read_text())
    assert [limit["passed"] for limit in summary["limits"]] == [True, True, False]
    opening = " ".join(text_of(tmp_path / "out").split())[:900]
    checksum = read_card(BUNDLED_MODELS / "schwannoma").weights_sha256
    for expected in (
        "Failed: 1 of 3",
        summary["date"],
        VERSION,
        "Cases 1",
        checksum,
        "not measured",
    ):
        assert expected in opening


def test_edits_to_drafts_and_what_changed_since(tmp_path):
    for seed in range(2):
        image, _ = phantoms.schwannoma_case(seed)
        exam = write_series(tmp_path / f"approved/{seed}", image, PatientID=str(seed))
        extras = Extras(ptv_margin_mm=1)
        masks = brainseg.segment(
            "vs", {"t1c": exam}, tmp_path / f"drafts/any-{seed}", extras=extras
        ).masks
        rois = {"GTVp": masks["schwannoma"], "PTV": grown(masks["ptv"], 2.5 * seed)}
        brainseg.export_rtstruct(exam, rois, exam / "rs.dcm")
    limits = [PassLimit.parse("schwannoma", "worst dice", 0.99)]
    first = brainseg.evaluate(
        "vs", tmp_path / "approved", tmp_path / "1", results=[tmp_path / "drafts"], limits=limits
    )
    assert first.passed
    assert re.search(r"schwannoma\s+2 of 2.*PTV\s+1 of 2", text_of(tmp_path / "1"), re.S)

    shutil.rmtree(tmp_path / "approved/0")
    second = brainseg.evaluate(
        "vs",
        tmp_path / "approved",
        tmp_path / "2",
        earlier=tmp_path / "1",
        extras=Extras(ptv_margin_mm=2),
    )
    assert second.problems == [("0", "It is no longer in the cohort.")]
    assert [check.limit for check in second.checks] == limits
    assert "1 got better and 0 worse" in second.summary_text()
    assert re.search(
        r"What has changed.*PTV\s+1\s+0.\d+\s+0.\d+\s+1\s+0", text_of(tmp_path / "2"), re.S
    )
    with pytest.raises(BrainSegError, match="does not hold an evaluation"):
        brainseg.evaluate("vs", tmp_path / "approved", earlier=tmp_path / "drafts")


@pytest.mark.parametrize(
    ("figure", "value"), [("dice", 85), ("dise", 0.8), ("hd95_mm", "1,500"), ("hd95_mm", "nan")]
)
def test_a_limit_that_cannot_be_meant(figure, value):
    with pytest.raises(BrainSegError, match="not a figure|cannot be a limit"):
        PassLimit.parse("schwannoma", figure, value)
