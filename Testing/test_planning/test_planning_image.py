import highdicom
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from scipy import ndimage

import brainseg
import phantoms
from brainseg import BrainSegError, CannotJudgeError, Extras
from brainseg.cli import main
from brainseg.core.record import ResultRecord
from brainseg.core.structures import SCHWANNOMA
from brainseg.io.dicom.seg import write_seg
from brainseg.io.scan import read_series
from brainseg.tasks.registry import get_task
from builders import (
    dciodvfy_errors,
    dice,
    edit_series,
    like,
    moved,
    noise,
    plastimatch_mask,
    polygons,
    turned,
    write_series,
)

pytestmark = pytest.mark.usefixtures("remembered_networks")


@pytest.fixture(scope="module")
def labels(data):
    return sitk.ReadImage(data / "heads/label-maps/head-10.nii.gz")


@pytest.fixture(scope="module")
def mr(labels):
    return phantoms.scanned(phantoms.painted(labels), (1.0, 1.0, 1.5), noise=4)


def ct_of(labels, motion, slice_mm=2.0):
    ideal = phantoms.painted(labels, ct=True)
    return phantoms.scanned(ideal, (1.0, 1.0, slice_mm), motion, noise=5, air=-1000, more_mm=30)


@pytest.mark.parametrize(
    ("degrees", "shift", "slice_mm"),
    [((12, -5, 7), (30, -140, 600), 1.5), ((-20, 3, -9), (4, 6, -9), 3.0)],
)
def test_contours_land_on_the_ct_within_a_millimetre(
    labels, mr, tmp_path, degrees, shift, slice_mm
):
    motion = phantoms.rigid(degrees, shift, phantoms.middle(mr))
    ct = write_series(tmp_path / "mr", mr) and phantoms.write_ct(
        tmp_path / "ct", ct_of(labels, motion, slice_mm)
    )
    centres = phantoms.middle(mr) + np.array([[35, -20, 30], [-30, 45, 10]])
    masks = {
        key: phantoms.ball(mr, at, 9) for key, at in zip(("core", "cavity"), centres, strict=True)
    }
    extras, out = Extras(planning_image=tmp_path, targets="estro-eano"), tmp_path / ".out"
    result = brainseg.plan("cavity", tmp_path / "mr", masks, out, extras=extras)

    for corner in phantoms.middle(mr) + 70 * np.vstack([np.eye(3), -np.eye(3)]):
        found = (result.planning.from_reference @ [*corner, 1])[:3]
        assert np.linalg.norm(found - motion.TransformPoint(corner.tolist())) < 1
    assert not dciodvfy_errors(out / "rtstruct.dcm")
    written, series = pydicom.dcmread(out / "rtstruct.dcm"), read_series(ct)
    assert written.FrameOfReferenceUID == series.header.FrameOfReferenceUID
    height_of = {each.sop_instance_uid: each.position[2] for each in series.slices}
    for contour in (c for roi in written.ROIContourSequence for c in roi.ContourSequence):
        (image,) = contour.ContourImageSequence
        assert image.ReferencedSOPClassUID.name == "CT Image Storage"
        assert contour.ContourData[2] == pytest.approx(
            height_of[image.ReferencedSOPInstanceUID], abs=1e-3
        )
    brainseg.import_rtstruct(ct, out / "rtstruct.dcm", tmp_path / ".read")
    read = {path.name[:-7]: sitk.ReadImage(path) for path in (tmp_path / ".read").glob("*.gz")}
    for name, centre in zip(("GTVp^Core", "GTVsb"), centres, strict=True):
        assert (
            np.linalg.norm(phantoms.centroid(read[name]) - motion.TransformPoint(centre.tolist()))
            < 1
        )
    gtv, ctv, ptv = (sitk.GetArrayFromImage(read[name]) for name in ("GTV", "CTV", "PTV"))
    assert (gtv <= ctv).all() and (ctv <= ptv).all()
    assert "Alignment, axial" in (out / "report.html").read_text()


