import json

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from scipy import ndimage

import brainseg
import phantoms
from brainseg import BrainSegError, Extras
from brainseg.anatomy.atlas import Organ, Region
from brainseg.cli import main
from brainseg.core import geometry
from brainseg.core.extras import PRESETS, Preset
from brainseg.core.grids import Grid, values_on
from brainseg.core.tidying import without_pinholes
from brainseg.planning.barriers import Barriers
from brainseg.planning.margins import grown
from brainseg.planning.targets import Targets
from brainseg.tasks.registry import get_task
from builders import dciodvfy_errors, dice, like, pinholes, turned, volume, write_series

pytestmark = pytest.mark.usefixtures("remembered_networks")

array = sitk.GetArrayFromImage
CAVITY, DTI = get_task("cavity"), get_task("gbm-dti")


def nested(masks, *keys):
    return all(
        not (array(masks[a]) > array(masks[b])).any() for a, b in zip(keys, keys[1:], strict=False)
    )


@pytest.mark.parametrize("seed", range(6))
def test_a_margin_in_free_space_is_right_within_half_a_voxel(seed):
    generator = np.random.default_rng(seed)
    spacing, margin = generator.uniform((0.5, 0.5, 1), (1.2, 1.2, 5)), generator.uniform(2, 20)
    shape = (2 * (margin + 14) / spacing[::-1]).astype(int)
    direction = turned(generator.uniform(-40, 40, 3))
    inside = np.zeros(shape, np.uint8)
    first, last = shape // 2 - generator.integers(0, 3, 3), shape // 2 + generator.integers(0, 3, 3)
    inside[tuple(slice(a, b + 1) for a, b in zip(first, last, strict=True))] = 1
    mask, index = (
        volume(inside, spacing, direction=direction),
        np.moveaxis(np.indices(shape), 0, -1),
    )
    beyond = np.maximum(first - 0.5 - index, index - last - 0.5).clip(0)
    true_mm = np.linalg.norm(beyond * spacing[::-1], axis=-1)

    pose = geometry.affine(np.eye(3), phantoms.middle(mask))
    everywhere = np.ones((80,) * 3, bool)
    free = Barriers(Grid.centred((80,) * 3, 1.5, pose), everywhere, everywhere * np.uint8(6), {})
    volumes = Targets({"core": mask}, ["core"], Preset("", margin), free).on(Grid.of(mask))
    for made in (grown(mask, margin), volumes["ctv"]):
        wrong = array(made) != (true_mm <= margin)
        assert np.abs(true_mm[wrong] - margin).max(initial=0) < spacing.min() / 2
    assert nested(volumes, "gtv", "ctv", "ptv")


@pytest.fixture(scope="module", params=["head-10", "head-20"])
def head(data, request):
    """The two label maps of the test split, which no model has learned from."""
    labels = sitk.DICOMOrient(
        sitk.ReadImage(data / f"heads/label-maps/{request.param}.nii.gz"), "LPS"
    )
    image = phantoms.scanned(phantoms.painted(labels), (1.0, 1.0, 1.5), noise=4)
    labels = sitk.Resample(labels, image, interpolator=sitk.sitkNearestNeighbor)
    return image, array(labels)


def ctv_around(image, index, radius=8):
    target = phantoms.ball(image, image.TransformIndexToPhysicalPoint(index[::-1].tolist()), radius)
    result = brainseg.plan("cavity", image, {"core": target}, extras=Extras(targets="eortc"))
    assert nested(result.masks, "core", "gtv", "ctv", "ptv")
    free = array(grown(target, 20)) > array(target)
    return array(result.masks["ctv"]) > array(target), free, result


