import copy

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom.dataelem import RawDataElement
from pydicom.uid import ExplicitVRLittleEndian

from brainseg import BrainSegError, export_rtstruct, import_rtstruct
from brainseg.core.grids import Grid
from brainseg.io.image_file import read_label_map
from builders import dice, like, noise, same_voxels, turned, write_series

FRAME = {"FrameOfReferenceUID": "1.2.3.4"}


@pytest.fixture
def ring(tmp_path):
    image = noise((24, 50, 50), spacing=(1, 1, 2), origin=(-25, -25, -23))
    z, y, x = np.indices((24, 50, 50))
    radius = np.sqrt((x - 28) ** 2 + (y - 22) ** 2 + (2 * z - 24) ** 2)
    mask = like(image, ((radius < 16) & (radius > 6)).astype(np.uint8))
    series = write_series(tmp_path / "series", image, **FRAME)
    export_rtstruct(series, {"Ring": mask}, tmp_path / "rs.dcm", holes="nested")
    return mask


def masks_of(series, rtstruct, out):
    return {
        name: file and sitk.ReadImage(file) for name, file in import_rtstruct(series, rtstruct, out)
    }


def test_xor_loops_degenerate_contours_and_un(tmp_path, ring):
    dataset = pydicom.dcmread(tmp_path / "rs.dcm")
    contours = dataset.ROIContourSequence[0].ContourSequence
    for count in (1, 2):
        contours.append(copy.deepcopy(contours[0]))
        contours[-1].ContourData = contours[0].ContourData[: 3 * count]
    for contour in contours:
        contour.ContourGeometricType = "CLOSEDPLANAR_XOR"
    dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    pydicom.dcmwrite(tmp_path / "rs.dcm", dataset, implicit_vr=False, little_endian=True)
    dataset = pydicom.dcmread(tmp_path / "rs.dcm")
    for contour in dataset.ROIContourSequence[0].ContourSequence:
        raw = contour.get_item("ContourData")
        contour._dict[raw.tag] = RawDataElement(
            raw.tag, "UN", raw.length, raw.value, 0, False, True
        )
    dataset.save_as(tmp_path / "rs.dcm")
    assert b"\x06\x30\x50\x00UN" in (tmp_path / "rs.dcm").read_bytes()
    assert same_voxels(
        ring, masks_of(tmp_path / "series", tmp_path / "rs.dcm", tmp_path / "out")["Ring"]
    )


@pytest.mark.parametrize("degrees", [(0, 0, 0), (0, 0, 25), (90, 0, 0), (20, 30, 0)])
def test_contours_from_another_series_of_the_frame(tmp_path, ring, degrees):
    direction = turned(degrees)
    other = noise(
        (80, 80, 80), spacing=(0.7,) * 3, origin=direction @ ([-27.83] * 3), direction=direction
    )
    series = write_series(tmp_path / "other", other, **FRAME)
    dataset, angles = pydicom.dcmread(tmp_path / "rs.dcm"), np.linspace(0, 2 * np.pi, 200)
    for contour in dataset.ROIContourSequence[0].ContourSequence:  # make each a true circle
        x, y, height = contour.ContourData[:3]
        radius = np.sqrt((16 if np.hypot(x - 3, y + 3) > 7 else 6) ** 2 - (height - 1) ** 2)
        circle = [3 + radius * np.cos(angles), radius * np.sin(angles) - 3, 0 * angles + height]
        contour.ContourData = np.transpose(circle).round(4).ravel().tolist()
    dataset.save_as(tmp_path / "rs.dcm")
    x, y, z = np.moveaxis(Grid.of(other).points(), -1, 0)
    radius = np.sqrt((x - 3) ** 2 + (y + 3) ** 2 + (2 * np.round((z - 1) / 2)) ** 2)
    slabs = like(other, ((radius < 16) & (radius > 6)).astype(np.uint8))
    assert dice(masks_of(series, tmp_path / "rs.dcm", tmp_path / "out")["Ring"], slabs) > 0.99


@pytest.mark.parametrize(
    ("fields", "cause"), [({}, "another frame"), (FRAME | {"PatientID": "2"}, "one patient")]
)
def test_another_frame_or_patient_is_refused(tmp_path, ring, fields, cause):
    with pytest.raises(BrainSegError, match=cause):
        import_rtstruct(
            write_series(tmp_path / "other", noise(), **fields),
            tmp_path / "rs.dcm",
            tmp_path / "out",
        )
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("drawn", "filled"), [([2, 14], [2, 14]), ([2, 3, 4, 5, 8, 11, 14], range(2, 15))]
)
def test_distant_planes_stay_apart_and_thick_ones_join(tmp_path, drawn, filled):
    image, array = noise((18, 20, 20)), np.zeros((18, 20, 20), np.uint8)
    array[drawn, 5:9, 5:9] = 1
    export_rtstruct(
        write_series(tmp_path / "a", image, **FRAME), {"x": like(image, array)}, tmp_path / "rs.dcm"
    )
    dataset = pydicom.dcmread(tmp_path / "rs.dcm")
    del dataset.RTROIObservationsSequence
    dataset.save_as(tmp_path / "rs.dcm")
    mask = masks_of(
        write_series(tmp_path / "b", image, **FRAME), tmp_path / "rs.dcm", tmp_path / "out"
    )["x"]
    assert np.flatnonzero(sitk.GetArrayFromImage(mask).any((1, 2))).tolist() == list(filled)