def test_another_patients_ct_is_refused_by_its_name_and_by_its_anatomy(data, labels, mr, tmp_path):
    masks, still = (
        {"core": phantoms.ball(mr, phantoms.middle(mr), 9)},
        phantoms.rigid((0, 0, 0), (0, 0, 0)),
    )
    write_series(tmp_path / "mr", mr)
    phantoms.write_ct(tmp_path / "ct", ct_of(labels, still, 3.0), PatientID="T2")
    with pytest.raises(BrainSegError, match="not all of one patient"):
        brainseg.plan(
            "cavity", tmp_path / "mr", masks, extras=Extras(planning_image=tmp_path / "ct")
        )
    other = ct_of(sitk.ReadImage(data / "heads/label-maps/head-20.nii.gz"), still)
    with pytest.raises(CannotJudgeError, match="cannot be registered with confidence"):
        brainseg.plan("cavity", mr, masks, extras=Extras(planning_image=other))


def test_a_real_mr_matches_a_ct_made_from_its_labels_and_not_a_real_strangers(data, unpack):
    case = data / "heads/ixi-test/IXI130"
    mr, labels = sitk.ReadImage(case / "t1.nii.gz"), sitk.ReadImage(case / "labels.nii.gz")
    numbers = sitk.GetArrayFromImage(labels)
    outside_mm = 2 * ndimage.distance_transform_edt(numbers == 0)
    fluid, white = np.isin(numbers, (1, 4, 11, 46, 49, 50, 51, 52)), np.isin(numbers, range(81, 96))
    values = np.select(
        [fluid, white, numbers > 0, outside_mm < 7, outside_mm < 13], [10, 28, 36, 1100, 20], -1000
    )
    motion = phantoms.rigid((10, 4, -6), (20, -100, 300))
    ct = phantoms.scanned(
        like(mr, values.astype(np.float32)), (0.9, 0.9, 2.5), motion, 5, air=-1000
    )
    masks = {"core": phantoms.ball(mr, phantoms.middle(mr), 9)}
    placed = brainseg.plan("cavity", mr, masks, extras=Extras(planning_image=ct)).planning
    expected = motion.TransformPoint(phantoms.centroid(masks["core"]).tolist())
    assert np.linalg.norm(phantoms.centroid(placed.masks["core"]) - expected) < 1.5

    folder = next(unpack("dicom/head-ct-gantry-tilt").rglob("*.dcm")).parent
    stranger = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)))
    with pytest.raises(CannotJudgeError, match="cannot be registered with confidence"):
        brainseg.plan("cavity", mr, masks, extras=Extras(planning_image=stranger))


def test_another_mr_can_be_the_planning_image(sample, sample_truth, tmp_path):
    motion = phantoms.rigid((4, 2, -6), (10, 20, -30))
    second = write_series(tmp_path / "mr", phantoms.scanned(sample, (1.0, 1.0, 1.0), motion, 2))
    result = brainseg.segment(
        "vs", {"t1c": sample}, tmp_path / "out", extras=Extras(planning_image=second)
    )
    on_second = plastimatch_mask(
        tmp_path / "out/rtstruct.dcm", result.planning.scan.image, tmp_path
    )
    expected = motion.TransformPoint(phantoms.centroid(sample_truth).tolist())
    assert np.linalg.norm(phantoms.centroid(on_second) - expected) < 1
    assert "identity_unconfirmed" in [finding.code for finding in result.findings]


@pytest.fixture(scope="module")
def oblique(tmp_path_factory):
    """A result with every kind of DICOM output, for a patient whose name holds markup."""
    folder = tmp_path_factory.mktemp("oblique")
    image = moved(sitk.ReadImage(get_task("vs").sample("t1c")), turned((14, -6, 9)))
    fields = {
        "SpecificCharacterSet": "ISO_IR 100",
        "PatientName": "Muñoz^<script>alert(1)</script>",
    }
    exam = write_series(folder / "exam", image, **fields)
    edit_series(exam, lambda dataset, _: [dataset.pop(k) for k in ("StudyID", "PatientSex")])
    options = ["--seg", "--axial-reformat", "--organs", "--name-patient"]
    assert main(["segment", "vs", "--t1c", str(exam), "--out", str(folder / "out"), *options]) == 0
    return exam, folder / "out"


