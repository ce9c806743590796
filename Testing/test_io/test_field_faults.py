"""Exports as archives and converters really write them."""

import locale
import shutil
import sys
import zipfile

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom.dataelem import RawDataElement
from pydicom.tag import Tag

import brainseg
import phantoms
from brainseg import BrainSegError
from brainseg.cli import main
from brainseg.core import limits
from brainseg.core.errors import DoubtfulPatientError
from brainseg.io.contours import read_contours
from brainseg.io.dicom.objects import item
from brainseg.io.dicom.patients import check_same_patient
from brainseg.io.paths import for_itk
from brainseg.io.scan import read_series
from builders import (
    dciodvfy_errors,
    edit_series,
    noise,
    polygons,
    same_voxels,
    volume,
    write_series,
)

IMAGE = noise()
CENTRE, RADIUS = np.array([2.0, 35.0, 55.0]), 11


def ball_as_ct(folder, heights, tilt_degrees):
    """The table moves along z, and the slices lean with the gantry."""
    tilt = np.radians(tilt_degrees)
    across, down = np.array([1, 0, 0]), np.array([0, np.cos(tilt), -np.sin(tilt)])
    rows, columns = np.indices((70, 60))[..., None]

    def place(dataset, index):
        first = np.array([-20, 10, 30 + heights[index] + 25 * np.sin(tilt)])
        points = first + 0.8 * (columns * across + rows * down)
        values = 500 * (RADIUS + 0.5 - np.linalg.norm(points - CENTRE, axis=-1)).clip(0, 1)
        dataset.PixelData = (values - 100).astype("<i2").tobytes()
        dataset.ImagePositionPatient = first.round(4).tolist()
        dataset.ImageOrientationPatient = [*across.tolist(), *down.round(8).tolist()]

    blank = volume(np.zeros((len(heights), 70, 60), np.int16), (0.8, 0.8, 1))
    return edit_series(phantoms.write_ct(folder, blank), place)


@pytest.mark.parametrize("tilt", [0, 18])
@pytest.mark.parametrize(
    "gaps", [[2] * 25, [1.25] * 20 + [3.75] * 8, [2.5] * 9 + [3.1] + [4] * 7 + [1] * 4], ids=str
)
def test_contours_land_on_a_tilted_or_uneven_cts_own_slices(tmp_path, gaps, tilt):
    folder = ball_as_ct(tmp_path / "ct", np.r_[0, np.cumsum(gaps)], tilt)
    image = read_series(folder).read_image()
    assert np.linalg.norm(phantoms.centroid(image > 150) - CENTRE) < 0.4
    brainseg.export_rtstruct(
        folder, {"Ball": phantoms.ball(image, CENTRE, RADIUS)}, tmp_path / "rs.dcm"
    )
    slices = {(d := pydicom.dcmread(file)).SOPInstanceUID: d for file in folder.iterdir()}
    contours = pydicom.dcmread(tmp_path / "rs.dcm").ROIContourSequence[0].ContourSequence
    for contour, points in zip(contours, polygons(tmp_path / "rs.dcm"), strict=True):
        own = slices[contour.ContourImageSequence[0].ReferencedSOPInstanceUID]
        normal = np.cross(*np.reshape(own.ImageOrientationPatient, (2, 3)))
        assert np.abs((points - own.ImagePositionPatient) @ normal).max() < 1e-3
        assert np.abs(np.linalg.norm(points - CENTRE, axis=1) - RADIUS).max() < 0.75
    assert not dciodvfy_errors(tmp_path / "rs.dcm")
    ((_, file),) = brainseg.import_rtstruct(folder, tmp_path / "rs.dcm", tmp_path / "masks")
    mask = sitk.ReadImage(file)
    cm3 = sitk.GetArrayViewFromImage(mask).sum() * np.prod(mask.GetSpacing()) / 1000
    assert cm3 == pytest.approx(4.19 * RADIUS**3 / 1000, rel=0.04)
    assert np.linalg.norm(phantoms.centroid(mask) - CENTRE) < 0.6


