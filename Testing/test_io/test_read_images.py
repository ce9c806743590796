import gzip
import io
import re
import shutil
import struct

import highdicom
import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from PIL import Image
from pydicom.encaps import encapsulate
from pydicom.fileset import FileSet
from pydicom.uid import JPEG2000Lossless, generate_uid

import brainseg
from brainseg import BrainSegError, export_rtstruct
from brainseg.core import limits
from brainseg.io.dicom.objects import item
from brainseg.io.dicom.series import stored_values
from brainseg.io.scan import read_scans
from builders import (
    edit_series,
    like,
    moved,
    noise,
    run_tool,
    same_voxels,
    turned,
    volume,
    write_series,
)

OBLIQUE = noise(direction=turned((10, 20, 30)))


def read(source, **wanted):
    return read_scans({"t1c": source}, wanted)["t1c"].image


def assert_same(image, expected=OBLIQUE):
    assert image.GetNumberOfPixels() == expected.GetNumberOfPixels()
    assert same_voxels(expected, image)


@pytest.mark.parametrize("name", ["a.nii", "b é.nii.gz", "c.nrrd", "d.mha", "e.mhd", "f.nhdr"])
@pytest.mark.parametrize("order", ["LPS", "RAS", "PIR", "LPI"])
def test_files_in_any_format_and_axis_order(tmp_path, name, order):
    sitk.WriteImage(sitk.DICOMOrient(OBLIQUE, order), tmp_path / name)
    assert_same(read(tmp_path / name))


@pytest.mark.parametrize("name", ["a.nii.gz", "a.nrrd", "a.mha"])
def test_upper_case_endings(tmp_path, name):
    sitk.WriteImage(OBLIQUE, tmp_path / name)
    assert_same(read((tmp_path / name).rename(tmp_path / name.upper())))


def test_an_untidy_export_folder(tmp_path):
    series = write_series(tmp_path / "a" / "b", OBLIQUE)
    export_rtstruct(series, {"x": OBLIQUE > 800}, tmp_path / "RS")
    for path in series.iterdir():
        path.rename(series / f"IM{hash(path.name)}")
    shutil.copy(next(series.iterdir()), tmp_path / "a copy")
    localiser = write_series(tmp_path / "scout", noise())
    edit_series(
        localiser, lambda d, _: setattr(d, "ImageType", ["ORIGINAL", "PRIMARY", "LOCALIZER"])
    )
    dose = write_series(tmp_path / "dose", noise())
    edit_series(dose, lambda d, _: setattr(d, "Modality", "RTDOSE"))
    FileSet().write(tmp_path)
    (tmp_path / "Thumbs.db").write_bytes(b"\xd0\xcf" * 300)
    (tmp_path / "empty").touch()
    assert_same(read(tmp_path))


def test_a_series_is_matched_by_description_or_asked_for(tmp_path):
    def add(number, description, image):
        folder = write_series(tmp_path / str(number), image, description)
        edit_series(folder, lambda d, _: setattr(d, "SeriesNumber", number))

    add(2, "t2_tse_tra", noise())
    add(3, "T1 MPRAGE +C", OBLIQUE)
    assert_same(read(tmp_path))
    add(4, "t1_se_cor_km", noise())
    with pytest.raises(BrainSegError, match=r'(?s)--series t1c=.*series 3 "T1 MPRAGE.*series 4'):
        read(tmp_path)
    assert_same(read(tmp_path, t1c="3"))
    assert_same(read(tmp_path, t1c="2"), noise())


def test_another_series_damage_does_not_block_the_folder(tmp_path):
    series = write_series(tmp_path / "elsewhere", OBLIQUE)
    edit_series(series, lambda d, _: setattr(d, "SpacingBetweenSlices", 0))
    edit_series(write_series(tmp_path / "exam/t2", noise(), "T2"), lambda d, _: d.pop("PixelData"))
    edit_series(
        write_series(tmp_path / "exam/x", noise()),
        lambda d, _: setattr(d, "ImagePositionPatient", ["", "", ""]),
    )
    (tmp_path / "exam/link").symlink_to(series)
    (tmp_path / "exam/loop").symlink_to(tmp_path / "exam")
    assert_same(read(tmp_path / "exam"))


