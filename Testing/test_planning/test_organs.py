import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from scipy import ndimage

import brainseg
import phantoms
from brainseg import Extras
from brainseg.cli import main
from brainseg.core.settings import load_site
from brainseg.core.structures import STRUCTURES, structure_for
from brainseg.planning.optic_nerve import followed_nerve
from brainseg.planning.proximities import proximities_of
from builders import dciodvfy_errors, holds, noise, polygons

pytestmark = pytest.mark.usefixtures("remembered_networks")

array = sitk.GetArrayFromImage
# The least and the most that oncologists drew on 35 planning CTs, by their label.
ONCOLOGISTS = {"brain": 1, "brainstem": 2, "eye": 3, "optic_nerve": 7, "cochlea": 9}


def test_a_real_head_gets_the_organs_that_it_shows(vs_dicom, data, tmp_path):
    result = brainseg.segment("vs", {"t1c": vs_dicom}, extras=Extras(organs=True))
    volumes = {kind: [] for kind in ONCOLOGISTS}
    for path in (data / "heads/organ-contours").glob("*.nii.gz"):
        labels = sitk.ReadImage(path)
        counts = np.bincount(sitk.GetArrayViewFromImage(labels).ravel()) * np.prod(
            labels.GetSpacing()
        )
        for kind, number in ONCOLOGISTS.items():
            volumes[kind].append(counts[number] / 1000)
    for kind, drawn in volumes.items():
        for key in [kind] if kind in STRUCTURES else [f"{kind}_l", f"{kind}_r"]:
            assert min(drawn) < result.volumes_cm3[key] < max(drawn), key
    for key, lesions in result.lesions.items():
        if key.endswith(("_l", "_r")):
            assert {lesion.side[0] for lesion in lesions} == {key[-1]}
    parts = ("eye_l", "eye_r", "optic_nerve_l", "optic_nerve_r", "chiasm")
    assert ndimage.label(sum(array(result.masks[key]) for key in parts), np.ones((3, 3, 3)))[1] == 1
    (left_out,) = (f.message for f in result.findings if f.code == "organ_not_drawn")
    assert "left lens, right lens" in left_out  # a mask over its face hides them
    gammaplan = data / "rtstruct/gammaplan-VS-SEG-001-on-t2.dcm"
    cochlea = sitk.ReadImage(
        dict(brainseg.import_rtstruct(vs_dicom, gammaplan, tmp_path))["Cochlea"]
    )
    assert (
        np.linalg.norm(phantoms.centroid(cochlea) - phantoms.centroid(result.masks["cochlea_l"]))
        < 1.5
    )


def test_radiosurgery_with_a_sites_prvs_and_after_an_edit(
    sample_dicom, tmp_path, monkeypatch, capsys
):
    (tmp_path / "site.toml").write_text('[prv]\nBrainstem = 3\ncochlea = "1,5 mm"')
    monkeypatch.setenv("BRAINSEG_SITE", str(tmp_path / "site.toml"))
    out = tmp_path / "out"
    assert (
        main(["segment", "vs", "--t1c", str(sample_dicom), "--ptv-margin", "2", "--out", str(out)])
        == 0
    )
    assert "PTV and the organs: " in capsys.readouterr().out
    assert "How the targets lie to the organs" in (out / "report.html").read_text()
    written = pydicom.dcmread(out / "rtstruct.dcm")
    rois = zip(written.StructureSetROISequence, written.RTROIObservationsSequence, strict=True)
    types = {roi.ROIName: observed.RTROIInterpretedType for roi, observed in rois}
    assert {
        "GTV": "GTV",
        "PTV": "PTV",
        "GTVp^Schwannoma": "CONTROL",
        "Cochlea_L": "ORGAN",
        "Brainstem_PRV03": "AVOIDANCE",
        "Cochlea_L_PRV1.5": "AVOIDANCE",
    }.items() <= types.items()
    assert "CTV" not in types and not dciodvfy_errors(out / "rtstruct.dcm")
    gtv, ptv = (
        np.concatenate(polygons(out / "rtstruct.dcm", [*types].index(n))) for n in ("GTV", "PTV")
    )
    assert np.ptp(ptv, axis=0)[:2] - np.ptp(gtv, axis=0)[:2] == pytest.approx(4, abs=0.8)

    brainstem = sitk.ReadImage(out / "masks/brainstem.nii.gz")
    wider = brainstem | phantoms.ball(brainstem, phantoms.centroid(brainstem) + (0, 25, 0), 6)
    sitk.WriteImage(wider, out / "masks/brainstem.nii.gz")
    assert holds(brainseg.plan("vs", sample_dicom, out / "masks").masks["brainstem_prv03"], wider)


@pytest.mark.parametrize(
    ("name", "key", "roi_name"),
    [
        ("OpticNrv_PRV03_L", "optic_nerve_l_prv03", "OpticNrv_L_PRV03"),
        ("OpticChiasm_PRV3", "chiasm_prv03", "OpticChiasm_PRV3"),
        ("brainstem prv 1.5 mm", "brainstem_prv1_5", "Brainstem_PRV1.5"),
        ("Cord_PRV05", "cord_prv05", "Cord_prv05"),
    ],
)
def test_a_prv_is_known_by_its_names(name, key, roi_name):
    assert load_site().key_named(name) == key and structure_for(key).roi_name == roi_name


def test_a_site_keeps_the_names_that_it_gave_its_own_organs(tmp_path, monkeypatch):
    (tmp_path / "site.toml").write_text('[structures.cochlea]\nname = "Cochlea_L"')
    monkeypatch.setenv("BRAINSEG_SITE", str(tmp_path / "site.toml"))
    assert load_site().styled(structure_for("cochlea")).roi_name == "Cochlea_L"


def test_distances_and_overlaps_of_balls():
    image = noise((60, 90, 140), spacing=(0.5, 0.5, 0.7), origin=(-15, -22, -21))
    places = {"ptv": 0, "chiasm": 6, "lens_l": 17.3, "lens_r": 40}
    masks = {key: phantoms.ball(image, (x, 0, 0), 6) for key, x in places.items()}
    found = {p.organ: p for p in proximities_of([STRUCTURES[key] for key in masks], masks)}
    lens_mm3 = np.pi * (4 * 6 + 6) * (2 * 6 - 6) ** 2 / 12  # where two balls overlap
    assert found["chiasm"].overlap_cm3 == pytest.approx(lens_mm3 / 1000, rel=0.03)
    assert found["lens_l"].distance_mm == pytest.approx(5.3, abs=0.5)
    assert found["lens_r"].text == "over 20 mm away"


@pytest.mark.parametrize(("hidden", "is_drawn"), [(6, True), (25, False)])
def test_a_nerve_is_followed_across_a_short_gap_only(hidden, is_drawn):
    z, y, x = np.indices((24, 80, 40))
    eye, chiasm = (
        np.hypot(np.hypot(x - a, y - b), z - 12) < r for a, b, r in ((28, 12, 11), (8, 68, 5))
    )
    seen = (
        (np.hypot(x - (32 - 0.35 * y), z - 12) < 2.2)
        & (y > 23)
        & (y < 63)
        & ((y < 35) | (y >= 35 + hidden))
    )
    nerve = followed_nerve(*(mask.astype(np.float32) for mask in (seen, eye, chiasm))) > 0.5
    assert nerve.any() == is_drawn == (ndimage.label(nerve | eye | chiasm)[1] == 1)
