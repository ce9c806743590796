import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom.uid import ImplicitVRLittleEndian, MRImageStorage

from brainseg import BrainSegError, export_rtstruct, import_rtstruct
from builders import (
    dciodvfy_errors,
    edit_series,
    like,
    noise,
    on_grid_of,
    plastimatch_mask,
    polygon_volume_mm3,
    polygons,
    same_voxels,
    turned,
    volume,
    write_series,
)

SHAPE = (6, 40, 50)
Z, Y, X = np.indices(SHAPE)
RADIUS, ANGLE = np.hypot(X - 25, Y - 20), np.arctan2(Y - 20, X - 25)
MIDDLE = (Z > 0) & (Z < 4)
L_SHAPE = MIDDLE & (X > 4) & (Y > 2) & (((X < 9) & (Y < 25)) | ((X < 20) & (Y < 7)))


def export(tmp_path, array, image=None, name="GTV", fields=None, **options):
    image = image or noise(array.shape)
    series = write_series(tmp_path / "series", image, **(fields or {}))
    mask = like(image, array.astype(np.uint8))
    export_rtstruct(series, {name: mask}, tmp_path / "rs.dcm", **options)
    return tmp_path / "rs.dcm", mask


def read_back(tmp_path):
    ((_, file),) = import_rtstruct(tmp_path / "series", tmp_path / "rs.dcm", tmp_path / "masks")
    return sitk.ReadImage(file)


def test_every_value_fits_its_vr(tmp_path):
    image = noise(origin=(-1234.5678901234567, 1 / 3, 1e-17), direction=turned((11, 23, 37)))
    path, _ = export(tmp_path, L_SHAPE, image, name="n" * 70 + "\\", label="seventeen letters")
    dataset = pydicom.dcmread(path)
    for contour in dataset.ROIContourSequence[0].ContourSequence:
        assert max(map(len, contour.get_item("ContourData").value.strip().split(b"\\"))) <= 16
    assert len(dataset.StructureSetLabel) == 16
    assert len(dataset.StructureSetROISequence[0].ROIName) == 64
    assert dciodvfy_errors(path) == []


def test_a_contour_of_thousands_of_points_is_split_to_fit(tmp_path):
    comb = np.zeros((3, 120, 120), bool)
    comb[1] = True
    comb[1, 1::3, 1::3] = False
    path, mask = export(tmp_path, comb, noise(comb.shape, direction=turned((5, 9, 13))))
    dataset = pydicom.dcmread(path)
    sizes = [
        len(c.get_item("ContourData").value) for c in dataset.ROIContourSequence[0].ContourSequence
    ]
    assert dataset.file_meta.TransferSyntaxUID == ImplicitVRLittleEndian
    assert sum(map(len, polygons(path))) > 5000
    assert max(sizes) < 2**16
    assert same_voxels(mask, read_back(tmp_path))