def test_one_series_cannot_serve_two_sequences(tmp_path):
    with pytest.raises(BrainSegError, match="no FLAIR of its own"):
        read_scans(dict.fromkeys(("t1c", "flair"), write_series(tmp_path, noise())), {})


def test_files_that_itk_would_misread(tmp_path):
    for name in ("a.nii", "a.nii.gz", "b.mha"):
        sitk.WriteImage(OBLIQUE, tmp_path / name)
    with pytest.raises(BrainSegError, match="mix them up"):
        read(tmp_path / "a.nii.gz")
    (tmp_path / "b.mha").write_bytes(
        re.sub(rb"TransformMatrix.*\n", b"", (tmp_path / "b.mha").read_bytes())
    )
    with pytest.raises(BrainSegError, match="left and right are unknown"):
        read(tmp_path / "b.mha")
    with pytest.raises(BrainSegError, match="not valid UTF-8"):
        read((tmp_path / "a.nii").rename(tmp_path / "caf\udce9.nii"))


def test_two_patients_are_refused(tmp_path):
    first = write_series(tmp_path / "a", noise())
    second = write_series(tmp_path / "b", noise(), "T2", PatientID="other")
    with pytest.raises(BrainSegError, match="more than one patient"):
        read(tmp_path)
    with pytest.raises(BrainSegError, match="not all of one patient"):
        brainseg.segment("cavity", {"t1c": first, "t2": second})


def set_position(position):
    return lambda dataset, index: setattr(dataset, "ImagePositionPatient", position(index))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (
            set_position(lambda i: [0, 0, [0, 3, 6, 12, 15, 18][i]]),
            "gap of 6.00 mm .* 6.0 and 12.0",
        ),
        (set_position(lambda i: [0, 0, [0, 1, 1, 2, 3, 4][i]]), "more than one image at"),
        (lambda d, _: d.pop("ImagePositionPatient"), "where they lie"),
        (lambda d, _: setattr(d, "PixelSpacing", [0, 0]), "damaged|not valid"),
        (lambda d, _: setattr(d, "Modality", "CT"), "is a CT"),
        (lambda d, _: d.update({"Rows": 60000, "Columns": 60000}), "limit|damaged"),
        (lambda d, _: setattr(d, "PixelData", d.PixelData[:100]), "damaged"),
    ],
)
def test_series_that_cannot_be_placed_are_refused(tmp_path, change, cause):
    with pytest.raises(BrainSegError, match=cause):
        read(edit_series(write_series(tmp_path, noise()), change))


@pytest.mark.parametrize("kept", [0, 200, 600, 3000])
def test_a_cut_off_slice_is_refused(tmp_path, kept):
    path = write_series(tmp_path, noise()) / "0003.dcm"
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(BrainSegError, match="damaged"):
        read(tmp_path)


@pytest.mark.parametrize("compressed", [False, True])
def test_each_slice_has_its_own_rescale(tmp_path, compressed):
    edit_series(
        write_series(tmp_path, OBLIQUE),
        lambda d, i: d.update({"RescaleSlope": 1 + i / 2, "RescaleIntercept": i}),
    )
    for path in tmp_path.iterdir() if compressed else []:
        run_tool("dcmcjpeg", path, path)
    index = np.arange(6)[:, None, None]
    assert np.array_equal(
        sitk.GetArrayFromImage(read(tmp_path)),
        sitk.GetArrayFromImage(OBLIQUE) * (1 + index / 2) + index,
    )