def test_a_cut_off_file_is_refused(tmp_path, ring):
    whole = (tmp_path / "rs.dcm").read_bytes()
    (tmp_path / "rs.dcm").write_bytes(whole[: len(whole) * 3 // 4])
    with pytest.raises(BrainSegError, match="damaged"):
        import_rtstruct(tmp_path / "series", tmp_path / "rs.dcm", tmp_path / "out")


def test_roi_names_stay_inside_the_folder(tmp_path, ring):
    export_rtstruct(
        tmp_path / "series",
        {"../up": ring, "a/b": ring, "A:B": ring, "con": ring},
        tmp_path / "rs.dcm",
    )
    written = import_rtstruct(tmp_path / "series", tmp_path / "rs.dcm", tmp_path / "out")
    assert [file.name for _, file in written] == [
        "_up.nii.gz",
        "a_b.nii.gz",
        "A_B_2.nii.gz",
        "_con.nii.gz",
    ]


def test_gammaplan_contours_drawn_on_the_t2(tmp_path, data, vs_dicom, vs_truth):
    masks = masks_of(vs_dicom, data / "rtstruct/gammaplan-VS-SEG-001-on-t2.dcm", tmp_path / "out")
    assert dice(masks["TV"], vs_truth) > 0.93


def test_eclipse_rois_that_were_never_drawn_get_no_mask(tmp_path, unpack):
    path = next(unpack("rtstruct/eclipse-prostate-phantom").rglob("*.dcm"))
    dataset = pydicom.dcmread(path)
    fields = {
        "PatientID": dataset.PatientID,
        "PatientName": dataset.PatientName,
        "FrameOfReferenceUID": dataset.StructureSetROISequence[0].ReferencedFrameOfReferenceUID,
    }
    contours = dataset.ROIContourSequence[1].ContourSequence
    loops = [np.reshape(contour.ContourData, (-1, 3)).astype(float) for contour in contours]
    series = write_series(
        tmp_path / "grid",
        noise((100, 100, 100), spacing=(1.1,) * 3, origin=loops[10].mean(0) - 55),
        **fields,
    )
    masks = masks_of(series, path, tmp_path / "out")
    area = sum(np.linalg.norm(np.cross(loop, np.roll(loop, 1, 0)).sum(0)) / 2 for loop in loops)
    step = np.median(np.diff(np.unique([loop[0, 2] for loop in loops])))
    assert sitk.GetArrayFromImage(masks["Bladder"]).sum() * 1.1**3 == pytest.approx(
        area * step, rel=0.03
    )
    assert masks["CTV"] is None
    assert not (tmp_path / "out/CTV.nii.gz").exists()


def test_mim_structure_set_in_the_folder_of_its_images(tmp_path, unpack):
    folder = unpack("rtstruct/mim-phantom")
    masks = masks_of(folder, next(folder.rglob("rt.dcm")), tmp_path / "out")
    assert [mask.GetSize() for mask in masks.values()] == [(512, 512, 5)] * 4


@pytest.mark.filterwarnings("ignore:The value length")  # the term is longer than DICOM allows
def test_planes_that_the_planning_system_interpolated_are_read(tmp_path, ring):
    dataset = pydicom.dcmread(tmp_path / "rs.dcm")
    for contour in dataset.ROIContourSequence[0].ContourSequence:
        if round(contour.ContourData[2]) % 4 == 1:
            contour.ContourGeometricType = "INTERPOLATED_PLANAR"
    dataset.save_as(tmp_path / "rs.dcm")
    assert b"INTERPOLATED" in (tmp_path / "rs.dcm").read_bytes()
    read = masks_of(tmp_path / "series", tmp_path / "rs.dcm", tmp_path / "out")
    assert same_voxels(ring, read["Ring"])


def test_scaled_floats_are_the_nearest_labels(tmp_path, ring):
    inside = sitk.GetArrayFromImage(ring)
    scaled = like(ring, inside * np.random.default_rng(0).choice([0.999, 1.0], inside.shape))
    export_rtstruct(tmp_path / "series", {"Ring": scaled}, tmp_path / "rs.dcm")
    read = masks_of(tmp_path / "series", tmp_path / "rs.dcm", tmp_path / "out")
    assert same_voxels(ring, read["Ring"])
    sitk.WriteImage(scaled * 4, path := tmp_path / "labels.nii.gz")
    assert np.array_equal(sitk.GetArrayFromImage(read_label_map(path)), inside * 4)
    sitk.WriteImage(sitk.SmoothingRecursiveGaussian(scaled, 2), path)
    with pytest.raises(BrainSegError, match="between its labels"):
        read_label_map(path)