def test_the_real_tilted_ct_opens_with_its_true_positions(unpack):
    series = read_series(unpack("dicom/head-ct-gantry-tilt"))
    image = series.read_image()
    for each in series.slices[::5]:
        dataset = pydicom.dcmread(each.path)
        values = dataset.pixel_array * dataset.RescaleSlope + dataset.RescaleIntercept
        pixels = np.random.default_rng(0).integers(len(values) // 4, 3 * len(values) // 4, (300, 2))
        steps = np.reshape(dataset.ImageOrientationPatient, (2, 3)) * dataset.PixelSpacing[0]
        found = [
            image.EvaluateAtPhysicalPoint(p)
            for p in (dataset.ImagePositionPatient + pixels @ steps).tolist()
        ]
        assert np.corrcoef(found, values[pixels[:, 1], pixels[:, 0]].clip(-1024))[0, 1] > 0.98


@pytest.mark.parametrize(
    "fields",
    [
        [{"ImageType": ["DERIVED", "PRIMARY", kind]} for kind in "WF"],
        [{"EchoTime": 12}, {"EchoTime": 96}],
        [{"ContrastBolusAgent": ""}, {"ContrastBolusAgent": "Gadovist"}],
        [{}, {}],
    ],
    ids=["Dixon", "echoes", "agent", "only their order"],
)
def test_the_volumes_of_one_series_are_told_apart(tmp_path, fields):
    images, study = (
        [IMAGE, 900 - IMAGE],
        {"StudyInstanceUID": "1.2.3", "FrameOfReferenceUID": "1.2.4"},
    )
    for number, (image, own) in enumerate(zip(images, fields, strict=True)):
        own = own | {"SeriesInstanceUID": "1.2.5", "SeriesNumber": 4}
        edit_series(
            write_series(tmp_path / str(number), image, **study),
            lambda d, i, own=own, number=number: d.update(own | {"InstanceNumber": 2 * i + number}),
        )
    with pytest.raises(BrainSegError, match=r"(?s)series 4\.1.*series 4\.2"):
        read_series(tmp_path)
    for number, image in enumerate(images, 1):
        assert same_voxels(image, read_series(tmp_path, f"4.{number}").read_image())


def test_stray_pictures_damage_elsewhere_and_mac_files_are_passed_over(tmp_path):
    series = write_series(tmp_path / "1", IMAGE)
    picture = pydicom.dcmread(series / "0003.dcm")
    picture.ImageType, picture.SOPInstanceUID = (
        ["DERIVED", "SECONDARY", "PROJECTION IMAGE"],
        "1.2.9",
    )
    picture.save_as(series / "picture.dcm")
    for name, damage in (("comma", b"0,90000000"), ("word", b"not a size")):
        picture.SeriesInstanceUID = f"1.2.{len(name)}"
        picture.save_as(file := series / name)
        file.write_bytes(file.read_bytes().replace(b"0.90000000", damage))
    (series / "._0001.dcm").write_bytes(b"\x00\x05\x16\x07" + bytes(200))
    assert same_voxels(IMAGE, read_series(tmp_path).read_image())
    sitk.WriteImage(IMAGE > 800, tmp_path / "core.nii.gz")
    (tmp_path / "._core.nii.gz").write_bytes(b"\x00\x05\x16\x07")
    assert list(read_contours(tmp_path)) == ["core"]


@pytest.mark.parametrize(
    ("vr", "text"),
    [
        ("LO", b"0.9\\0.7 "),
        ("UN", b"0.9\\0.7 "),
        ("OB", b"0.9\\0.7\0"),
        ("DS", b"0,9\\0,7 "),
        ("FD", np.array([0.9, 0.7]).tobytes()),
    ],
)
def test_a_number_under_the_wrong_vr(tmp_path, vr, text):
    for path in write_series(tmp_path, IMAGE).iterdir():
        dataset = pydicom.dcmread(path)
        dataset.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRLittleEndian
        pydicom.dcmwrite(path, dataset, implicit_vr=False, little_endian=True)
        dataset, tag = pydicom.dcmread(path), Tag("PixelSpacing")
        dataset._dict[tag] = RawDataElement(tag, vr, len(text), text, 0, False, True)
        dataset.save_as(path)
    assert read_series(tmp_path).read_image().GetSpacing() == pytest.approx(IMAGE.GetSpacing())


@pytest.mark.parametrize(("padding", "signed"), [(-2000, 1), (65535, 0)])
def test_declared_padding_becomes_background(tmp_path, padding, signed):
    def pad(dataset, _):
        dataset.PixelRepresentation = signed
        values = dataset.pixel_array.copy()
        values[:5] = padding
        dataset.PixelData = values.tobytes()
        dataset.add_new("PixelPaddingValue", "SS" if signed else "US", padding)

    expected = sitk.GetArrayFromImage(IMAGE)
    expected[:, :5] = expected[:, 5:].min()
    found = read_series(edit_series(write_series(tmp_path, IMAGE), pad)).read_image()
    assert np.array_equal(sitk.GetArrayFromImage(found), expected)


def test_a_zip_without_a_frame_of_reference_gives_masks_and_says_why_no_more(
    sample_dicom, tmp_path, monkeypatch, remembered_networks
):
    edit_series(sample_dicom, lambda dataset, _: dataset.pop("FrameOfReferenceUID"))
    archive = shutil.make_archive(tmp_path / "export", "zip", sample_dicom)
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "temporary"))
    for inputs in (archive, {"t1c": archive}):
        result = brainseg.segment("vs", inputs, tmp_path / "out")
        assert result.found and "no FrameOfReferenceUID" in result.findings[-1].message
    assert not [*(tmp_path / "temporary").iterdir(), *(tmp_path / "out").glob("*.dcm")]
    monkeypatch.setattr(limits, "MAX_ARCHIVE_BYTES", 1000)
    with pytest.raises(BrainSegError, match="past the limit"):
        brainseg.segment("vs", archive)
    with zipfile.ZipFile(tmp_path / "escape.zip", "w") as file:
        file.writestr("../../../escaped", "x")
    with pytest.raises(BrainSegError, match="no DICOM images"):
        brainseg.segment("vs", {"t1c": tmp_path / "escape.zip"})
    assert not list(tmp_path.rglob("escaped"))