@pytest.mark.parametrize(
    "tool",
    [
        ["dcmcjpeg"],
        ["dcmcjpls"],
        ["dcmcrle"],
        ["dcmconv", "+tb"],
        ["dcmconv", "+td"],
        ["dcmconv", "-F"],
    ],
)
def test_encodings_made_by_dcmtk(tmp_path, tool):
    for path in write_series(tmp_path, OBLIQUE).iterdir():
        before = path.read_bytes()
        run_tool(*tool, path, path)
        assert path.read_bytes() != before
    assert_same(read(tmp_path))


def test_jpeg_2000(tmp_path):
    def compress(dataset, _):
        stream = io.BytesIO()
        Image.fromarray(dataset.pixel_array.astype(np.uint16)).save(stream, "JPEG2000", no_jp2=True)
        dataset.PixelData = encapsulate([stream.getvalue()])
        dataset["PixelData"].VR, dataset.PixelRepresentation = "OB", 0
        dataset.file_meta.TransferSyntaxUID = JPEG2000Lossless

    edit_series(write_series(tmp_path, OBLIQUE), compress)
    assert_same(read(tmp_path))


def test_real_multi_frame_encodings_decode_alike_but_have_no_position(unpack):
    folder = unpack("dicom/enhanced-mr-five-encodings")
    expected = pydicom.dcmread(next(folder.rglob("emri_small.dcm"))).pixel_array
    for path in folder.rglob("*.dcm"):
        assert np.array_equal(stored_values(path), expected)
    with pytest.raises(BrainSegError, match="where they lie"):
        read(folder)


def test_enhanced_multi_frame_and_its_frame_numbers(tmp_path):
    slices = [
        pydicom.dcmread(path)
        for path in sorted(write_series(tmp_path / "plain", OBLIQUE).iterdir())
    ]
    for dataset in slices:
        dataset.update(
            {
                "StudyDate": "20200101",
                "StudyTime": "120000",
                "SeriesDate": "20200101",
                "SeriesTime": "120000",
            }
        )
    enhanced = highdicom.legacy.LegacyConvertedEnhancedMRImage(
        slices, generate_uid(), 5, generate_uid(), 1
    )
    for frame in enhanced.PerFrameFunctionalGroupsSequence:  # as Philips repeats it, privately
        position = np.add(frame.PlanePositionSequence[0].ImagePositionPatient, 0.5).round(4)
        block = frame.private_block(0x2005, "Philips MR Imaging DD 005", create=True)
        block.add_new(0x0F, "SQ", [item(ImagePositionPatient=position.tolist())])
    enhanced.save_as(tmp_path / "enhanced.dcm")
    assert_same(read(tmp_path / "enhanced.dcm"))

    array = np.zeros((6, 40, 50), np.uint8)
    array[1, 3:9, 4:8] = 1
    export_rtstruct(tmp_path / "enhanced.dcm", {"x": like(OBLIQUE, array)}, tmp_path / "rs.dcm")
    (image,) = (
        pydicom.dcmread(tmp_path / "rs.dcm")
        .ROIContourSequence[0]
        .ContourSequence[0]
        .ContourImageSequence
    )
    frame = enhanced.PerFrameFunctionalGroupsSequence[image.ReferencedFrameNumber - 1]
    assert frame.PlanePositionSequence[0].ImagePositionPatient == slices[1].ImagePositionPatient
    assert image.ReferencedSOPClassUID == enhanced.SOPClassUID


def nifti(tmp_path, *patches, image=OBLIQUE):
    """Each patch is an offset into the header, a struct format and its values."""
    sitk.WriteImage(image, tmp_path / "a.nii")
    content = bytearray((tmp_path / "a.nii").read_bytes())
    for offset, form, *values in patches:
        struct.pack_into(form, content, offset, *values)
    (tmp_path / "a.nii").write_bytes(content)
    return tmp_path / "a.nii"


NO_QFORM, NO_SFORM = (252, "<h", 0), (254, "<h", 0)


