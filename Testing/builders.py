"""Small inputs, and checks that share no code with the product."""

import os
import re
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom.uid import generate_uid
from scipy import ndimage

from brainseg.io.dicom.mr_writing import write_mr_series
from brainseg.io.dicom.objects import item

RELEASED = Path(__file__).parent / "released"
"""Files as earlier releases wrote them."""


def turned(degrees):
    rotation = sitk.Euler3DTransform((0, 0, 0), *np.radians(degrees).tolist())
    return np.reshape(rotation.GetMatrix(), (3, 3))


def volume(array, spacing=(0.7, 0.9, 2.0), origin=(-20.5, 11.25, 30.0), direction=None):
    image = sitk.GetImageFromArray(array)
    image.SetSpacing([float(mm) for mm in spacing])
    image.SetOrigin([float(mm) for mm in origin])
    if direction is not None:
        image.SetDirection(np.ravel(direction).astype(float).tolist())
    return image


def noise(shape=(6, 40, 50), **placement):
    return volume(np.random.default_rng(0).integers(0, 900, shape, np.int16), **placement)


def like(image, array):
    made = sitk.GetImageFromArray(array)
    made.CopyInformation(image)
    return made


def moved(image, linear, shift=(0, 0, 0)):
    """The same voxels with the patient turned or mirrored about the origin."""
    result = sitk.Image(image)
    result.SetDirection((linear @ np.reshape(image.GetDirection(), (3, 3))).ravel().tolist())
    result.SetOrigin((linear @ image.GetOrigin() + shift).tolist())
    return result


def on_grid_of(reference, mask):
    return sitk.Resample(mask, reference, interpolator=sitk.sitkNearestNeighbor)


def dice(first, second):
    overlap = sitk.LabelOverlapMeasuresImageFilter()
    overlap.Execute(first != 0, on_grid_of(first, second) != 0)
    return overlap.GetDiceCoefficient() if sitk.GetArrayViewFromImage(first).any() else 0.0


def same_voxels(first, second):
    return np.array_equal(
        sitk.GetArrayFromImage(first), sitk.GetArrayFromImage(on_grid_of(first, second))
    )


def write_series(folder, image, description="T1 post", **fields):
    uids = {"StudyInstanceUID": generate_uid(), "FrameOfReferenceUID": generate_uid()}
    source = item(**{"PatientName": "Test^Case", "PatientID": "T1", **uids, **fields})
    write_mr_series(folder, image, source, description)
    return folder


def edit_series(folder, change):
    for index, path in enumerate(sorted(folder.glob("*.dcm"))):
        dataset = pydicom.dcmread(path)
        change(dataset, index)
        dataset.save_as(path)
    return folder


def polygons(path, roi=0):
    contours = pydicom.dcmread(path).ROIContourSequence[roi].ContourSequence
    return [np.array(contour.ContourData, float).reshape(-1, 3) for contour in contours]


def polygon_volume_mm3(path, thickness):
    """By the shoelace formula; holes wind the other way."""
    area = sum(np.cross(points, np.roll(points, -1, 0)).sum(0) / 2 for points in polygons(path))
    return np.linalg.norm(area) * thickness


def run_tool(*command):
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not installed")
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, errors="replace")
    return done.stdout + done.stderr


def dciodvfy_errors(path):
    return re.findall(r"^Error.*", run_tool("dciodvfy", path), re.MULTILINE)


def plastimatch_mask(rtstruct, reference, folder):
    sitk.WriteImage(reference, folder / "fixed.mha")
    options = [
        "--fixed",
        folder / "fixed.mha",
        "--output-prefix",
        folder / "read",
        "--prefix-format",
        "nrrd",
    ]
    run_tool("plastimatch", "convert", "--input", rtstruct, *options)
    return sitk.ReadImage(next((folder / "read").iterdir()))


def contents(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file()
    }


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def storescp(folder, *options, port=None):
    """Yields the port of a DICOM receiver that stores into `folder`."""
    if not (program := shutil.which("storescp", path=os.defpath + ":/usr/local/bin")):
        pytest.skip("dcmtk is not installed")  # pynetdicom has a storescp too, hence the path
    folder.mkdir()
    port = port or free_port()
    command = [program, "--output-directory", folder, *options, str(port)]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
        try:
            for _ in range(200):
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.02)
            yield port
        finally:
            server.kill()


def edit_mask(path, change):
    """As an editor does that keeps the NIfTI header's extensions."""
    import nibabel

    file = nibabel.load(path)
    edited = sitk.GetArrayFromImage(change(sitk.ReadImage(path))).T
    nibabel.save(nibabel.Nifti1Image(edited, None, file.header), path)


def holds(outer, inner):
    return not sitk.GetArrayFromImage((inner != 0) > on_grid_of(inner, outer != 0)).any()


def pinholes(mask, largest_mm2=12):
    """How many small holes its slices have."""
    count, pixel_mm2 = 0, np.prod(mask.GetSpacing()[:2])
    for plane in (plane for plane in sitk.GetArrayFromImage(mask) != 0 if plane.any()):
        labels, _ = ndimage.label(ndimage.binary_fill_holes(plane) & ~plane)
        count += (np.bincount(labels.ravel())[1:] * pixel_mm2 <= largest_mm2).sum()
    return count