@pytest.mark.parametrize(
    ("fields", "verdict"),
    [
        ({"PatientName": "MUELLER^ERIKA"}, "same"),
        ({"PatientName": "Müller, Erika"}, "same"),
        ({"PatientName": "Müller^Erika^M"}, "same"),
        ({"PatientName": "Erika Maria Muller"}, "same"),
        ({"PatientName": "Schmidt^Erika"}, "doubtful"),
        ({"PatientName": "Müller^Hans"}, "doubtful"),
        ({"PatientName": "MUELLER^ERIKA", "PatientBirthDate": "19900101"}, "other"),
        ({"PatientID": "8"}, "other"),
    ],
)
def test_one_patient_under_another_spelling(fields, verdict):
    own = {"PatientName": "Müller^Erika", "PatientID": "7", "PatientBirthDate": "19600101"}
    headers = {"MR": item(**own), "CT": item(**own | fields)}
    if verdict == "same":
        assert not check_same_patient(headers)
        return
    with pytest.raises(BrainSegError, match="not all of one patient") as raised:
        check_same_patient(headers, confirmed=verdict == "other")
    assert "ller" not in str(raised.value)
    assert isinstance(raised.value, DoubtfulPatientError) == (verdict == "doubtful")
    if verdict == "doubtful":
        assert fields["PatientName"] in raised.value.names and check_same_patient(headers, True)


def test_the_command_shows_both_names_and_takes_a_confirmation(
    sample, sample_dicom, tmp_path, capsys, remembered_networks
):
    planning = write_series(tmp_path / "planning", sample, PatientName="Married^Case")
    command = [
        "segment",
        "vs",
        "--t1c",
        sample_dicom,
        "--planning-image",
        planning,
        "--out",
        tmp_path / "out",
    ]
    assert main(list(map(str, command))) == 1
    assert '"Test^Case" and "Married^Case"' in capsys.readouterr().err
    assert main([*map(str, command), "--confirm-patient"]) == 0
    assert "patient_confirmed" in (tmp_path / "out/result.json").read_text()


def test_on_windows_a_path_with_accents_sets_a_utf8_locale(tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(sys, "platform", "win32")
    monkeypatch.setattr(locale, "setlocale", lambda *arguments: asked.append(arguments))
    assert for_itk(tmp_path / "plain.nii").endswith("plain.nii") and not asked
    assert for_itk(tmp_path / "José.nii").endswith("José.nii")
    assert asked == [(locale.LC_CTYPE, ".UTF-8")]


def test_united_imagings_mosaic_beside_a_derived_b0(tmp_path):
    z, y, x = np.mgrid[-1:1:9j, -1:1:24j, -1:1:24j]
    tiles = (x**2 + y**2 + z**2 < 0.8).reshape(3, 3, 24, 24).swapaxes(1, 2).reshape(72, 72)
    directions = np.array(
        [(0, 0, 0), (1, 1, 0), (1, -1, 0), (1, 0, 1), (1, 0, -1), (0, 1, 1), (0, 1, -1)]
    )
    b_values, study = 1000.0 * directions.any(1), {"StudyInstanceUID": "1.2.3"}

    def as_mosaic(dataset, index):
        del dataset.ImagePositionPatient
        dataset.update({"ImageType": ["ORIGINAL", "PRIMARY", "M", "VFRAME"], "Manufacturer": "UIH"})
        dataset.update({"SpacingBetweenSlices": 4, "AcquisitionNumber": index + 1})
        block = dataset.private_block(0x65, "Image Private Header", create=True)
        block.add_new(0x09, "FD", b_values[index])
        block.add_new(0x37, "FD", (directions[index] / np.sqrt(2)).tolist())
        block.add_new(0x50, "DS", 9)
        block.add_new(0x51, "SQ", [item(ImagePositionPatient=[0, 0, 4 * k]) for k in range(9)])
        block[0x51].is_undefined_length = True

    signal = (1000 * tiles * np.exp(-8e-4 * b_values)[:, None, None]).astype(np.int16)
    edit_series(
        write_series(tmp_path / "1", volume(signal, (4, 4, 4)), "dti_tra", **study), as_mosaic
    )
    write_series(tmp_path / "2", IMAGE, "dti_tra_TENSOR_B0", **study)
    diffusivity = brainseg.dti(tmp_path, correct=False)["md"]
    assert diffusivity.GetSize() == (24, 24, 9)
    assert diffusivity[12, 12, 4] == pytest.approx(8e-4, rel=0.01)