def test_nifti_with_a_slightly_skewed_sform(tmp_path):
    assert_same(read(nifti(tmp_path, NO_QFORM, (284, "<f", 0.002), image=noise())), noise())


@pytest.mark.parametrize("kind", [nibabel.Nifti1Image, nibabel.Nifti2Image])
@pytest.mark.parametrize("order", ["LPS", "RAS", "PIR", "LPI"])
def test_an_aligned_sform_goes_before_the_qform(tmp_path, kind, order):
    expected = moved(OBLIQUE, turned((5, -12, 8)), (21, -4, 30))
    forms = []
    for image in (OBLIQUE, expected):
        sitk.WriteImage(sitk.DICOMOrient(image, order), tmp_path / "a.nii")
        forms.append(nibabel.load(tmp_path / "a.nii").affine)
    both = kind(nibabel.load(tmp_path / "a.nii").get_fdata(), None)
    both.set_qform(forms[0], "scanner")
    both.set_sform(forms[1], "aligned")
    both.to_filename(tmp_path / "b.nii.gz")
    assert_same(read(tmp_path / "b.nii.gz"), expected)
    mirror = np.diag([-1, 1, 1, 1])
    both.set_sform(mirror @ forms[0], "aligned")
    both.to_filename(tmp_path / "b.nii.gz")
    with pytest.raises(BrainSegError, match="left and right are uncertain"):
        read(tmp_path / "b.nii.gz")


def test_nifti_with_one_volume_in_4d(tmp_path):
    assert_same(read(nifti(tmp_path, (40, "<h", 4))))


@pytest.mark.parametrize(
    ("patches", "cause"),
    [
        ([NO_QFORM, NO_SFORM], "left and right are unknown"),
        ([NO_QFORM, (284, "<f", 0.3)], "sheared|damaged"),
        ([(254, "<h", 2), (280, "<f", 0.7)], "left and right are uncertain"),
        ([(254, "<h", 2), (280, "<f", -0.9)], "sheared or scaled"),
        ([(42, "<3h", 2000, 2000, 2000)], "limit"),
        ([(40, "<5h", 4, 50, 40, 3, 2)], "2 volumes"),
        ([(46, "<h", 1)], "2D"),
    ],
)
def test_nifti_headers_that_are_refused(tmp_path, patches, cause):
    with pytest.raises(BrainSegError, match=cause):
        read(nifti(tmp_path, *patches, image=noise()))


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.nrrd", "a.mha"])
def test_cut_off_files_are_refused(tmp_path, name, capfd):
    sitk.WriteImage(OBLIQUE, tmp_path / name)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:9000])
    with pytest.raises(BrainSegError, match="damaged"):
        read(tmp_path / name)


def test_an_intact_archive_of_a_cut_off_nifti_is_refused(tmp_path):
    (tmp_path / "b.nii.gz").write_bytes(gzip.compress(nifti(tmp_path).read_bytes()[:9000]))
    with pytest.raises(BrainSegError, match="damaged"):
        read(tmp_path / "b.nii.gz")


def test_nan_becomes_background():
    values = sitk.GetArrayFromImage(OBLIQUE).astype(np.float32) + 5
    expected = values.copy()
    values[0, 0, :3] = np.nan, np.inf, -np.inf
    expected[0, 0, :3] = expected.min()
    assert_same(read(like(OBLIQUE, values)), like(OBLIQUE, expected))


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (volume(np.full((9, 50, 50), 7.0)), "blank"),
        (volume(np.full((9, 50, 50), np.nan)), "blank"),
        (noise(spacing=(0.001,) * 3), "wrong unit"),
    ],
)
def test_images_that_cannot_be_a_head(image, cause):
    with pytest.raises(BrainSegError, match=cause):
        read(image)


def test_too_many_files(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_FILES", 5)
    with pytest.raises(BrainSegError, match="more than 5 files"):
        read(write_series(tmp_path, noise()))