def test_an_axial_reformat_has_its_own_axial_structure_set(oblique, tmp_path):
    exam, out = oblique
    source, axial = read_series(exam), read_series(out / "axial")
    assert axial.header.ImageOrientationPatient == [1, 0, 0, 0, 1, 0]
    assert axial.header.FrameOfReferenceUID == source.header.FrameOfReferenceUID
    assert axial.header.SeriesInstanceUID != source.header.SeriesInstanceUID
    assert all(np.ptp(points[:, 2]) == 0 for points in polygons(out / "axial/rtstruct.dcm"))
    assert not dciodvfy_errors(out / "axial/rtstruct.dcm") + dciodvfy_errors(out / "axial/0020.dcm")
    (_, file), *_ = brainseg.import_rtstruct(out / "axial", out / "axial/rtstruct.dcm", tmp_path)
    mask, image = sitk.ReadImage(file), axial.read_image()
    assert dice(sitk.ReadImage(out / "masks/schwannoma.nii.gz"), mask) > 0.9
    values = sitk.GetArrayFromImage(image)
    assert values[sitk.GetArrayFromImage(mask) > 0].mean() > 1.5 * np.median(values[values > 0])


def test_highdicom_reads_the_seg_back_identical(oblique):
    exam, out = oblique
    seg, series = highdicom.seg.segread(out / "seg.dcm"), read_series(exam)
    uids = [each.sop_instance_uid for each in series.slices]
    read = seg.get_pixels_by_source_instance(uids, assert_missing_frames_are_empty=True)
    assert [s.SegmentLabel for s in seg.SegmentSequence[:2]] == ["GTVp^Schwannoma", "Brainstem"]
    for layer, key in enumerate(("schwannoma", "brainstem")):
        assert np.array_equal(
            read[..., layer], sitk.GetArrayFromImage(sitk.ReadImage(out / f"masks/{key}.nii.gz"))
        )
    assert seg.PatientName == series.header.PatientName
    assert seg.FrameOfReferenceUID == series.header.FrameOfReferenceUID
    assert not dciodvfy_errors(out / "seg.dcm")


def test_a_seg_of_one_slice_on_a_blemished_japanese_series(tmp_path):
    def blemish(dataset, index):
        dataset.update({"PatientSex": "U", "PatientBirthDate": "00000000"})
        dataset.ImageOrientationPatient = [1, index * 1e-6, 0, 0, 1, 0]

    image, name = noise(), "Yamada^Tarou=山田^太郎"
    fields = {"SpecificCharacterSet": ["", "ISO 2022 IR 87"], "PatientName": name}
    series = read_series(edit_series(write_series(tmp_path / "exam", image, **fields), blemish))
    inside = np.zeros((6, 40, 50), np.uint8)
    inside[3, 5:9, 7:12] = 1
    record = ResultRecord(task="vs", structures={}, findings=[], models=[])
    write_seg(tmp_path / "seg.dcm", series, {SCHWANNOMA: like(image, inside)}, record)
    seg = highdicom.seg.segread(tmp_path / "seg.dcm")
    assert seg.PatientName == name
    assert seg.get_volume().array.sum() * seg.get_volume().voxel_volume == pytest.approx(20 * 1.26)


def test_the_report_names_a_patient_only_on_request_and_as_text(oblique, tmp_path):
    exam, out = oblique
    page = (out / "report.html").read_text()
    assert "Muñoz &lt;script&gt;alert(1)" in page and "<script" not in page
    assert "http" not in page and "where the model is unsure" in page
    brainseg.segment("vs", {"t1c": exam}, tmp_path)
    assert "Muñoz" not in (tmp_path / "report.html").read_text()


def test_each_mask_is_exported_only_on_its_own_image(sample, sample_dicom, tmp_path):
    motion = phantoms.rigid((4, 2, -6), (3, 5, -4))
    second = write_series(tmp_path / "b", phantoms.scanned(sample, (1.0, 1.0, 1.0), motion, 2))
    extras, out = brainseg.Extras(planning_image=second), tmp_path / "out"
    brainseg.segment("vs", {"t1c": sample_dicom}, out, extras=extras)
    for folder, own, other in (
        (out, sample_dicom, second),
        (out / "planning", second, sample_dicom),
    ):
        masks = {"GTV": folder / "masks/schwannoma.nii.gz"}
        assert brainseg.export_rtstruct(own, masks, tmp_path / "rs.dcm") == []
        with pytest.raises(brainseg.BrainSegError, match="another image|on the planning image"):
            brainseg.export_rtstruct(other, masks, tmp_path / "rs.dcm")