def test_a_ctv_stops_at_the_dura_and_crosses_the_callosum(head):
    image, labels = head
    left, right, cerebellum = (
        np.isin(labels, n) for n in (phantoms.LEFT, phantoms.RIGHT, phantoms.CEREBELLUM)
    )

    def distance(mask):
        return ndimage.distance_transform_edt(~mask, sampling=image.GetSpacing()[::-1])

    callosum = (labels == 2) & ndimage.binary_dilation(labels == 41)
    to_right, to_callosum, to_cerebellum = map(distance, (right, callosum, cerebellum))
    parasagittal = left & (np.abs(to_right - 9) < 0.5)

    places = np.argwhere(parasagittal & (to_callosum > 36))
    ctv, free, result = ctv_around(image, places[places[:, 0].argsort()[-len(places) // 4]])
    assert (free & right).sum() > 3000 and (ctv & right).sum() < 0.02 * (free & right).sum()
    assert (ctv & left).sum() > 0.97 * (free & left).sum()
    skull = np.isin(labels, (515, 516))
    assert (free & skull).sum() > 3000 and np.quantile(distance(~skull)[ctv], 0.99) <= 1.5
    geometric = without_pinholes(grown(result.masks["ctv"], 3))
    assert np.array_equal(array(result.masks["ptv"]), array(geometric))
    assert (array(result.masks["ptv"]) & right).sum() > 100

    places = np.argwhere(parasagittal & (np.abs(to_cerebellum - 10) < 0.5) & (to_callosum > 33))
    ctv, free, _ = ctv_around(image, places[len(places) // 2])
    for barred in (cerebellum, right):
        assert (free & barred).sum() > 1500 and (ctv & barred).sum() < 0.02 * (free & barred).sum()

    places = np.argwhere(parasagittal & (to_callosum < 10) & (labels == 2))
    ctv, _, _ = ctv_around(image, places[places[:, 1].argmin()])
    assert (ctv & (labels == 41)).sum() > 500
    # The margin, the 2 mm that a path on a grid is allowed, and half a voxel's diagonal.
    assert to_callosum[ctv & (labels == 41)].max() < 20 + 2 + 1


def test_organs_of_heads_kept_out_of_training(head):
    image, labels = head
    result = brainseg.plan("cavity", image, {"core": image * 0}, extras=Extras(organs=True))
    eyes, left = labels == 506, np.arange(labels.shape[2]) > np.argwhere(labels == 16)[:, 2].mean()
    # The label maps give the peduncles, in front of their brainstem's top, to the ventral DC.
    top, diencephalon = np.argwhere(labels == 16)[:, 0].max(), np.isin(labels, (28, 60))
    peduncles = diencephalon & (np.arange(len(labels)) < top - 4)[:, None, None]
    peduncles &= ndimage.binary_dilation(labels == 16, iterations=12)  # not the hypothalamus
    assert peduncles.sum() > 300 and array(result.masks["brainstem"])[peduncles].mean() > 0.7
    eyes = array(grown(like(image, eyes.astype(np.uint8)), 0.8)) > 0  # the label lacks their wall
    for key, truth in {
        "brainstem": (labels == 16) | peduncles,
        "eye_l": eyes & left,
        "eye_r": eyes & ~left,
    }.items():
        assert dice(result.masks[key], like(image, truth.astype(np.uint8))) > 0.88
    assert array(result.masks["brain"])[np.isin(labels, (2, 3, 41, 42, 8, 47))].mean() > 0.995
    assert not result.found


def test_the_real_cavity_gets_targets_on_its_own_side(data):
    case = data / "postop/test/PGBM-003"
    extras = Extras(targets="ESTRO-EANO", organs=True)
    result = brainseg.segment("cavity", {"t1c": case / "t1c.nii.gz"}, extras=extras)
    assert nested(result.masks, "cavity", "gtv", "ctv", "ptv") and nested(
        result.masks, "core", "gtv"
    )
    ctv = Grid.of(result.masks["ctv"]).points()[array(result.masks["ctv"]) > 0]
    assert geometry.apply(np.linalg.inv(result.anatomy.pose), ctv)[:, 0].max() < 0
    assert 2.5 < result.volumes_cm3["ctv"] / result.volumes_cm3["gtv"] < 5
    assert not array(result.masks["ctv"] & result.masks["brainstem"]).any()
    cerebellum = values_on(result.anatomy.probability(Region.CEREBELLUM), result.exam.grid) > 0.5
    assert cerebellum[array(result.masks["ctv"]) > 0].sum() < 98  # 0.3 cm³
    assert not any(pinholes(mask) for mask in result.masks.values())
    assert "eye_l" not in result.masks  # its face is blanked
    assert {"organ_not_drawn", "margin_below_slice"} <= {f.code for f in result.findings}


def test_rtog_from_dicom_with_a_sites_names_and_then_from_edits(tmp_path, monkeypatch, capsys):
    site = tmp_path / "site.toml"
    site.write_text(
        '[structures.PTV]\nname = "PTV_4600"\ncolor = "#102030"\n'
        '[structures.flair]\ntype = "avoidance"'
    )
    monkeypatch.setenv("BRAINSEG_SITE", str(site))
    exam, out = tmp_path / "exam", tmp_path / "out"
    uids = {"StudyInstanceUID": "1.2.3", "FrameOfReferenceUID": "1.2.4"}
    for name, title in (("t1c", "T1 post"), ("flair", "FLAIR")):
        write_series(exam / title, sitk.ReadImage(CAVITY.sample(name)), title, **uids)
    assert (
        main(["segment", "cavity", "--exam", str(exam), "--targets", "rtog", "--out", str(out)])
        == 0
    )
    masks = {path.name[:-7]: sitk.ReadImage(path) for path in (out / "masks").iterdir()}
    assert nested(masks, "flair", "gtv", "ctv", "ptv")
    assert nested(masks, "cavity", "gtv_boost", "ctv_boost", "ptv_boost", "ptv")
    written = pydicom.dcmread(out / "rtstruct.dcm")
    names = [roi.ROIName for roi in written.StructureSetROISequence]
    types = dict(
        zip(names, (o.RTROIInterpretedType for o in written.RTROIObservationsSequence), strict=True)
    )
    assert {
        "PTV_4600": "PTV",
        "CTV^Boost": "CTV",
        "Edema^FLAIR": "AVOIDANCE",
    }.items() <= types.items()
    assert [name for name in names if types[name] == "GTV"] == ["GTV", "GTV^Boost"]
    assert written.ROIContourSequence[names.index("PTV_4600")].ROIDisplayColor == [16, 32, 48]
    assert not dciodvfy_errors(out / "rtstruct.dcm")

    added = phantoms.ball(masks["core"], phantoms.centroid(masks["cavity"]) * (-1, 1, 1), 5)
    with pytest.raises(BrainSegError, match="FLAIR abnormality lies outside CTV"):
        brainseg.plan("cavity", exam, masks | {"flair": masks["flair"] | added})
    sitk.WriteImage(masks["core"] | added, out / "masks/core.nii.gz")
    plan = [
        "plan",
        "cavity",
        "--t1c",
        str(exam),
        "--targets",
        "eortc",
        "--out",
        str(tmp_path / "plan"),
    ]
    assert main([*plan, "--masks", str(out)]) == 1
    assert "Give the one that you edited" in capsys.readouterr().err
    assert main([*plan, "--masks", str(out / "masks"), "--ctv-margin", "7,5 mm"]) == 0
    again = {path.name[:-7]: sitk.ReadImage(path) for path in (tmp_path / "plan/masks").iterdir()}
    assert nested(again | {"added": added}, "added", "gtv") and "ctv_boost" not in again
    assert nested(again | {"most": grown(again["gtv"], 7.5)}, "ctv", "most")
    summary = json.loads((tmp_path / "plan/result.json").read_text())
    assert summary["drafted_by"][1]["name"] == "glioma"
    assert [f["code"] for f in summary["findings"]].count("targets") == 1
    rois = pydicom.dcmread(tmp_path / "plan/rtstruct.dcm").StructureSetROISequence
    edited = {roi.ROIName for roi in rois if roi.ROIGenerationAlgorithm == "SEMIAUTOMATIC"}
    assert edited == {"GTVp^Core", "GTV", "CTV", "PTV_4600"}

    with pytest.raises(BrainSegError, match="drawn on another image"):
        other = sitk.ReadImage(DTI.sample("t1c"))
        brainseg.plan("cavity", other, out / "segmentation.seg.nrrd")


def test_rtog_takes_25_mm_where_there_is_no_oedema():
    image = sitk.ReadImage(CAVITY.sample("t1c"))
    core = phantoms.ball(image, (30, -10, 20), 6)
    for flair, margin, expected in ((core, None, 25), (core, 20, 20), (grown(core, 4), None, 20)):
        extras = Extras(targets="rtog", ctv_margin_mm=margin, ptv_margin_mm=0)
        masks = brainseg.plan("cavity", image, {"core": core, "flair": flair}, extras=extras).masks
        for phase, mm in (("", expected), ("_boost", 20)):
            outside = array(masks[f"gtv{phase}"]) == 0
            away = ndimage.distance_transform_edt(outside, image.GetSpacing()[::-1])
            assert mm - 1 < away[array(masks[f"ctv{phase}"]) > 0].max() < mm + 2


@pytest.mark.parametrize("has_bone", [True, False])
def test_a_target_that_spills_into_bone_has_not_entered_the_cerebellum(has_bone):
    grid = Grid.centred((60,) * 3, 1.5, np.eye(4))
    x, _, z = np.moveaxis(grid.points(), -1, 0)
    compartments = np.where(z < 0, Organ.CEREBELLUM, Organ.LEFT).astype(np.uint8)
    bone = (z < 0) & (z > -12) & (np.abs(x) < 18) & has_bone
    cavity, barriers = (
        phantoms.ball(grid.blank(), (0, 0, 7), 15),
        Barriers(grid, ~bone, compartments, {}),
    )
    masks = Targets({"cavity": cavity}, ["cavity"], PRESETS["eortc"], barriers).on(grid)
    margin = array(masks["ctv"] > cavity) > 0
    assert margin[z > 20].any() and margin[z < -13].any() != has_bone


def test_estro_eano_trims_at_a_ventricle_the_brainstem_and_the_chiasm():
    grid = Grid.centred((60,) * 3, 1.5, np.eye(4))
    x, y, z = np.moveaxis(grid.points(), -1, 0)
    compartments = np.where(z < -9, Organ.BRAINSTEM, Organ.LEFT).astype(np.uint8)
    passages = {frozenset((Organ.LEFT, Organ.BRAINSTEM)): x == x}
    core, chiasm = (phantoms.ball(grid.blank(), (0, at, 0), 4) for at in (0, 12))

    def ctv(preset, tracts):
        barriers = Barriers(grid, x == x, compartments, passages, (x > 7) & (x < 25), tracts)
        targets = Targets(
            {"core": core}, ["core"], PRESETS[preset], barriers, organs={"chiasm": chiasm}
        )
        return array(targets.on(grid)["ctv"]) > 0

    free, trimmed, on_tract = (
        ctv("eortc", x > 99),
        ctv("estro-eano", x > 99),
        ctv("estro-eano", x == x),
    )
    assert x[free].max() > 20 and z[free].min() < -20 and free[array(chiasm) > 0].all()
    assert 9.5 < x[trimmed].max() < 12.5 and x[trimmed].min() < -17
    assert z[trimmed].min() > -9 and not trimmed[array(chiasm) > 0].any()
    assert z[on_tract].min() < -17


def test_an_edited_ctv_is_kept_and_the_ptv_follows_it():
    image, cavity = (sitk.ReadImage(CAVITY.sample(name)) for name in ("t1c", "truth"))
    masks = {"Cavity": cavity, "core": cavity * 0, "CTV": grown(cavity, 4)}
    result = brainseg.plan("cavity", image, masks, extras=Extras(targets="eortc"))
    assert dice(result.masks["ctv"], masks["CTV"]) == 1
    assert dice(result.masks["ptv"], grown(masks["CTV"], 3)) == 1
    with pytest.raises(BrainSegError, match="CTV lies outside PTV"):
        too_small = masks | {"PTV": grown(cavity, 2)}
        brainseg.plan("cavity", image, too_small, extras=Extras(targets="eortc"))


def test_a_target_that_was_only_moved_counts_as_edited(tmp_path):
    image = sitk.ReadImage(CAVITY.sample("t1c"))
    core = phantoms.ball(image, (30, -10, 20), 6)
    extras = Extras(targets="eortc", ctv_margin_mm=8, ptv_margin_mm=0)
    made = brainseg.plan("cavity", image, {"core": core}, tmp_path, extras=extras)
    shifted = sitk.CyclicShift(made.masks["ctv"], [0, 1, 0])
    sitk.WriteImage(shifted, tmp_path / "masks/ctv.nii.gz")
    again = brainseg.plan("cavity", image, tmp_path / "masks", extras=extras)
    assert "Kept as edited: CTV." in "".join(finding.message for finding in again.findings)
    assert dice(again.masks["ptv"], shifted) == 1


def test_no_tumour_is_silently_left_out_of_the_targets(tmp_path):
    image, cavity = (sitk.ReadImage(CAVITY.sample(name)) for name in ("t1c", "truth"))
    near, far = (phantoms.ball(image, phantoms.centroid(cavity) * (x, 1, 1), 4) for x in (0.3, -1))
    masks, extras = {"GTVsb": cavity, "Tumour core": cavity * 0}, Extras(targets="eortc")
    result = brainseg.plan(
        "cavity", image, masks | {"GTV 2": far, "cyst": near}, tmp_path, extras=extras
    )
    assert dice(result.masks["gtv"], cavity | far) > 0.99
    assert "Not in the GTV: Cyst" in result.findings[0].message

    kept = brainseg.plan("cavity", image, masks | {"enhancing": near, "gtv": cavity}, extras=extras)
    assert "outside_gtv" in [finding.code for finding in kept.findings]
    with pytest.raises(BrainSegError, match="Enhancing tumour lies outside CTV"):
        brainseg.plan("cavity", image, masks | {"enhancing": far, "gtv": cavity}, extras=extras)
    sitk.WriteImage(phantoms.ball(image, (0, 50, 0), 4), tmp_path / "masks/core.nii.gz")
    remade = brainseg.plan("cavity", image, tmp_path / "masks")
    assert nested(remade.masks, "core", "gtv", "ctv") and remade.volumes_cm3["core"]


def test_the_dti_guided_volume_is_named_as_research_and_replaces_nothing():
    inputs = {name: DTI.sample(name) for name in DTI.sample_sequences}
    result = brainseg.segment(
        "gbm-dti", inputs, extras=Extras(targets="estro-eano", dti_guided=True)
    )
    guided = next(s for s in result.structures if s.key == "ctv_dti")
    assert (guided.roi_name, guided.interpreted_type) == ("zCTV^DTI", "CONTROL")
    assert nested(result.masks, "p", "ctv_dti") and nested(result.masks, "core", "gtv")
    assert nested(result.masks | {"most": grown(result.masks["gtv"], 15)}, "ctv", "most")


@pytest.mark.parametrize(
    ("task", "extras", "cause"),
    [
        ("vs", {"targets": "eortc"}, "not for this task"),
        ("vs", {"ptv_margin_mm": 3}, "0 to 2 mm"),
        ("vs", {"organs": True, "prv_margin_mm": 30}, "between 0 and 20"),
        ("cavity", {"targets": "nccn"}, "not one of"),
        ("cavity", {"ctv_margin_mm": 10}, "need a preset"),
        ("cavity", {"targets": "eortc", "ptv_margin_mm": -1}, "between 0 and 50"),
        ("cavity", {"targets": "eortc", "ctv_margin_mm": float("nan")}, "between 0 and 50"),
        ("cavity", {"targets": "eortc", "dti_guided": True}, "gbm-dti"),
        ("cavity", {"targets": "rtog"}, "'flair'"),
        ("cavity", {"seg": True}, "as DICOM"),
    ],
)
def test_extras_that_cannot_be_made(task, extras, cause, tmp_path):
    with pytest.raises(BrainSegError, match=cause):
        brainseg.segment(
            task, {"t1c": get_task(task).sample("t1c")}, tmp_path / "out", extras=Extras(**extras)
        )
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[structures.gtv]\nnmae = 'x'", "'nmae' is not one of"),
        ("[structures.gtv]\ncolour = 'red'", "not a colour"),
        ("[structures.gtv]\ntype = 'TARGET'", "not one of"),
        ("[structures.gtv\n", "line 1"),
        ("[prv]\nbrainstam = 3", "'brainstam' under .prv. is not one of"),
        ("# ours\n[structures.cavity]\nname = 'GTV'", "line 3 gives 'cavity' the name"),
        ("[structures.ctv]\nname = 'x'\n[structures.pvt]\nname = 'y'", "line 3 names 'pvt'"),
        ("[destinations.tps]\nhost = 'a'\nport = 104", "lacks its ae_title"),
    ],
)
def test_a_mistake_in_the_site_settings_is_named(text, cause, tmp_path, monkeypatch, sample):
    (tmp_path / "site.toml").write_text(text)
    monkeypatch.setenv("BRAINSEG_SITE", str(tmp_path / "site.toml"))
    with pytest.raises(BrainSegError, match=cause):
        brainseg.segment("vs", {"t1c": sample})