@pytest.mark.parametrize(
    "array",
    [
        (Z == 2) & (X // 2 == 4) & (Y // 2 == 7),
        ((X - 9) * 0.7) ** 2 + ((Y - 9) * 0.9) ** 2 + ((Z - 2) * 2) ** 2 < 1.93**2,
        (Z == 2) & (X == 4) & (Y == 7),
        (X < 3) | (Z == 5),
    ],
    ids=["2x2", "0.03 cm3", "one voxel", "at the edge"],
)
def test_small_shapes_keep_their_volume(tmp_path, array):
    path, mask = export(tmp_path, array)
    assert polygon_volume_mm3(path, 2.0) == pytest.approx(array.sum() * 0.7 * 0.9 * 2.0, rel=1e-4)
    assert all(len(np.unique(points, axis=0)) >= 3 for points in polygons(path))
    assert same_voxels(mask, read_back(tmp_path))


HOLES = {
    "ring": MIDDLE & (RADIUS < 15) & (RADIUS > 7),
    "star": MIDDLE & (RADIUS < 17) & (8 + 4 * np.cos(5 * ANGLE) < RADIUS),
    "island": MIDDLE & (RADIUS < 17) & ((RADIUS > 10) | (RADIUS < 4)),
}


@pytest.mark.parametrize("name", HOLES)
@pytest.mark.parametrize("holes", ["keyhole", "nested"])
def test_holes_survive(tmp_path, name, holes):
    path, mask = export(tmp_path, HOLES[name], holes=holes)
    contours = pydicom.dcmread(path).ROIContourSequence[0].ContourSequence
    assert {contour.ContourGeometricType for contour in contours} == {"CLOSED_PLANAR"}
    assert len(contours) == 3 * (1 + (name == "island") + (holes == "nested"))
    assert same_voxels(mask, read_back(tmp_path))
    if holes == "keyhole":
        assert same_voxels(mask, plastimatch_mask(path, mask, tmp_path))


@pytest.mark.parametrize(
    "direction",
    [
        [[0, 0, -1], [1, 0, 0], [0, -1, 0]],
        [[1, 0, 0], [0, 0, 1], [0, -1, 0]],
        turned((20, -12, 31)),
        np.diag([-1, 1, 1]),
    ],
    ids=["sagittal", "coronal", "oblique", "mirrored"],
)
def test_contours_lie_in_their_own_slices(tmp_path, direction):
    path, mask = export(tmp_path, L_SHAPE, noise(direction=direction))
    slices = {
        (d := pydicom.dcmread(file)).SOPInstanceUID: d for file in (tmp_path / "series").iterdir()
    }
    corners = [(4.5, 2.5), (19.5, 2.5), (19.5, 6.5), (8.5, 6.5), (8.5, 24.5), (4.5, 24.5)]
    for contour, points in zip(
        pydicom.dcmread(path).ROIContourSequence[0].ContourSequence, polygons(path), strict=True
    ):
        image = slices[contour.ContourImageSequence[0].ReferencedSOPInstanceUID]
        normal = np.cross(*np.reshape(image.ImageOrientationPatient, (2, 3)))
        assert np.abs((points - image.ImagePositionPatient) @ normal).max() < 1e-3
        indices = np.round(
            [mask.TransformPhysicalPointToContinuousIndex(p) for p in points.tolist()], 3
        )
        staircase = np.linspace(corners, np.roll(corners, 1, 0), 200).reshape(-1, 2)
        apart = np.linalg.norm(indices[:, None, :2] - staircase, axis=2)
        assert apart.min(1).max() < 0.45 and apart[:, : len(corners)].min(0).max() < 0.7
        assert set(indices[:, 2]) <= {1, 2, 3}


@pytest.mark.parametrize("seed", range(12))
def test_random_masks_on_random_grids_come_back_identical(tmp_path, seed):
    generator = np.random.default_rng(seed)
    shape = tuple(generator.integers(4, 18, 3))
    direction = turned(generator.uniform(-180, 180, 3)) * generator.choice([-1, 1], 3)
    image = noise(
        shape,
        spacing=generator.uniform(0.3, 5, 3),
        origin=generator.uniform(-900, 900, 3),
        direction=direction,
    )
    _, mask = export(tmp_path, generator.random(shape) < generator.uniform(0.05, 0.9), image)
    assert same_voxels(mask, read_back(tmp_path))


def test_the_whole_chain_of_references(tmp_path):
    path, _ = export(tmp_path, L_SHAPE)
    dataset = pydicom.dcmread(path)
    images = [pydicom.dcmread(file) for file in (tmp_path / "series").iterdir()]
    (frame,) = dataset.ReferencedFrameOfReferenceSequence
    (study,) = frame.RTReferencedStudySequence
    (series,) = study.RTReferencedSeriesSequence
    assert frame.FrameOfReferenceUID == dataset.FrameOfReferenceUID == images[0].FrameOfReferenceUID
    assert study.ReferencedSOPInstanceUID == dataset.StudyInstanceUID == images[0].StudyInstanceUID
    assert series.SeriesInstanceUID == images[0].SeriesInstanceUID != dataset.SeriesInstanceUID
    assert dataset.SOPInstanceUID not in {image.SOPInstanceUID for image in images}
    referenced = {
        (i.ReferencedSOPClassUID, i.ReferencedSOPInstanceUID) for i in series.ContourImageSequence
    }
    assert referenced == {(MRImageStorage, image.SOPInstanceUID) for image in images}
    assert dciodvfy_errors(images[0].filename) == []


def test_a_missing_frame_uid_is_refused(tmp_path):
    with pytest.raises(BrainSegError, match="FrameOfReferenceUID"):
        export(tmp_path, L_SHAPE, fields={"FrameOfReferenceUID": None})
    assert [path.name for path in tmp_path.iterdir()] == ["series"]


@pytest.mark.parametrize(
    ("charset", "name", "roi"),
    [
        ("ISO_IR 100", "Muñoz^José", "Lesión __"),
        ("ISO_IR 192", "山田^太郎", "Lesión 腫瘍"),
        (["", "ISO 2022 IR 87"], "Yamada^Tarou=山田^太郎=やまだ^たろう", "Lesion 腫瘍"),
        (None, "Plain^Name", "Lesión 腫瘍"),
    ],
)
def test_names_and_character_sets_arrive_unchanged(tmp_path, charset, name, roi):
    fields = {"SpecificCharacterSet": charset, "PatientName": name}
    path, _ = export(tmp_path, L_SHAPE, name="Lesión 腫瘍", fields=fields)
    written, source = pydicom.dcmread(path), pydicom.dcmread(tmp_path / "series/0001.dcm")
    assert written.get_item("PatientName").value == source.get_item("PatientName").value
    assert written.PatientName == name
    assert written.SpecificCharacterSet == (charset or "ISO_IR 192")
    assert written.StructureSetROISequence[0].ROIName == roi


def test_absent_type_2_fields_are_written_empty(tmp_path):
    absent = (
        "StudyDate",
        "StudyTime",
        "StudyID",
        "PatientBirthDate",
        "PatientSex",
        "AccessionNumber",
    )
    series = edit_series(
        write_series(tmp_path / "series", noise()), lambda d, _: [d.pop(k) for k in absent]
    )
    export_rtstruct(series, {"GTV": like(noise(), L_SHAPE.astype(np.uint8))}, tmp_path / "rs.dcm")
    assert all(pydicom.dcmread(tmp_path / "rs.dcm")[keyword].is_empty for keyword in absent)
    assert dciodvfy_errors(tmp_path / "rs.dcm") == []


def test_names_types_and_status(tmp_path):
    series, mask = (
        write_series(tmp_path / "series", noise()),
        like(noise(), L_SHAPE.astype(np.uint8)),
    )
    masks = [
        ("ctv", mask),
        ("CTV", mask),
        ("CTV", mask),
        ("Eye", mask),
        ("Ring", mask),
        ("None", mask * 0),
    ]
    empty = export_rtstruct(
        series,
        masks,
        tmp_path / "rs.dcm",
        types={"Ring": "avoidance"},
        algorithms={"Eye": "AUTOMATIC"},
    )
    dataset = pydicom.dcmread(tmp_path / "rs.dcm")
    assert empty == ["None"]
    assert [roi.ROIName for roi in dataset.StructureSetROISequence] == [
        "ctv",
        "CTV_2",
        "CTV_3",
        "Eye",
        "Ring",
    ]
    assert [o.RTROIInterpretedType for o in dataset.RTROIObservationsSequence] == ["CTV"] * 3 + [
        "ORGAN",
        "AVOIDANCE",
    ]
    assert [roi.ROIGenerationAlgorithm for roi in dataset.StructureSetROISequence][2:4] == [
        "SEMIAUTOMATIC",
        "AUTOMATIC",
    ]
    assert dataset.ApprovalStatus == "UNAPPROVED"


def test_a_mask_in_another_axis_order_lands_in_the_same_place(tmp_path):
    series, mask = (
        write_series(tmp_path / "series", noise()),
        like(noise(), L_SHAPE.astype(np.uint8)),
    )
    export_rtstruct(series, {"GTV": sitk.DICOMOrient(mask, "IRA")}, tmp_path / "rs.dcm")
    assert same_voxels(mask, on_grid_of(mask, read_back(tmp_path)))


@pytest.mark.parametrize(
    ("mask", "cause"),
    [
        (volume(L_SHAPE.astype(np.uint8), origin=(5, 11.25, 30)), "outside the images"),
        (volume((L_SHAPE * Z).astype(np.uint8)), "several values"),
        (
            volume(
                (L_SHAPE & (Z == 1) | (X > 30) & (Y > 30) & (Z == 4)).astype(np.uint8),
                (0.7, 0.9, 0.3),
                (-20.5, 11.25, 31.7),
            ),
            "between the slices",
        ),
        (volume(np.zeros(SHAPE, np.uint8)), "empty"),
    ],
)
def test_masks_that_would_be_misread_are_refused(tmp_path, mask, cause):
    with pytest.raises(BrainSegError, match=cause):
        export_rtstruct(
            write_series(tmp_path / "series", noise()),
            {"GTV": mask},
            tmp_path / "rs.dcm",
            same_frame=True,
        )
    assert not (tmp_path / "rs.dcm").exists()


def test_export_replaces_only_its_own_files(tmp_path):
    path, mask = export(tmp_path, L_SHAPE)
    export_rtstruct(tmp_path / "series", {"Again": mask}, path)
    assert pydicom.dcmread(path).StructureSetROISequence[0].ROIName == "Again"
    with pytest.raises(BrainSegError, match="not a draft from BrainSeg"):
        export_rtstruct(tmp_path / "series", {"GTV": mask}, tmp_path / "series/0001.dcm")
